#include "ops/gemm/block_weights.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/threads.h"
#include "kernels/cpu/gemm/block_matmul.h"
#include "ops/creation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/matmul.h"
#include "ops/gemm/packing.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Checks all that a kernel relies on.
void check_weights(const TensorType& codes, const TensorType& scales, const TensorType& zero_points,
                   Dim channels, const Attrs& attrs) {
  const int64_t bits = attrs.integer("bits");
  const int64_t depth = attrs.integer("depth");
  const auto holds_factors = [&](const TensorType& type) {
    return (type.dtype == DType::bfloat16 || type.dtype == DType::float32) &&
           type.shape == scales.shape;
  };
  bool fits = (bits == 4 || bits == 8) && codes.dtype == DType::uint8 && codes.rank() == 4 &&
              scales.rank() == 3 && is_static(codes.shape) && is_static(scales.shape) &&
              holds_factors(scales) &&
              (holds_factors(zero_points) || zero_points == TensorType{DType::float32, {}});
  const int64_t padded = fits ? codes.shape[1].number() * (32 / bits) : 0;
  const int64_t blocks = fits ? scales.shape[1].number() : 0;
  const Dim panels = ceil_div(channels, kPanelWidth);
  fits = fits && blocks > 0 && depth > 0 && depth <= padded && padded % blocks == 0 &&
         is_packable_block_size(padded / blocks) &&
         codes.shape == Shape{panels, codes.shape[1], kPanelWidth, 4} &&
         scales.shape == Shape{panels, blocks, kPanelWidth};
  if (!fits) {
    fail("codes of {}, scales of {} and zero points of {} do not make {} x {} weights of {} bits",
         codes.shape, scales.shape, zero_points.shape, channels, depth, bits);
  }
}

// `rows_of` turns [panel, 16, ...] into [channels..., ...].
Tensor dequantized_rows(const BlockWeights& weights, FunctionRef<Tensor(const Tensor&)> rows_of) {
  static const auto dequantize_half = make_program<4>(
      "dequantize", [](const Expr& byte, const Expr& place, const Expr& zero, const Expr& scale) {
        const Expr code = scalar::floor(byte * place);
        return (code - scalar::floor(code * 0.0625) * 16 - zero) * scale;
      });
  static const auto dequantize_byte = make_program<3>(
      "dequantize",
      [](const Expr& byte, const Expr& zero, const Expr& scale) { return (byte - zero) * scale; });
  const auto factors_of = [&](const Tensor& factors) {
    if (factors.rank() == 0) return factors;
    return split_axis(rows_of(transpose(factors, 1, 2)), -1, {factors.dim(1), 1, 1, 1});
  };
  // [channels..., block, word, half, byte]
  const Tensor bytes =
      split_axis(rows_of(transpose(weights.codes, 1, 2)), -2, {weights.scales.dim(1), -1, 1});
  const Tensor zero = factors_of(weights.zero_points);
  const Tensor scale = factors_of(weights.scales);
  const Tensor values =
      weights.bits == 8
          ? elementwise(dequantize_byte, {bytes, zero, scale}, DType::float32)
          : elementwise(dequantize_half, {bytes, tensor<float>({1, 0.0625F}, {2, 1}), zero, scale},
                        DType::float32);
  return narrow(flatten(values, -4), -1, 0, weights.depth);
}

Tensor all_rows(const BlockWeights& weights) {
  return dequantized_rows(weights, [&](const Tensor& panels) {
    return narrow(flatten(panels, 0, 1), 0, 0, weights.channels);
  });
}

Tensors rows_body(TensorSpan inputs, const Attrs& attrs) {
  const BlockWeights weights = block_weights_of(kBlockRowsOp, inputs, attrs);
  if (inputs.size() == 3) return {all_rows(weights)};
  // The lookup of a zero refuses an index past the channels, which the last panel might still hold.
  const Tensor channel = remainder(inputs[3], weights.channels) +
                         index_select(repeated(0, {weights.channels}, DType::int64), 0, inputs[3]);
  const Tensors place{floor_divide(channel, kPanelWidth), remainder(channel, kPanelWidth)};
  return {dequantized_rows(weights,
                           [&](const Tensor& panels) { return gather_slices(panels, place); })};
}

