#pragma once

#include "kernels/cpu/elementwise/evaluator.h"
#include "kernels/cpu/elementwise/quantized_evaluator.h"
#include "kernels/kernel.h"
#include "kernels/loop_nest.h"

namespace upslope::cpu {

// Applies a program to inputs that broadcast to the output. Any strides will do.
class ElementwiseKernel final : public Kernel {
 public:
  ElementwiseKernel(ProgramPtr program, DType compute, std::span<const Layout> inputs,
                    const Layout& output);

  void run(const Launch& launch) const override { run(launch.inputs, launch.outputs[0]); }
  void run(std::span<const Address> inputs, Address output) const;

 private:
  void run_one_tile(std::span<const Address> inputs, Address output) const;
  void run_tiles(const Evaluator& evaluator, std::span<const Address> inputs, Address output) const;

  ProgramPtr program_;
  DTypes dtypes_;  // the inputs', then the output's
  Evaluator evaluator_;
  std::shared_ptr<const QuantizedEvaluator> quantized_;  // if not null, it runs instead
  // Which inputs have one element. Empty unless the program may run in a narrow integer type.
  SmallVector<bool, 8> is_scalar_;
  LoopNest outer_;
  LoopAxis rows_;
  LoopAxis columns_;
  int64_t tile_rows_ = 1;
  int64_t tile_columns_ = 1;
  bool is_one_tile_ = false;
};

// Copies, broadcasting and converting.
ElementwiseKernel make_copy(const Layout& from, const Layout& to);

// How many elements make a task: enough to hide the cost of handing it to another thread.
inline constexpr int64_t kTaskElements = 16 * 1024;

}  // namespace upslope::cpu
