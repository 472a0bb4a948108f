#pragma once

#include <vector>

#include "kernels/kernel.h"

namespace upslope::cpu {

// Lets a kernel require certain layouts. Operands in any other layout are copied through its
// scratch.
class Staging {
 public:
  // Replaces input `index` by the output of `convert`, of size `bytes`. `convert` is given the
  // inputs from `index` on.
  void convert_input(size_t index, size_t bytes, KernelPtr convert);
  // Has `convert` make output `index` from the kernel's, of size `bytes`, and from the inputs from
  // `first_input` on.
  void convert_output(size_t index, size_t bytes, KernelPtr convert, size_t first_input = SIZE_MAX);
  // `wanted` must be dense. Both return it.
  Layout copy_input(size_t index, const Layout& actual, const Layout& wanted);
  Layout copy_output(size_t index, const Layout& actual, const Layout& wanted);
  // These copy an operand unless it is already of that type, and dense in that order.
  void make_contiguous(size_t index, const Layout& actual, DType dtype);
  void make_dense(size_t index, const Layout& actual, DType dtype, const Ints& order);
  void make_output_dense(size_t index, const Layout& actual, DType dtype, const Ints& order);

  bool converts_input(size_t index) const;

  // Wraps the kernel in the copies that were asked for, and leaves this object empty.
  KernelPtr around(KernelPtr kernel);

 private:
  struct Stage {
    size_t index;
    int64_t offset;  // in the scratch
    KernelPtr convert;
    size_t first_input;
  };
  class StagedKernel;

  int64_t reserve(size_t bytes);

  std::vector<Stage> inputs_;
  std::vector<Stage> outputs_;
  int64_t bytes_ = 0;
};

}  // namespace upslope::cpu