TensorTypes matmul_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const TensorType& bias = inputs[kBlockBias];
  if (bias.rank() != 1 || bias.dtype != DType::float32 || !bias.shape[0].is_number())
    fail("block_matmul: the bias is {} {}", bias.dtype, bias.shape);
  check_weights(inputs[kBlockCodes], inputs[kBlockScales], inputs[kBlockZeroPoints], bias.shape[0],
                attrs);
  const Shape packed{1, inputs[kBlockCodes].shape[0], attrs.integer("depth"), kPanelWidth};
  TensorTypes fused{inputs[kBlockX], {DType::float32, packed}, bias};
  fused.append(inputs.begin() + kBlockInputs, inputs.end());
  return kFusedMatmulOp.shape_rule(fused, attrs);
}

int64_t block_size_of(int64_t words, int64_t blocks, const Attrs& attrs) {
  return words * (32 / attrs.integer("bits")) / blocks;
}

// What x stands for once each group of its rows is rounded to int8.
Tensor rounded_by_group(const Tensor& x, int64_t size) {
  const int64_t k = x.size(-1);
  const Tensor groups = split_axis(pad_axis(x, -1, 0, round_up(k, size) - k), -1, {-1, size});
  const Tensor scale = maximum(amax(abs(groups), {-1}, true), 1e-30) / 127;
  return narrow(flatten(round(groups * reciprocal(scale)) * scale, -2), -1, 0, k);
}

Tensors matmul_body(TensorSpan inputs, const Attrs& attrs) {
  const int64_t block_size =
      block_size_of(inputs[kBlockCodes].size(1), inputs[kBlockScales].size(1), attrs);
  const Tensor x = attrs.integer("rounds_input") != 0
                       ? rounded_by_group(inputs[kBlockX], group_size_for(block_size))
                       : inputs[kBlockX];
  const Tensor weights = all_rows(block_weights_of(kBlockMatmulOp, inputs, attrs));
  // apply_epilogue skips as many inputs as a float GEMM has.
  return {apply_epilogue(matmul(x, transpose(weights, 0, 1)), inputs[kBlockBias],
                         inputs.subspan(kBlockInputs - kFusedInputs), attrs)};
}

KernelPtr matmul_kernel(const Operands& operands, const Attrs& attrs) {
  return cpu::prepare_block_matmul(
      {.bits = attrs.integer("bits"),
       .block_size = block_size_of(operands.inputs[kBlockCodes].sizes[1],
                                   operands.inputs[kBlockScales].sizes[1], attrs),
       .rounds_input = attrs.integer("rounds_input") != 0,
       .epilogue = attrs.get<ProgramPtr>("epilogue")},
      operands);
}

std::optional<SlicedCall> slice_rule(std::span<const TensorType> inputs, const Attrs& attrs,
                                     const Shape& output, const AxisSlice& slice) {
  std::optional<SlicedCall> call = kFusedMatmulOp.slice_rule(inputs, attrs, output, slice);
  if (call) call->whole_inputs = axis_range(kBlockCodes, kBlockInputs);
  return call;
}

Tensor pack_codes(const Tensor& codes, int64_t bits, int64_t padded) {
  const int64_t channels = codes.size(0);
  const int64_t depth = codes.size(1);
  const int64_t per_word = 32 / bits;
  const int64_t words = padded / per_word;
  const Tensor packed = allocate_tensor(
      contiguous_layout(DType::uint8, {ceil_div(channels, kPanelWidth), words, kPanelWidth, 4}));
  parallel_for(packed.size(0), [&](int64_t panel, int) {
    uint8_t* const out = address_of(packed).host<uint8_t>() + panel * words * kPanelWidth * 4;
    std::memset(out, 0, words * kPanelWidth * 4);
    for (int64_t i = 0; i < std::min(kPanelWidth, channels - panel * kPanelWidth); ++i) {
      const uint8_t* const row = codes.data<uint8_t>() + (panel * kPanelWidth + i) * depth;
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t word = bits == 4 ? k / 8 : k / 4;
        out[(word * kPanelWidth + i) * 4 + k % 4] |= row[k] << (bits == 4 ? k & 4 : 0);
      }
    }
  });
  return packed;
}

