// Narrow weights are small enough for the whole depth to be one pass. A few rows of sums at a time
// go through the first-level cache, and are scaled from there into the output.
#include "kernels/cpu/gemm/quantized.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/gemm/affine_form.h"
#include "kernels/cpu/gemm/blocks.h"
#include "kernels/cpu/gemm/quantized_loops.h"
#include "kernels/cpu/reduce/rows.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kWord = 4;
constexpr int64_t kBandRows = 24;

class QuantizedKernel final : public Kernel {
 public:
  // `order` arranges the output's axes with the channels last.
  QuantizedKernel(const TiledProblem& problem, int64_t short_sums, WindowRows rows,
                  ProgramPtr program, const Operands& operands, const Ints& order, Staging& staging)
      : problem_(problem),
        source_(std::move(rows)),
        program_(std::move(program)),
        kernels_(quantized_kernels(problem.dtype, !problem.is_product(), short_sums)),
        blocks_(problem, kernels_.set),
        panel_bytes_(problem.taps * problem.depth * kPanelWidth * kWord),
        has_row_scales_(operands.inputs[kQuantizedXScale].count() > 1),
        output_type_(operands.outputs[0].dtype) {
    const Layout& output = operands.outputs[0];
    tiles_.push_back({nullptr, kBlockColumns, 1});
    dtypes_.push_back(DType::float32);
    for (size_t index = kQuantizedInputs; index < operands.inputs.size(); ++index) {
      const Layout& input = operands.inputs[index];
      const std::optional<Tile> tile = as_matrix(broadcast_layout(input, output.sizes), order);
      if (!tile) staging.copy_input(index, input, dense_layout(input.dtype, output.sizes, order));
      tiles_.push_back(tile.value_or(Tile{nullptr, width(), 1}));
      dtypes_.push_back(input.dtype);
    }
    if (const std::optional<AffineForm> form = affine_form_of(*program_); form && suits(*form)) {
      form_ = *form;
    } else {
      evaluator_.emplace(*program_, DType::float32, dtypes_, output_type_);
    }
    finish_ =
        finisher(problem.dtype, form_.residual == 0 ? DType::boolean : dtypes_[form_.residual],
                 evaluator_ ? DType::float32 : output_type_);
  }

  size_t scratch_bytes() const override {
    return max_threads() * (blocks_.table_bytes() + padding_bytes());
  }

  void run(const Launch& launch) const override {
    const ThreadLimit limit(blocks_.thread_limit());
    parallel_for(blocks_.count(), [&](int64_t task, int slot) {
      const Block block = blocks_.at(task);
      const Address scratch = launch.scratch + slot * (blocks_.table_bytes() + padding_bytes());
      const auto** table = scratch.host<const std::byte*>();
      std::byte* const padding = (scratch + blocks_.table_bytes()).host();
      std::fill_n(padding, padding_bytes(), static_cast<std::byte>(zero_point(launch)));
      source_.find_rows(launch.inputs[0].host(), block.group, block.row, block.rows, table,
                        padding);
      const Block next = blocks_.at(std::min(task + 1, blocks_.count() - 1));
      for (int64_t left = 0; left < block.columns; left += kBlockColumns) {
        multiply(launch, block, left, next, table);
      }
    });
  }

 private:
  int64_t width() const { return problem_.groups * problem_.columns; }
  int64_t padding_bytes() const {
    if (!source_.has_padding()) return 0;
    return round_up(problem_.is_product() ? problem_.depth * kWord : problem_.columns, kAlignment);
  }
  int32_t zero_point(const Launch& launch) const {
    return problem_.dtype == DType::uint8 ? *launch.inputs[kQuantizedXZero].host<uint8_t>() : 0;
  }

  bool suits(const AffineForm& form) const {
    const auto is_known = [&](DType dtype) {
      return dtype == DType::float32 || dtype == problem_.dtype;
    };
    const bool is_byte = form.is_rounded && form.low + form.added >= 0 &&
                         form.high + form.added <= 255 && std::abs(form.added) <= 255;
    return is_known(output_type_) && (output_type_ == DType::uint8 ? is_byte : !form.is_rounded) &&
           is_known(dtypes_[form.residual]) && tiles_[form.residual].column_stride == 1;
  }

  const std::byte* weights_at(const Launch& launch, int64_t group, int64_t column) const {
    const int64_t panel = group * ceil_div(problem_.columns, kPanelWidth) + column / kPanelWidth;
    return launch.inputs[kQuantizedWeights].host() + panel * panel_bytes_ +
           column % kPanelWidth * kWord;
  }

  Tile operand_at(const Launch& launch, size_t operand, int64_t row, int64_t column) const {
    Tile tile = tiles_[operand];
    tile.data = launch.inputs[kQuantizedInputs + operand - 1].host();
    return tile.from(row, column, dtypes_[operand]);
  }

