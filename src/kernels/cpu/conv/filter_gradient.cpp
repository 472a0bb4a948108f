// The gradient of a convolution's weights is a GEMM whose M is taps x input channels, whose N is
// the output channels, and whose K is the pixels. Both operands are read in place, by the strided
// microkernel. To that, a run of evenly spaced pixels is one "tap".
//
// It has its own loops rather than the GEMM driver's, because K is huge and the output small: the
// table of row pointers is refilled for each K block, and threads split K as well.
#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/window_gradients.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/gemm/blocks.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kBlockRows = 96;
// The gradients of this many pixels stay in the L1 cache while the rows stream past them.
constexpr int64_t kKc = 96;
// K is split into chunks until there are this many tasks. The number is fixed so that the order of
// the sums does not depend on the threads.
constexpr int64_t kMinTasks = 16;

// All runs have one length, so it must divide the length of a line.
int64_t run_length(int64_t line) {
  for (int64_t length = std::min(line, kKc); length >= 8; --length) {
    if (line % length == 0) return length;
  }
  return line;
}

class FilterGradientKernel final : public Kernel {
 public:
  // `pixels` and `rows` are the input's strides along K and along M.
  FilterGradientKernel(const Layout& pixels, const Layout& rows, int64_t channels, int64_t groups,
                       bool is_depthwise)
      : kernels_(
            microkernels(is_depthwise ? TileOp::depthwise : TileOp::strided_gemm, DType::float32)),
        pixels_({&pixels, 1}, axis_range(0, pixels.rank())),
        is_depthwise_(is_depthwise),
        channels_(channels),
        groups_(groups),
        group_bytes_(rows.sizes.back() * kFloatBytes),
        run_(is_depthwise ? 1 : run_length(pixels_.innermost().size)),
        runs_(pixels.count() / run_),
        runs_per_k_block_(std::max<int64_t>(kKc / run_, 1)),
        row_blocks_(ceil_div(rows.count(), kBlockRows)),
        column_blocks_(ceil_div(channels / groups, kBlockColumns)),
        chunks_(std::min(ceil_div(runs_, runs_per_k_block_),
                         ceil_div(kMinTasks, groups * row_blocks_ * column_blocks_))),
        row_offsets_(rows.count()) {
    const LoopNest nest({&rows, 1}, axis_range(0, rows.rank()));
    for (int64_t row = 0; row < rows.count(); ++row) nest.add_offsets(row, &row_offsets_[row]);
  }

  size_t scratch_bytes() const override {
    return max_threads() * table_bytes() + (chunks_ - 1) * elements() * kFloatBytes;
  }

  void run(const Launch& launch) const override {
    auto* const total = launch.outputs[0].host<float>();
    auto* const partial_sums = (launch.scratch + max_threads() * table_bytes()).host<float>();
    const int64_t blocks = groups_ * row_blocks_ * column_blocks_;
    parallel_for(chunks_ * blocks, [&](int64_t task, int slot) {
      const int64_t chunk = task / blocks;
      multiply(launch, chunk, task % blocks,
               chunk == 0 ? total : partial_sums + (chunk - 1) * elements(),
               (launch.scratch + slot * table_bytes()).host<const std::byte*>());
    });
    parallel_for(chunks_ == 1 ? 0 : ceil_div(elements(), kTaskElements), [&](int64_t task, int) {
      const int64_t end = std::min(elements(), (task + 1) * kTaskElements);
      for (int64_t chunk = 1; chunk < chunks_; ++chunk) {
        const float* terms = partial_sums + (chunk - 1) * elements();
        for (int64_t i = task * kTaskElements; i < end; ++i) total[i] += terms[i];
      }
    });
  }

 private:
  int64_t elements() const { return std::ssize(row_offsets_) * channels_; }
  int64_t table_bytes() const { return runs_per_k_block_ * kBlockRows * int64_t{sizeof(void*)}; }

