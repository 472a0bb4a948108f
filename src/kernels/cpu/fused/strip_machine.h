// An interpreter whose accumulator is a strip of a row: as many vectors as the registers can spare.
// A loop for each operation would store every result, and stores are what limits such loops. Here
// a chain of operations stores only its last, and the dispatch hides behind a strip's arithmetic.
#pragma once

#include <vector>

#include "kernels/cpu/elementwise/scalar_loops.h"

namespace upslope::cpu {

// The most that a strip holds, on any target.
inline constexpr int64_t kStripBytes = 1024;
inline constexpr int64_t kStripRows = 8;

// The operands are a, b and c. No product is contracted into a sum.
enum class StripOp : uint8_t {
  load,
  store,
  // accumulator = op(accumulator)
  neg,
  abs,
  relu,
  sqrt,
  square,
  round_to_float16,
  round_to_bfloat16,
  // accumulator = op(accumulator, a); or op(a, accumulator) if it is reversed
  add,
  sub,
  reversed_sub,
  mul,
  div,
  reversed_div,
  minimum,
  maximum,
  eq,
  ne,
  lt,
  reversed_lt,
  le,
  reversed_le,
  add_product,  // accumulator += a * b, where a is not broadcast
  sub_product,
  select,  // accumulator = where(accumulator, a, b)
  call,    // accumulator = result = function(a, b, c)
  add_to,  // a += accumulator
  sum_to,  // the same, where a is one vector for each row
};

struct StripOperand {
  uint16_t place = 0;
  bool is_broadcast = false;
  // A strip's offset in its row, in bytes, is shifted right by this and added to the place's
  // address. So 0 follows the row, and kStays does not.
  uint8_t shift = 0;

  static constexpr uint8_t kStays = 63;
};

struct StripInstruction {
  StripOp op = StripOp::load;
  ScalarOp function = ScalarOp::input;
  uint16_t prefetches = 0;  // how many of the program's it issues
  StripOperand operands[3];
  StripOperand result;
  ScalarLoop loop = nullptr;
};

// Memory would be idle while a strip is worked on, so later ones are fetched meanwhile. A burst of
// prefetches stalls the CPU, so each is for a quarter of a strip.
struct StripPrefetch {
  uint16_t place = 0;
  uint8_t shift = 0;  // as for an operand; more than 0 for a narrower type
  uint8_t quarter = 0;
};

struct StripProgram {
  // After each row, the lanes of `vector` are added to the number at `total`.
  struct Sum {
    uint16_t vector;
    uint16_t total;
  };

  std::vector<StripInstruction> instructions;
  std::vector<StripPrefetch> prefetches;
  std::vector<Sum> sums;
  std::vector<int64_t> row_bytes;  // how far each place moves from row to row
};

// `places` has the addresses for the first row, and is left changed.
using StripMachine = void (*)(const StripProgram& program, std::byte** places, int64_t rows,
                              int64_t columns);

// For float32 or float64. Null on the oldest targets, which are not worth its build time.
StripMachine strip_machine(DType compute);

}  // namespace upslope::cpu
