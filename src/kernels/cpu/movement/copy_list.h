#pragma once

#include <vector>

#include "kernels/cpu/elementwise/elementwise.h"

namespace upslope::cpu {

// Builds one output from pieces of the inputs, copied in order: concatenation, padding, packing.
class CopyList final : public Kernel {
 public:
  // Offsets count elements.
  void add(size_t input, const Layout& from, int64_t from_offset, const Layout& to,
           int64_t to_offset);
  void add_zeros(const Layout& to, int64_t to_offset);

  void run(const Launch& launch) const override;

 private:
  struct Piece {
    std::optional<size_t> input;  // none for zeros
    int64_t from_bytes;
    int64_t to_bytes;
    ElementwiseKernel copy;
  };
  std::vector<Piece> pieces_;
};

KernelPtr prepare_concat(const Operands& operands, int64_t axis);

// The output is the first input with the second written over it at `starts`, `steps` apart.
KernelPtr prepare_insert(const Operands& operands, const Ints& starts, const Ints& steps);

// Turns [batch..., channels, depth...] into [batch..., panels, depth..., kPanelWidth], contiguous,
// with zeros past the last channel.
KernelPtr prepare_packing(const Layout& from, int64_t channel_axis, DType dtype);
size_t packed_bytes(const Layout& from, int64_t channel_axis, DType dtype);

}  // namespace upslope::cpu
