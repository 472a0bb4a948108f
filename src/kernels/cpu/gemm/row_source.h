// Where the rows of a GEMM's input, A, lie. Microkernels read them through a table of pointers.
#pragma once

#include <array>
#include <vector>

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

class RowSource {
 public:
  virtual ~RowSource() = default;
  // For each i < count and each tap, sets table[tap * count + i] to where row first + i of `group`
  // starts. A pixel outside the input gets the pointer `padding`, or if that is null, one to the
  // source's own padding value.
  virtual void find_rows(const std::byte* input, const std::byte* padding, int64_t group,
                         int64_t first, int64_t count, const std::byte** table) const = 0;
  // Which matrix of packed weights `group` is multiplied by. For weights that are not packed, the
  // matrix's offset in elements.
  virtual int64_t weights_of(int64_t group) const { return group; }
};

// The pixels under a sliding window. The input is [batch, channels, spatial...] with up to three
// spatial axes and a channel stride of 1; a row is an output pixel, and a group a run of channels.
class WindowRows final : public RowSource {
 public:
  WindowRows(const Layout& input, const Ints& output_sizes, const Window& window, int64_t groups,
             double padding_value);

  void find_rows(const std::byte* input, const std::byte* padding, int64_t group, int64_t first,
                 int64_t count, const std::byte** table) const override;
  // Writes table[tap] for one row, from at most that many of the window's lines.
  void find_taps(const std::byte* input, int64_t row, const std::byte** table,
                 int64_t max_lines = INT64_MAX) const;
  // Whether any window reaches outside the input.
  bool has_padding() const;
  // One pixel of `padding_value`.
  const std::byte* padding() const { return padding_.data(); }

 private:
  struct Axis {
    int64_t input_size = 1;
    int64_t output_size = 1;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad = 0;    // before the first input position
    int64_t bytes = 0;  // from one input position to the next

    int64_t position(int64_t output, int64_t tap) const {
      return output * stride + tap * dilation - pad;
    }
    bool contains(int64_t position) const {
      return static_cast<uint64_t>(position) < static_cast<uint64_t>(input_size);
    }
  };

  std::array<Axis, 3> axes_;  // depth, height, width
  int64_t image_bytes_;
  int64_t group_bytes_;
  std::vector<std::byte> padding_;
};

}  // namespace upslope::cpu