// As bfloat16, if that loses nothing.
Tensor pack_factors(const Tensor& factors) {
  const Tensor wide = squeeze(pack_matmul_weights(cast(factors, DType::float32)), {0});
  const Tensor narrow = cast(wide, DType::bfloat16);
  return all(eq(narrow, wide)).item() != 0 ? narrow : wide;
}

}  // namespace

const Op kBlockMatmulOp{
    .name = "block_matmul",
    .min_inputs = kBlockInputs,
    .max_inputs = Program::kMaxInstructions,
    .attributes = {"bits", "depth", "rounds_input", "epilogue"},
    .shape_rule = matmul_rule,
    .body = matmul_body,
    .kernel = matmul_kernel,
    .label =
        [](const Attrs& attrs) {
          return fused_label(fmt::format("matmul_{}bit", attrs.integer("bits")), attrs);
        },
    .multiply_adds =
        [](const Operands& operands) { return kFusedMatmulOp.multiply_adds(operands); },
    .epilogue = EpilogueKind::keeps_dtype,
    .slice_rule = slice_rule,
};

const Op kBlockRowsOp{.name = "block_rows",
                      .min_inputs = 3,
                      .max_inputs = 4,
                      .attributes = {"bits", "depth", "channels"},
                      .body = rows_body};

static const OpRegistration kRegistration{&kBlockMatmulOp, &kBlockRowsOp};

bool is_packable_block_size(int64_t block_size) {
  return block_size > 0 && block_size % kBlockUnit == 0;
}

BlockWeights pack_block_weights(const Tensor& codes, const Tensor& scales,
                                const Tensor& zero_points, int64_t bits, int64_t block_size) {
  const TracerScope untraced(nullptr);
  const bool has_one_zero = amin(zero_points).item() == amax(zero_points).item();
  return {.codes = pack_codes(contiguous(codes), bits, scales.size(1) * block_size),
          .scales = pack_factors(scales),
          .zero_points = has_one_zero ? cast(amin(zero_points), DType::float32)
                                      : pack_factors(expand(zero_points, scales.shape())),
          .bits = bits,
          .channels = codes.size(0),
          .depth = codes.size(1)};
}

BlockWeights block_weights_of(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  const bool is_matmul = &op == &kBlockMatmulOp;
  return {.codes = inputs[is_matmul ? kBlockCodes : 0],
          .scales = inputs[is_matmul ? kBlockScales : 1],
          .zero_points = inputs[is_matmul ? kBlockZeroPoints : 2],
          .bits = attrs.integer("bits"),
          .channels = is_matmul ? inputs[kBlockBias].size(0) : attrs.integer("channels"),
          .depth = attrs.integer("depth")};
}

Tensor block_matmul(const Tensor& x, const BlockWeights& weights, const Tensor& bias,
                    bool rounds_input) {
  if (x.rank() == 1)
    return squeeze(block_matmul(unsqueeze(x, 0), weights, bias, rounds_input), {0});
  return call_one(kBlockMatmulOp,
                  {cast(x, DType::float32), weights.codes,
                   bias.defined() ? cast(bias, DType::float32) : zeros({weights.channels}),
                   weights.scales, weights.zero_points},
                  {{"bits", weights.bits},
                   {"depth", weights.depth},
                   {"rounds_input", int64_t{rounds_input ? 1 : 0}},
                   {"epilogue", identity_program()}});
}

Tensor block_rows(const BlockWeights& weights, const Tensor& indices) {
  Tensors inputs{weights.codes, weights.scales, weights.zero_points};
  if (indices.defined()) inputs.push_back(indices);
  return call_one(
      kBlockRowsOp, inputs,
      {{"bits", weights.bits}, {"depth", weights.depth}, {"channels", weights.channels}});
}

}  // namespace upslope
