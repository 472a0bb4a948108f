#pragma once

#include "kernels/cpu/elementwise/evaluator.h"
#include "kernels/cpu/elementwise/scalar_loops.h"
#include "kernels/cpu/movement/pieces.h"

namespace upslope::cpu {

// An evaluator's program, laid out for tiles of given strides: which operands are read where they
// lie, which are first loaded into a register, and which loops then run. Deciding that takes as
// long as a short program takes on a piece of a tile, so it is done once for many.
class Schedule {
 public:
  // Tiles may be as large as rows x columns. If `out` has no data, they must fit in a register, and
  // the results stay there.
  Schedule(const Evaluator& evaluator, const Tile* inputs, const Tile& out, int64_t rows,
           int64_t columns, Registers& registers);

  // The tiles must have the strides that the constructor saw.
  void run(const Tile* inputs, const Tile& out, int64_t rows, int64_t columns);

  // For a schedule with no output.
  Tile results() const { return {register_of(last_), piece_.columns, 1}; }

 private:
  enum class Action : uint8_t { point_at_input, load_input, load_constant, loop };
  // Computes the value of one instruction.
  struct Step {
    Action action;
    uint8_t value;
    uint8_t arity;
    uint16_t operands[5];  // values; or first, an input's number
    int16_t stream;        // the input that a loop prefetches, or kOutput, or kNone
    ScalarLoop loop;
  };
  static constexpr int16_t kNone = -1;
  static constexpr int16_t kOutput = -2;
  struct Steps {
    size_t count = 0;
    Step items[Program::kMaxInstructions];
  };
  struct Piece {
    int64_t top, left, rows, columns;
  };

  std::byte* register_of(size_t value) const;
  bool has_long_rows() const;
  bool suits_loops(const Tile& tile) const;
  void add(const Step& step, bool is_scalar);
  void add_input(uint8_t value, uint16_t input, const Tile& tile, int64_t rows);
  void add_operation(uint8_t value);
  void pair_loops();
  void use_one_loop(ScalarLoop loop);
  void assign_streams(const Tile* inputs, const Tile& out);
  void run_steps(const Steps& steps, const Tile* inputs, const Tile& out, const Piece& piece);
  void run_loop(const Step& step, int64_t rows, int64_t columns, const std::byte* upcoming) const;

  const Evaluator& evaluator_;
  const std::vector<Instruction>& code_;
  Registers& registers_;
  int64_t item_;
  size_t last_;
  PieceShape piece_;
  bool writes_output_ = false;  // whether the last step does, or leaves that to a copy
  // A value that is the same throughout a tile is computed once for it, and the rest for each
  // piece.
  Steps scalar_steps_;
  Steps piece_steps_;
  LoopOperand values_[Program::kMaxInstructions];
  uint64_t scalars_[Program::kMaxInstructions];
};

}  // namespace upslope::cpu