  struct Columns {
    int32_t starts[kBlockColumns] = {};
    float scales[kBlockColumns] = {};
    float biases[kBlockColumns] = {};
  };

  Columns columns_at(const Launch& launch, int64_t first, int64_t count) const {
    const auto lost = static_cast<uint32_t>(kernels_.input_shift - zero_point(launch));
    const auto gain = static_cast<float>(form_.gain);
    const auto shift = static_cast<float>(form_.shift);
    const float scale =
        gain * (has_row_scales_ ? 1 : *launch.inputs[kQuantizedXScale].host<float>());
    const auto* sums = launch.inputs[kQuantizedSums].host<uint32_t>() + first;
    const auto* scales = launch.inputs[kQuantizedScales].host<float>() + first;
    const auto* biases = launch.inputs[kQuantizedBias].host<float>() + first;
    Columns columns;
    for (int64_t i = 0; i < count; ++i) {
      columns.starts[i] = static_cast<int32_t>(lost * sums[i]);
      columns.scales[i] = scales[i] * scale;
      columns.biases[i] = biases[i] * gain + shift;
    }
    return columns;
  }

  void multiply(const Launch& launch, const Block& block, int64_t left, const Block& next,
                const std::byte** table) const {
    const MicrokernelSet& set = kernels_.set;
    const int64_t count = std::min(kBlockColumns, block.columns - left);
    const int64_t out_column = block.out_column + left;
    const Columns columns = columns_at(launch, out_column, count);
    alignas(kAlignment) std::byte sums[kBandRows * kBlockColumns * kWord];

    // The next block's weights are fetched at an even pace over this one.
    const TileColumn tile_column(set, block.rows);
    const int64_t tiles = tile_column.tiles();

    const bool has_new_weights = next.column != block.column || next.group != block.group;
    TileInput input{.table_stride = block.rows,
                    .taps = problem_.taps,
                    .depth = problem_.depth,
                    .panel_stride = panel_bytes_,
                    .prefetch = weights_at(launch, next.group, next.column),
                    .prefetch_step = has_new_weights
                                         ? ceil_div(round_up(next.columns, kPanelWidth) * kWord,
                                                    tiles * ceil_div(count, set.columns))
                                         : 0};

    for (int64_t tile = 0, top = 0, row = 0; tile < tiles; top = row) {
      const int64_t end = std::min(tiles, tile + kBandRows / set.rows);
      for (int64_t column = 0; column < count; column += set.columns) {
        input.rows = table + top;
        input.weights = weights_at(launch, block.group, block.column + left + column);
        input.row_offset = problem_.is_product() ? 0 : left + column;
        TileOutput output{.out = sums + column * kWord,
                          .out_stride = kBlockColumns * kWord,
                          .columns = std::min(set.columns, count - column)};
        if (form_.residual != 0) {
          output.residual =
              operand_at(launch, form_.residual, block.out_row + top, out_column + column).data;
          output.residual_stride = residual_stride();
        }
        tile_column.run(tile, end, input, output);
      }
      tile = end;
      row = input.rows - table;
      finish_band(launch, columns, sums, block.out_row + top, row - top, out_column, count);
    }
  }

  int64_t residual_stride() const {
    return tiles_[form_.residual].row_stride *
           static_cast<int64_t>(item_size(dtypes_[form_.residual]));
  }

  void finish_band(const Launch& launch, const Columns& columns, std::byte* sums, int64_t row,
                   int64_t rows, int64_t column, int64_t count) const {
    const Tile out = Tile{launch.outputs[0].host(), width(), 1}.from(row, column, output_type_);
    finish_({sums, kBlockColumns * kWord, columns.starts, columns.scales, columns.biases,
             has_row_scales_ ? launch.inputs[kQuantizedXScale].host<float>() + row : nullptr,
             form_.residual == 0 ? nullptr : operand_at(launch, form_.residual, row, column).data,
             residual_stride(), static_cast<float>(form_.residual_gain),
             static_cast<float>(form_.low), static_cast<float>(form_.high),
             static_cast<int32_t>(form_.added), evaluator_ ? sums : out.data,
             evaluator_ ? kBlockColumns * kWord
                        : width() * static_cast<int64_t>(item_size(output_type_)),
             rows, count});
    if (!evaluator_) return;
    Tiles tiles{Tile{sums, kBlockColumns, 1}};
    for (size_t i = 1; i < tiles_.size(); ++i) tiles.push_back(operand_at(launch, i, row, column));
    evaluator_->run_in_pieces(tiles, out, rows, count);
  }