  void multiply(const Launch& launch, int64_t chunk, int64_t block, float* sums,
                const std::byte** table) const {
    const int64_t group = block / (row_blocks_ * column_blocks_);
    const int64_t top = block / column_blocks_ % row_blocks_ * kBlockRows;
    const int64_t rows = std::min(kBlockRows, std::ssize(row_offsets_) - top);
    const int64_t first = group * (channels_ / groups_) + block % column_blocks_ * kBlockColumns;
    const int64_t last = std::min(first + kBlockColumns, (group + 1) * (channels_ / groups_));
    const int64_t tiles = ceil_div(rows, kernels_.mr);
    const int64_t begin = runs_ * chunk / chunks_;
    const int64_t end = runs_ * (chunk + 1) / chunks_;
    TileInput input{.table_stride = rows,
                    .input_k_stride = pixels_.innermost().strides[0] * kFloatBytes,
                    .kc = run_,
                    .weights = {.panel_stride = kPanelWidth * kFloatBytes,
                                .k_stride = channels_ * kFloatBytes}};

    for (int64_t run = begin; run < end; run += runs_per_k_block_) {
      input.taps = std::min(runs_per_k_block_, end - run);
      for (int64_t i = 0; i < input.taps; ++i) {
        int64_t offset = 0;
        pixels_.add_offsets((run + i) * run_, &offset);
        const std::byte* start =
            launch.inputs[0].host() + offset * kFloatBytes + group * group_bytes_;
        for (int64_t row = 0; row < rows; ++row) {
          table[i * rows + row] = start + row_offsets_[top + row] * kFloatBytes;
        }
      }
      for (int64_t column = first; column < last; column += kernels_.nr) {
        input.row_offset = is_depthwise_ ? column * kFloatBytes : 0;
        input.weights.data =
            launch.inputs[1].host() + (run * run_ * channels_ + column) * kFloatBytes;
        TileOutput output{.out_stride = channels_ * kFloatBytes,
                          .base_stride = run == begin ? 0 : channels_ * kFloatBytes,
                          .columns = std::min(kernels_.nr, last - column)};
        for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
          const int64_t height = ceil_div(rows - row, tiles - tile);
          input.rows = table + row;
          output.out = reinterpret_cast<std::byte*>(sums + (top + row) * channels_ + column);
          output.base = run == begin ? nullptr : output.out;
          kernels_.for_tile(height, output.columns)(input, output);
          row += height;
        }
      }
    }
  }

  const MicrokernelSet& kernels_;
  LoopNest pixels_;
  bool is_depthwise_;
  int64_t channels_;
  int64_t groups_;
  int64_t group_bytes_;
  int64_t run_;
  int64_t runs_;
  int64_t runs_per_k_block_;
  int64_t row_blocks_;
  int64_t column_blocks_;
  int64_t chunks_;
  std::vector<int64_t> row_offsets_;
};

}  // namespace

KernelPtr prepare_filter_gradient(const ConvProblem& problem, const Operands& operands) {
  constexpr DType kType = DType::float32;
  const Layout& gradient = operands.inputs[1];
  const int64_t in_channels = operands.inputs[0].sizes[1];
  const int64_t channels = gradient.sizes[1];
  const bool depthwise = is_depthwise(problem.groups, in_channels, channels);
  const int64_t groups = depthwise ? 1 : problem.groups;

  Staging staging;
  Window window = problem.window;
  bool is_padded = false;
  for (size_t i = 0; i < window.size.size(); ++i) {
    is_padded = is_padded || window.pads_before[i] > 0 ||
                (gradient.sizes[i + 2] - 1) * window.strides[i] +
                        (window.size[i] - 1) * window.dilations[i] >=
                    operands.inputs[0].sizes[i + 2];
  }
  const Layout input =
      is_padded ? stage_with_padding(operands.inputs[0], gradient.sizes, window, kType, staging)
                : with_adjacent_channels(operands.inputs[0], kType, staging);
  // The last vector of a row may reach past it, so a copy gets room for that.
  const Layout dense = channels_last(kType, gradient.sizes);
  if (!is_channels_last(gradient) || channels / groups % kPanelWidth != 0) {
    staging.convert_input(1, dense.bytes() + kAlignment,
                          std::make_unique<ElementwiseKernel>(make_copy(gradient, dense)));
  }

  Layout pixels{kType, {gradient.sizes[0]}, {input.strides[0]}};
  Layout rows{kType, window.size, {}};
  for (size_t i = 0; i < window.size.size(); ++i) {
    pixels.sizes.push_back(gradient.sizes[i + 2]);
    pixels.strides.push_back(input.strides[i + 2] * window.strides[i]);
    rows.strides.push_back(input.strides[i + 2] * window.dilations[i]);
  }
  rows.sizes.push_back(in_channels / problem.groups);
  rows.strides.push_back(1);
  return staging.around(
      std::make_unique<FilterGradientKernel>(pixels, rows, channels, groups, depthwise));
}

}  // namespace upslope::cpu
