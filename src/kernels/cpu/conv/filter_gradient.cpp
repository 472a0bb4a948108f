// A product with a row for each tap and input channel and a column for each output channel, summed
// over the pixels. Both operands are read where they lie.
#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/window_gradients.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/gemm/microkernels.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kItem = sizeof(float);
constexpr int64_t kBlockRows = 96;
constexpr int64_t kBlockColumns = 64;
// The gradients of this many pixels stay in the first-level cache while the rows pass.
constexpr int64_t kPassPixels = 96;
// The pixels are split too, to make this many tasks. It is fixed, and so is the order of the sums.
constexpr int64_t kEnoughTasks = 16;

// Runs of pixels that are evenly spaced must all have one length.
int64_t run_length(int64_t line) {
  for (int64_t length = std::min(line, kPassPixels); length >= 8; --length) {
    if (line % length == 0) return length;
  }
  return line;
}

class FilterGradientKernel final : public Kernel {
 public:
  // `pixels` and `rows` step through the input.
  FilterGradientKernel(const Layout& pixels, const Layout& rows, int64_t channels, int64_t groups,
                       bool is_depthwise)
      : kernels_(
            microkernels(is_depthwise ? TileOp::depthwise : TileOp::strided_gemm, DType::float32)),
        pixels_({&pixels, 1}, axis_range(0, pixels.rank())),
        is_depthwise_(is_depthwise),
        channels_(channels),
        groups_(groups),
        group_bytes_(rows.sizes.back() * kItem),
        run_(is_depthwise ? 1 : run_length(pixels_.innermost().size)),
        runs_(pixels.count() / run_),
        runs_per_pass_(std::max<int64_t>(kPassPixels / run_, 1)),
        row_blocks_(ceil_div(rows.count(), kBlockRows)),
        column_blocks_(ceil_div(channels / groups, kBlockColumns)),
        chunks_(std::min(ceil_div(runs_, runs_per_pass_),
                         ceil_div(kEnoughTasks, groups * row_blocks_ * column_blocks_))),
        row_offsets_(rows.count()) {
    const LoopNest nest({&rows, 1}, axis_range(0, rows.rank()));
    for (int64_t row = 0; row < rows.count(); ++row) nest.add_offsets(row, &row_offsets_[row]);
  }

  size_t scratch_bytes() const override {
    return max_threads() * table_bytes() + (chunks_ - 1) * elements() * kItem;
  }

  void run(const Launch& launch) const override {
    auto* const total = launch.outputs[0].host<float>();
    auto* const later = (launch.scratch + max_threads() * table_bytes()).host<float>();
    const int64_t blocks = groups_ * row_blocks_ * column_blocks_;
    parallel_for(chunks_ * blocks, [&](int64_t task, int slot) {
      const int64_t chunk = task / blocks;
      multiply(launch, chunk, task % blocks, chunk == 0 ? total : later + (chunk - 1) * elements(),
               (launch.scratch + slot * table_bytes()).host<const std::byte*>());
    });
    parallel_for(chunks_ == 1 ? 0 : ceil_div(elements(), kTaskElements), [&](int64_t task, int) {
      const int64_t end = std::min(elements(), (task + 1) * kTaskElements);
      for (int64_t chunk = 1; chunk < chunks_; ++chunk) {
        const float* terms = later + (chunk - 1) * elements();
        for (int64_t i = task * kTaskElements; i < end; ++i) total[i] += terms[i];
      }
    });
  }

 private:
  int64_t elements() const { return std::ssize(row_offsets_) * channels_; }
  int64_t table_bytes() const { return runs_per_pass_ * kBlockRows * int64_t{sizeof(void*)}; }

  void multiply(const Launch& launch, int64_t chunk, int64_t block, float* sums,
                const std::byte** table) const {
    const int64_t group = block / (row_blocks_ * column_blocks_);
    const int64_t top = block / column_blocks_ % row_blocks_ * kBlockRows;
    const int64_t rows = std::min(kBlockRows, std::ssize(row_offsets_) - top);
    const int64_t first = group * (channels_ / groups_) + block % column_blocks_ * kBlockColumns;
    const int64_t last = std::min(first + kBlockColumns, (group + 1) * (channels_ / groups_));
    const int64_t tiles = ceil_div(rows, kernels_.rows);
    const int64_t begin = runs_ * chunk / chunks_;
    const int64_t end = runs_ * (chunk + 1) / chunks_;
    TileInput input{.table_stride = rows,
                    .depth = run_,
                    .panel_stride = kPanelWidth * kItem,
                    .weight_step = channels_ * kItem,
                    .input_step = pixels_.innermost().strides[0] * kItem};

    for (int64_t run = begin; run < end; run += runs_per_pass_) {
      input.taps = std::min(runs_per_pass_, end - run);
      for (int64_t i = 0; i < input.taps; ++i) {
        int64_t offset = 0;
        pixels_.add_offsets((run + i) * run_, &offset);
        const std::byte* start = launch.inputs[0].host() + offset * kItem + group * group_bytes_;
        for (int64_t row = 0; row < rows; ++row) {
          table[i * rows + row] = start + row_offsets_[top + row] * kItem;
        }
      }
      for (int64_t column = first; column < last; column += kernels_.columns) {
        input.row_offset = is_depthwise_ ? column * kItem : 0;
        input.weights = launch.inputs[1].host() + (run * run_ * channels_ + column) * kItem;
        TileOutput output{.out_stride = channels_ * kItem,
                          .base_stride = run == begin ? 0 : channels_ * kItem,
                          .columns = std::min(kernels_.columns, last - column)};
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
  int64_t runs_per_pass_;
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