  TiledProblem problem_;
  WindowRows source_;
  ProgramPtr program_;
  const QuantizedKernels& kernels_;
  Blocks blocks_;
  int64_t panel_bytes_;
  bool has_row_scales_;
  DType output_type_;
  // The program's inputs, of which the first is the product.
  Tiles tiles_;
  DTypes dtypes_;
  AffineForm form_{.gain = 1};
  Finisher finish_;
  std::optional<Evaluator> evaluator_;  // if the program has no affine form
};

// Whole words or vectors of channels are read, against weights of zero. A copy has room for that,
// filled with zeros, since a stray NaN in bfloat16 would spread.
Layout with_whole_units(const Layout& input, int64_t channels_read, int64_t unit,
                        Staging& staging) {
  if (input.strides[1] == 1 && channels_read % unit == 0 &&
      permuted_layout(input, channels_last_order(input.rank())).is_contiguous())
    return input;
  Window none;
  const Padding padding{channels_read == input.sizes[1] ? unit : 1};
  return {input.dtype, input.sizes,
          stage_with_padding(input, {}, none, input.dtype, staging, padding).strides};
}

// The rows of a matrix are the pixels of an image.
Layout as_image(Layout rows) {
  rows.sizes.insert(0, 1);
  rows.strides.insert(0, 0);
  std::rotate(rows.sizes.begin() + 1, rows.sizes.end() - 1, rows.sizes.end());
  std::rotate(rows.strides.begin() + 1, rows.strides.end() - 1, rows.strides.end());
  return rows;
}

}  // namespace

KernelPtr prepare_quantized_gemm(const ConvProblem& problem, int64_t short_sums,
                                 const Operands& operands) {
  const Layout& output = operands.outputs[0];
  const DType dtype = operands.inputs[0].dtype;
  const bool is_matmul = problem.window.size.empty();
  const Ints order = is_matmul ? axis_range(0, output.rank()) : channels_last_order(output.rank());
  const int64_t in_channels = operands.inputs[0].sizes[order.back()];
  const int64_t out_channels = output.sizes[order.back()];
  const bool depthwise = is_depthwise(problem.groups, in_channels, out_channels);
  const int64_t groups = depthwise ? 1 : problem.groups;
  const int64_t in_word = kWord / static_cast<int64_t>(item_size(dtype));
  if (dtype == DType::bfloat16 && problem.groups > 1 &&
      (depthwise || in_channels / groups % 2 != 0))
    return nullptr;

  Staging staging;
  Window window = problem.window;
  const bool is_merged = merges_taps(problem, in_channels);
  Padding padding{in_word};
  if (dtype == DType::uint8) padding.input = kQuantizedXZero;
  Layout input = is_matmul ? as_image(operands.inputs[0]) : operands.inputs[0];
  input = is_merged ? stage_with_padding(input, output.sizes, window, dtype, staging, padding)
                    : with_whole_units(input, in_channels / groups,
                                       depthwise ? kPanelWidth : in_word, staging);
  const int64_t merged_taps = is_merged ? std::exchange(window.size.back(), 1) : 1;
  for (size_t index = kQuantizedWeights; index < kQuantizedInputs; ++index)
    staging.make_contiguous(index, operands.inputs[index], operands.inputs[index].dtype);
  const TiledProblem tiled{.op = depthwise ? TileOp::depthwise : TileOp::gemm,
                           .dtype = dtype,
                           .groups = groups,
                           .rows = output.count() / out_channels,
                           .columns = out_channels / groups,
                           .taps = tap_count(window),
                           .depth = merged_taps * ceil_div(in_channels / problem.groups, in_word)};
  // A matmul is a convolution along one line, with a window of 1.
  if (is_matmul) input = {dtype, {1, in_channels, tiled.rows}, {0, 1, tiled.depth * in_word}};
  WindowRows rows = is_matmul ? WindowRows(input, input.sizes, {{1}, {1}, {1}, {0}}, 1, 0)
                              : WindowRows(input, output.sizes, window, groups, 0);
  if (is_merged) short_sums = std::min<int64_t>(short_sums, 2);  // the words pair up otherwise
  auto kernel = std::make_unique<QuantizedKernel>(tiled, short_sums, std::move(rows),
                                                  problem.epilogue, operands, order, staging);
  return staging.around(std::move(kernel));
}

KernelPtr prepare_row_quantization(const Operands& operands) {
  const int64_t length = operands.inputs[0].sizes.back();
  const int64_t rows = operands.outputs[1].count();
  return kernel_of([=](const Launch& launch) {
    for_each_row(rows, length, [&](int64_t row, int) {
      launch.outputs[1].host<float>()[row] =
          quantize_row(launch.inputs[0].host<float>() + row * length, length,
                       launch.outputs[0].host<uint8_t>() + row * length);
    });
  });
}

}  // namespace upslope::cpu
