// The gradient of a convolution's weights is a GEMM whose M is taps x input channels, whose N is
// the output channels, and whose K is the pixels. Both operands are read in place, by the strided
// microkernel. To that, a run of evenly spaced pixels is one "tap".
//
// It has its own loops rather than the GEMM driver's, because K is huge and the output small: the
// table of row pointers is refilled for each K block, and threads split K as well.
#include <algorithm>

#include "core/dtype.h"
#include "kernels/cpu/conv/chunked_sum.h"
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/method.h"
#include "kernels/cpu/conv/planar.h"
#include "kernels/cpu/conv/window_gradients.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/gemm/blocks.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kBlockRows = 96;
// The gradients of this many pixels stay in the L1 cache while the rows stream past them.
constexpr int64_t kKc = 96;
// With fewer, Winograd's method spends its time on writing and transforming its 36 sums.
constexpr int64_t kMinWinogradPixels = 96;

// All runs have one length, so it must divide the length of a line.
int64_t run_length(int64_t line) {
  for (int64_t length = std::min(line, kKc); length >= 8; --length) {
    if (line % length == 0) return length;
  }
  return line;
}

class FilterGradientGemm {
 public:
  // `pixels` and `rows` are the input's strides along K and along M.
  FilterGradientGemm(const Layout& pixels, const Layout& rows, int64_t channels, int64_t groups)
      : kernels_(microkernels(TileOp::strided_gemm, DType::float32)),
        pixels_({&pixels, 1}, axis_range(0, pixels.rank())),
        channels_(channels),
        groups_(groups),
        group_bytes_(rows.sizes.back() * kFloatBytes),
        run_(run_length(pixels_.innermost().size)),
        runs_(pixels.count() / run_),
        runs_per_k_block_(std::max<int64_t>(kKc / run_, 1)),
        row_blocks_(ceil_div(rows.count(), kBlockRows)),
        column_blocks_(ceil_div(channels / groups, kBlockColumns)),
        row_offsets_(rows.count()) {
    const LoopNest nest({&rows, 1}, axis_range(0, rows.rank()));
    for (int64_t row = 0; row < rows.count(); ++row) nest.add_offsets(row, &row_offsets_[row]);
  }

  // A term is a K block.
  ChunkedSum as_sum() const {
    return {.elements = std::ssize(row_offsets_) * channels_,
            .blocks = groups_ * row_blocks_ * column_blocks_,
            .terms = ceil_div(runs_, runs_per_k_block_),
            .scratch_bytes = runs_per_k_block_ * kBlockRows * int64_t{sizeof(void*)},
            .sum_chunk = *this};
  }

  void operator()(const Launch& launch, const Chunk& chunk) const {
    const int64_t block = chunk.block;
    auto* const sums = reinterpret_cast<float*>(chunk.sums);
    const auto** table = reinterpret_cast<const std::byte**>(chunk.scratch);
    const int64_t group = block / (row_blocks_ * column_blocks_);
    const int64_t top = block / column_blocks_ % row_blocks_ * kBlockRows;
    const int64_t rows = std::min(kBlockRows, std::ssize(row_offsets_) - top);
    const int64_t first = group * (channels_ / groups_) + block % column_blocks_ * kBlockColumns;
    const int64_t last = std::min(first + kBlockColumns, (group + 1) * (channels_ / groups_));
    const int64_t tiles = ceil_div(rows, kernels_.mr);
    const int64_t begin = chunk.begin * runs_per_k_block_;
    const int64_t end = std::min(chunk.end * runs_per_k_block_, runs_);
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
        input.weights.data =
            launch.inputs[1].host() + (run * run_ * channels_ + column) * kFloatBytes;
        input.prefetch = input.weights.data;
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

 private:
  const MicrokernelSet& kernels_;
  LoopNest pixels_;
  int64_t channels_;
  int64_t groups_;
  int64_t group_bytes_;
  int64_t run_;
  int64_t runs_;
  int64_t runs_per_k_block_;
  int64_t row_blocks_;
  int64_t column_blocks_;
  std::vector<int64_t> row_offsets_;
};

}  // namespace

Ints filter_gradient_order(int64_t rank) {
  Ints order = axis_range(2, rank);
  for (const int64_t axis : {1, 0}) order.push_back(axis);
  return order;
}

KernelPtr prepare_filter_gradient(const ConvProblem& problem, const Operands& operands) {
  constexpr DType kType = DType::float32;
  const Layout& gradient = operands.inputs[1];
  const int64_t in_channels = operands.inputs[0].sizes[1];
  const int64_t channels = gradient.sizes[1];
  const int64_t groups = problem.groups;
  const Layout& output = operands.outputs[0];
  const ConvMethod method = choose_method(problem, operands.inputs[0], gradient.sizes);
  // The GEMM is the faster from half a panel of channels on.
  const GroupSize group = group_size(problem, operands.inputs[0], gradient.sizes);
  if (method == ConvMethod::depthwise && 2 * group.outputs < kPanelWidth)
    return prepare_depthwise_gradient(problem.window, group, operands);
  // Only the planar loops take float64.
  const bool is_float32 = compute_type(output.dtype) == kType;
  if (method == ConvMethod::planar ||
      (!is_float32 && groups > 1 && can_be_planar(problem, operands.inputs[0], gradient.sizes)))
    return prepare_planar_gradient(problem, operands);
  if (!is_float32) return nullptr;

  Staging staging;
  staging.make_output_dense(0, output, kType, filter_gradient_order(output.rank()));
  const Layout dense = channels_last(kType, gradient.sizes);
  if (gradient.count() / channels >= kMinWinogradPixels &&
      suits_winograd(problem, operands.inputs[0], gradient)) {
    const Layout input = with_adjacent_channels(operands.inputs[0], kType, staging);
    const bool is_ready = gradient.dtype == kType && gradient.strides[1] == 1;
    const Layout pixels = is_ready ? gradient : staging.copy_input(1, gradient, dense);
    return staging.around(prepare_winograd_gradient(problem.window, input, pixels));
  }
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
  if (gradient.dtype != kType || !is_channels_last(gradient) ||
      channels / groups % kPanelWidth != 0) {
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
      prepare_chunked_sum(FilterGradientGemm(pixels, rows, channels, groups).as_sum()));
}

}  // namespace upslope::cpu
