// The gradient of a convolution's weights is a GEMM whose M is taps x input channels, whose N is
// the output channels, and whose K is the pixels. It runs on the strided microkernel, to which a
// run of evenly spaced pixels is one "tap". With few channels, both operands are read in place.
// With many, pixels lie so far apart that they map to few of the cache's sets, so each K block is
// copied.
//
// It has its own loops rather than the GEMM driver's, because K is huge and the output small: the
// table of row pointers is refilled for each K block, and threads split K as well.
#include <algorithm>
#include <cstring>

#include "core/dtype.h"
#include "kernels/cpu/conv/chunked_sum.h"
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/method.h"
#include "kernels/cpu/conv/planar.h"
#include "kernels/cpu/conv/window_gradients.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/gemm/weight_source.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kBlockRows = 96;
// The gradients of this many pixels stay in the L1 cache while the rows stream past them.
constexpr int64_t kKc = 96;
// A copy of the input pays from this many channels on, in and out. It then serves more columns.
constexpr int64_t kMinCopiedInputs = 16;
constexpr int64_t kMinCopiedOutputs = 64;
constexpr int64_t kCopiedBlockColumns = 4 * kBlockColumns;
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
        copies_(rows.sizes.back() >= kMinCopiedInputs && channels / groups >= kMinCopiedOutputs &&
                run_ <= kKc),
        block_columns_(copies_ ? kCopiedBlockColumns : kBlockColumns),
        row_blocks_(ceil_div(rows.count(), kBlockRows)),
        column_blocks_(ceil_div(channels / groups, block_columns_)),
        row_offsets_(rows.count()) {
    const LoopNest nest({&rows, 1}, axis_range(0, rows.rank()));
    for (int64_t row = 0; row < rows.count(); ++row) nest.add_offsets(row, &row_offsets_[row]);
  }

  // A term is a K block.
  ChunkedSum as_sum() const {
    return {.elements = std::ssize(row_offsets_) * channels_,
            .blocks = groups_ * row_blocks_ * column_blocks_,
            .terms = ceil_div(runs_, runs_per_k_block_),
            .scratch_bytes = table_bytes() + (copies_ ? kKc * kBlockRows * kFloatBytes : 0),
            .sum_chunk = *this};
  }

  void operator()(const Launch& launch, const Chunk& chunk) const {
    const int64_t block = chunk.block;
    auto* const sums = reinterpret_cast<float*>(chunk.sums);
    const int64_t group = block / (row_blocks_ * column_blocks_);
    const int64_t top = block / column_blocks_ % row_blocks_ * kBlockRows;
    const std::span<const int64_t> rows =
        std::span(row_offsets_).subspan(top, std::min(kBlockRows, std::ssize(row_offsets_) - top));
    const int64_t first = group * (channels_ / groups_) + block % column_blocks_ * block_columns_;
    const int64_t last = std::min(first + block_columns_, (group + 1) * (channels_ / groups_));
    const TileColumn tiles(kernels_, std::ssize(rows));
    const int64_t begin = chunk.begin * runs_per_k_block_;
    const int64_t end = std::min(chunk.end * runs_per_k_block_, runs_);
    const std::byte* const image = launch.inputs[0].host() + group * group_bytes_;
    RowMajorWeights gradient(launch.inputs[1].host(), channels_ * kFloatBytes);

    for (int64_t run = begin; run < end; run += runs_per_k_block_) {
      const int64_t runs = std::min(runs_per_k_block_, end - run);
      const KBlock k_block{.tap = 0, .taps = 1, .k = run * run_, .kc = runs * run_};
      const TileInput pixels = copies_ ? copy_pixels(image, run, runs, rows, chunk.scratch)
                                       : point_at_pixels(image, run, runs, rows, chunk.scratch);
      for (int64_t column = first; column < last; column += kernels_.nr) {
        const int64_t columns = std::min(kernels_.nr, last - column);
        auto* const out = reinterpret_cast<std::byte*>(sums + top * channels_ + column);
        TileOutput output{.out = out,
                          .out_stride = channels_ * kFloatBytes,
                          .base = run == begin ? nullptr : out,
                          .base_stride = run == begin ? 0 : channels_ * kFloatBytes,
                          .columns = columns};
        TileInput input = pixels;
        input.weights = copies_ ? gradient.load(k_block, column, columns, tiles.count())
                                : gradient.locate(k_block, column, columns);
        // The first tile prefetches the next strip.
        const bool has_next = copies_ && column + kernels_.nr < last;
        const WeightStrip next =
            has_next ? gradient.locate(k_block, column + kernels_.nr, 1) : input.weights;
        input.prefetch = next.data;
        input.prefetch_step = has_next ? next.k_stride : 0;
        tiles.run(0, 1, input, output);
        input.prefetch = input.weights.data;
        input.prefetch_step = 0;
        tiles.run(1, tiles.count(), input, output);
      }
    }
  }

 private:
  int64_t table_bytes() const { return runs_per_k_block_ * kBlockRows * int64_t{sizeof(void*)}; }

  const std::byte* start_of_run(const std::byte* image, int64_t run) const {
    int64_t offset = 0;
    pixels_.add_offsets(run * run_, &offset);
    return image + offset * kFloatBytes;
  }

  // Each gives the input of one K block: `runs` runs from `first` on, at the offsets in `rows`.
  TileInput point_at_pixels(const std::byte* image, int64_t first, int64_t runs,
                            std::span<const int64_t> rows, std::byte* scratch) const {
    const auto** const table = reinterpret_cast<const std::byte**>(scratch);
    for (int64_t i = 0; i < runs; ++i) {
      const std::byte* const start = start_of_run(image, first + i);
      std::ranges::transform(rows, table + i * std::ssize(rows),
                             [=](int64_t offset) { return start + offset * kFloatBytes; });
    }
    return {.rows = table,
            .table_stride = std::ssize(rows),
            .input_k_stride = pixels_.innermost().strides[0] * kFloatBytes,
            .taps = runs,
            .kc = run_};
  }

  TileInput copy_pixels(const std::byte* image, int64_t first, int64_t runs,
                        std::span<const int64_t> rows, std::byte* scratch) const {
    constexpr int64_t kStride = kBlockRows * kFloatBytes;
    const auto** const table = reinterpret_cast<const std::byte**>(scratch);
    std::byte* const copy = scratch + table_bytes();
    const int64_t step = pixels_.innermost().strides[0] * kFloatBytes;
    for (int64_t row = 0, end = 0; row < std::ssize(rows); row = end) {
      // The rows up to `end` are adjacent channels.
      for (; end < std::ssize(rows) && rows[end] - rows[row] == end - row; ++end)
        table[end] = copy + end * kFloatBytes;
      for (int64_t i = 0; i < runs; ++i) {
        const std::byte* const from = start_of_run(image, first + i) + rows[row] * kFloatBytes;
        std::byte* const to = copy + i * run_ * kStride + row * kFloatBytes;
        for (int64_t k = 0; k < run_; ++k)
          std::memcpy(to + k * kStride, from + k * step, (end - row) * kFloatBytes);
      }
    }
    return {.rows = table, .input_k_stride = kStride, .taps = 1, .kc = runs * run_};
  }

  const MicrokernelSet& kernels_;
  LoopNest pixels_;
  int64_t channels_;
  int64_t groups_;
  int64_t group_bytes_;
  int64_t run_;
  int64_t runs_;
  int64_t runs_per_k_block_;
  bool copies_;
  int64_t block_columns_;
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
