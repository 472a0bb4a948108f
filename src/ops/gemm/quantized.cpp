#include "ops/gemm/quantized.h"

#include <cmath>

#include "core/dtype.h"
#include "core/error.h"
#include "core/integer_range.h"
#include "kernels/cpu/gemm/quantized.h"
#include "ops/conv/conv.h"
#include "ops/dispatch/fold_budget.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/matmul.h"
#include "ops/gemm/packing.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr DType kReal = DType::float32;

int64_t in_one_word(DType dtype) { return 4 / static_cast<int64_t>(item_size(dtype)); }
bool is_conv(const Attrs& attrs) { return attrs.has("groups"); }
const Op& wide_op(const Attrs& attrs) { return is_conv(attrs) ? kFusedConvOp : kFusedMatmulOp; }

TensorTypes shape_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const auto& [dtype, x] = inputs[kQuantizedX];
  const auto& [weight_type, packed] = inputs[kQuantizedWeights];
  const Shape& channels = inputs[kQuantizedBias].shape;
  const int64_t depth = attrs.integer("depth");
  Shape each_row = x;
  if (!x.empty()) each_row.back() = 1;
  const TensorType& x_scale = inputs[kQuantizedXScale];
  const bool fits =
      (dtype == DType::uint8 ? weight_type == DType::int8
                             : dtype == DType::bfloat16 && weight_type == dtype) &&
      packed.size() >= 5 && packed.back() == in_one_word(dtype) && depth > 0 &&
      packed[packed.size() - 3] == ceil_div(Dim(depth), in_one_word(dtype)) &&
      inputs[kQuantizedBias].dtype == kReal &&
      inputs[kQuantizedScales] == TensorType{kReal, channels} &&
      inputs[kQuantizedSums] == TensorType{DType::int32, channels} &&
      inputs[kQuantizedXZero] == TensorType{DType::uint8, {}} && x_scale.dtype == kReal &&
      (x_scale.rank() == 0 || (!is_conv(attrs) && may_be_equal(x_scale.shape, each_row)));
  if (!fits)
    fail("{} {} and {} {} are not the operands of a narrow product", dtype, x, weight_type, packed);

  Shape wide(packed.begin(), packed.end() - 1);
  wide[wide.size() - 2] = depth;
  TensorTypes fused{{kReal, x}, {kReal, wide}, inputs[kQuantizedBias]};
  fused.append(inputs.begin() + kQuantizedInputs, inputs.end());
  return {{attrs.get<DType>("dtype"), wide_op(attrs).shape_rule(fused, attrs)[0].shape}};
}

Tensors body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor weights = narrow(flatten(transpose(inputs[kQuantizedWeights], -2, -1), -3, -2), -2,
                                0, attrs.integer("depth"));
  const Tensor& bias = inputs[kQuantizedBias];
  Attrs plain = attrs;
  plain.set("epilogue", identity_program());
  const Tensor sums = call_one(wide_op(attrs),
                               {dequantize(inputs[kQuantizedX], 1, inputs[kQuantizedXZero], kReal),
                                contiguous(cast(weights, kReal)), zeros(bias.shape())},
                               plain);
  const auto spread = [&](const Tensor& values) {
    return is_conv(attrs) ? along_channels(values, sums.rank()) : values;
  };
  Tensors operands{sums * inputs[kQuantizedXScale] * spread(inputs[kQuantizedScales]) +
                   spread(bias)};
  operands.append(inputs.begin() + kQuantizedInputs, inputs.end());
  return {
      elementwise(attrs.get<ProgramPtr>("epilogue"), operands, kReal, attrs.get<DType>("dtype"))};
}

KernelPtr make_kernel(const Operands& operands, const Attrs& attrs) {
  ConvProblem problem{.epilogue = attrs.get<ProgramPtr>("epilogue")};
  if (is_conv(attrs)) {
    const Ints& weights = operands.inputs[kQuantizedWeights].sizes;
    problem.window = window_of({weights.begin() + 2, weights.end() - 3}, attrs);
    problem.groups = attrs.integer("groups");
  }
  return cpu::prepare_quantized_gemm(
      problem, attrs.has("short_sums") ? attrs.integer("short_sums") : 1, operands);
}

// The inputs are those of QuantizedInput. Attributes: those of the fused product; depth, the input
// channels of a group; dtype, which the epilogue may make narrow again; and perhaps short_sums.
Op quantized_op(std::string_view name) {
  return {.name = name,
          .min_inputs = kQuantizedInputs,
          .max_inputs = Program::kMaxInstructions,
          .attributes = {"strides", "dilations", "pads_before", "pads_after", "groups", "epilogue",
                         "depth", "dtype", "short_sums"},
          .shape_rule = shape_rule,
          .body = body,
          .kernel = make_kernel,
          .output_order =
              [](std::span<const Layout>, const Ints& sizes, const Attrs& attrs) {
                return is_conv(attrs) ? channels_last_order(std::ssize(sizes))
                                      : axis_range(0, std::ssize(sizes));
              },
          .label =
              [](const Attrs& attrs) {
                return fused_label(is_conv(attrs) ? "narrow_conv" : "narrow_matmul", attrs);
              },
          .multiply_adds =
              [](const Operands& operands) {
                const Shape weights = to_shape(operands.inputs[kQuantizedWeights].sizes);
                const Dim depth =
                    floor_div(product({weights.begin() + 2, weights.end()}), kPanelWidth);
                return (depth * operands.outputs[0].count()).number();
              }};
}

