// Faster ways to run a float32 program that reads or writes 8-bit numbers. Both give the very bits
// that an Evaluator does.
//
// A function from one 8-bit tensor to another is a table of its 256 results, however long it is.
//
// Otherwise, a program may start with (x - zero point) * scale on an input, or end with
// clamp(round(y / scale) + zero point, low, high). Each of those is one loop here, conversion
// included, where an Evaluator would take three or five. An Evaluator runs what lies between them,
// unless that is one sum or product: then the whole program is one loop.
#pragma once

#include <memory>

#include "kernels/cpu/elementwise/evaluator.h"

namespace upslope::cpu {

class QuantizedEvaluator {
 public:
  virtual ~QuantizedEvaluator() = default;

  // As Evaluator::run, for a tile of any size.
  void run(const Tiles& inputs, const Tile& out, int64_t rows, int64_t columns) const;

 protected:
  QuantizedEvaluator(DTypes inputs, DType output, int64_t capacity)
      : inputs_(std::move(inputs)), output_(output), capacity_(capacity) {}

  const DTypes& input_types() const { return inputs_; }

 private:
  virtual void run_piece(const Tiles& inputs, const Tile& out, int64_t rows,
                         int64_t columns) const = 0;

  DTypes inputs_;
  DType output_;
  int64_t capacity_;  // the most elements in a piece
};

// Null if the program is of neither kind.
std::shared_ptr<const QuantizedEvaluator> quantized_evaluator(const Program& program, DType compute,
                                                              std::span<const Layout> inputs,
                                                              const Layout& output);

}  // namespace upslope::cpu