int64_t longest_short_sums(const Tensor& packed) {
  const Tensor weights = cast(packed, kReal);
  const auto fits = [&](int64_t count) {
    return surely_all(le(same_sign_weight_sums(weights, count), kMaxInt16WeightSum));
  };
  if (!fits(2)) return 1;
  return fits(4) ? 4 : 2;
}

const Op kQuantizeRowsOp{
    .name = "quantize_rows",
    .shape_rule =
        [](std::span<const TensorType> inputs, const Attrs&) {
          Shape each_row = inputs[0].shape;
          if (each_row.empty() || inputs[0].dtype != kReal)
            fail("quantize_rows: needs rows of float32");
          each_row.back() = 1;
          return TensorTypes{{DType::uint8, inputs[0].shape}, {kReal, each_row}};
        },
    .body =
        [](TensorSpan inputs, const Attrs&) {
          const Tensor scale = maximum(amax(abs(inputs[0]), {-1}, true), 1e-30) / 127;
          return Tensors{quantize(inputs[0], scale, 128, DType::uint8), scale};
        },
    .kernel = [](const Operands& operands,
                 const Attrs&) { return cpu::prepare_row_quantization(operands); },
    .needs_contiguous_inputs = true,
};

}  // namespace

const Op kQuantizedConvOp = quantized_op("narrow_conv");
const Op kQuantizedMatmulOp = quantized_op("narrow_matmul");
static const OpRegistration kRegistration{&kQuantizedConvOp, &kQuantizedMatmulOp, &kQuantizeRowsOp};

Tensor by_packed_channel(const Tensor& values, Dim channels) {
  return flatten(unpack_panels(values, floor_div(channels, values.dim(0))));
}

Tensor same_sign_weight_sums(const Tensor& packed, int64_t short_sums) {
  const int64_t depth = packed.size(-2);
  const int64_t words = short_sums / 2;
  const Tensor padded = pad_axis(packed, -2, 0, round_up(depth, 4 * words) - depth);
  const Tensor rows = flatten(padded, 2, -2);
  const Tensor sets = split_axis(rows, 2, {rows.size(2) / (4 * words), words, 2, 2});
  // The larger of the positive and the negative weights' sum.
  return amax(sum(abs(sets), {3, 5}) + abs(sum(sets, {3, 5})), {2, 3}) / 2;
}

Tensor quantized_gemm(const QuantizedOperands& operands, Attrs attrs) {
  const auto& [x, x_scale, x_zero, packed, scales, bias] = operands;
  const int64_t word = in_one_word(x.dtype());
  const int64_t depth = packed.size(-2);
  const Tensor padded = pad_axis(packed, -2, 0, round_up(depth, word) - depth);
  const Tensor sums =
      x.dtype() == DType::uint8
          ? by_packed_channel(sum(packed, axis_range(2, packed.rank() - 1)), bias.dim(0))
          : zeros(bias.shape());
  if (x.dtype() == DType::uint8) attrs.set("short_sums", longest_short_sums(packed));
  attrs.set("depth", depth);
  attrs.set("dtype", kReal);
  attrs.set("epilogue", identity_program());
  return call_one(is_conv(attrs) ? kQuantizedConvOp : kQuantizedMatmulOp,
                  {x, contiguous(transpose(split_axis(padded, -2, {-1, word}), -2, -1)),
                   contiguous(cast(bias, kReal)), full(bias.shape(), scales),
                   cast(sums, DType::int32), cast(x_scale, kReal), cast(x_zero, DType::uint8)},
                  attrs);
}

const ProgramPtr& quantizing_program() {
  static const ProgramPtr program = make_program<5>(
      "quantize",
      [](const Expr& x, const Expr& scale, const Expr& zero, const Expr& low, const Expr& high) {
        return scalar::clamp(scalar::round(x / scale) + zero, low, high);
      });
  return program;
}

const ProgramPtr& dequantizing_program() {
  static const ProgramPtr program = make_program<3>(
      "dequantize",
      [](const Expr& x, const Expr& scale, const Expr& zero) { return (x - zero) * scale; });
  return program;
}

Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero, DType dtype) {
  if (!is_integer(dtype)) fail("quantizing to {} is not supported", dtype);
  const auto [lowest, highest] = range_of(dtype);
  return elementwise(quantizing_program(), Tensors{x, scale, zero, lowest, highest}, kReal, dtype);
}

Tensor dequantize(const Tensor& x, const Tensor& scale, const Tensor& zero, DType dtype) {
  return elementwise(dequantizing_program(), {x, scale, zero}, dtype);
}

Tensors quantize_rows(const Tensor& x) { return call(kQuantizeRowsOp, {&x, 1}, {}); }

}  // namespace upslope
