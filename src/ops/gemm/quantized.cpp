#include "ops/gemm/quantized.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "core/integer_range.h"
#include "kernels/cpu/gemm/quantized.h"
#include "ops/conv/conv.h"
#include "ops/creation.h"
#include "ops/dispatch/fold_budget.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/matmul.h"
#include "ops/gemm/packing.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

enum class Gemm : uint8_t { matmul, conv };

// The operator that does the same in float32.
const Op& float_op(Gemm gemm) { return gemm == Gemm::conv ? kFusedConvOp : kFusedMatmulOp; }

// A dot-product instruction reads a 32-bit word: 4 bytes or 2 bfloat16, consecutive along K. So the
// packed [..., K, 16] of the float32 GEMMs becomes [..., words, 16, elements of a word] here.
int64_t elements_per_word(DType dtype) { return 4 / static_cast<int64_t>(item_size(dtype)); }

Tensor pad_to_words(const Tensor& packed, DType dtype) {
  const int64_t k = packed.size(-2);
  return pad_axis(packed, -2, 0, round_up(k, elements_per_word(dtype)) - k);
}

Tensor pack_words(const Tensor& padded) {
  const int64_t word = elements_per_word(padded.dtype());
  return contiguous(transpose(split_axis(padded, -2, {-1, word}), -2, -1));
}

Tensor unpack_words(const Tensor& words, int64_t k) {
  return narrow(flatten(transpose(words, -2, -1), -3, -2), -2, 0, k);
}

// Only integer_matmul and integer_conv can have zero points for their weights, or keep their sums.
Ints zero_points_of(const Attrs& attrs) {
  return attrs.has("zero_points") ? attrs.integers("zero_points") : Ints{};
}
bool keeps_sums(const Attrs& attrs) { return attrs.has("zero_points") && !attrs.has("epilogue"); }

ProgramPtr epilogue_of(const Attrs& attrs) {
  return keeps_sums(attrs) ? identity_program() : attrs.get<ProgramPtr>("epilogue");
}

// The zero points, shaped to broadcast with the packed weights.
Tensor packed_zero_points(const Ints& zero_points, const Tensor& packed) {
  const Tensor list = tensor(std::vector<int64_t>(zero_points.begin(), zero_points.end()));
  Shape shape = packed.shape();
  std::fill(shape.begin() + 2, shape.end() - 1, 1);
  return reshape(pack_panels(split_axis(cast(list, packed.dtype()), 0, {shape[0], -1})), shape);
}

// The attributes of the floating-point operator.
Attrs float_attrs(Gemm gemm, const Attrs& attrs, const ProgramPtr& epilogue) {
  Attrs plain = gemm == Gemm::conv ? to_attrs(sliding_of(attrs)) : Attrs{};
  if (gemm == Gemm::conv) plain.set("groups", attrs.integer("groups"));
  plain.set("epilogue", epilogue);
  return plain;
}

// Checks what is particular to low precision, and leaves the rest to the float32 operator's rule.
template <Gemm kGemm>
TensorTypes shape_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const auto& [dtype, x] = inputs[kQuantizedX];
  // [group, panel, window..., words, 16, elements of a word]
  const auto& [weight_type, words] = inputs[kQuantizedWeights];
  const Shape& channels = inputs[kQuantizedBias].shape;
  const int64_t k = attrs.integer("depth");
  Shape per_row = x;
  if (!x.empty()) per_row.back() = 1;
  const TensorType& x_scale = inputs[kQuantizedXScale];
  const bool fits =
      (dtype == DType::uint8 ? weight_type == DType::int8
                             : dtype == DType::bfloat16 && weight_type == dtype) &&
      words.size() >= 5 && words.back() == elements_per_word(dtype) && k > 0 &&
      words[words.size() - 3] == ceil_div(Dim(k), elements_per_word(dtype)) &&
      inputs[kQuantizedBias].dtype == DType::float32 &&
      inputs[kQuantizedScales] == TensorType{DType::float32, channels} &&
      inputs[kQuantizedSums] == TensorType{DType::int32, channels} &&
      inputs[kQuantizedXZero] == TensorType{DType::uint8, {}} && x_scale.dtype == DType::float32 &&
      (x_scale.rank() == 0 || (kGemm == Gemm::matmul && may_be_equal(x_scale.shape, per_row)));
  if (!fits)
    fail("{} {} and {} {} are not the operands of a quantized GEMM", dtype, x, weight_type, words);
  const Ints zero_points = zero_points_of(attrs);
  const auto is_int8 = [](int64_t number) { return number >= -128 && number <= 127; };
  if ((attrs.has("zero_points") && dtype != DType::uint8) ||
      (!zero_points.empty() && channels != Shape{Dim(std::ssize(zero_points))}) ||
      !std::ranges::all_of(zero_points, is_int8))
    fail("an integer GEMM takes uint8, and an int8 zero point for each output channel, if any");
  if (keeps_sums(attrs) && attrs.get<DType>("dtype") != DType::int32)
    fail("an integer GEMM without an epilogue gives int32");

  Shape packed(words.begin(), words.end() - 1);
  packed[packed.size() - 2] = k;
  TensorTypes fused{{DType::float32, x}, {DType::float32, packed}, inputs[kQuantizedBias]};
  fused.append(inputs.begin() + kQuantizedInputs, inputs.end());
  Attrs plain = attrs;
  plain.set("epilogue", epilogue_of(attrs));
  return {{attrs.get<DType>("dtype"), float_op(kGemm).shape_rule(fused, plain)[0].shape}};
}

// The formula of quantized.h, in floats. It is what runs on a device that has no kernel.
template <Gemm kGemm>
Tensors body(TensorSpan inputs, const Attrs& attrs) {
  const DType compute = keeps_sums(attrs) ? DType::float64 : DType::float32;
  Tensor weights = cast(unpack_words(inputs[kQuantizedWeights], attrs.integer("depth")), compute);
  if (const Ints zero_points = zero_points_of(attrs); !zero_points.empty())
    weights = weights - packed_zero_points(zero_points, weights);
  const Tensor& bias = inputs[kQuantizedBias];
  const Tensor sums =
      call_one(float_op(kGemm),
               {dequantize(inputs[kQuantizedX], 1, inputs[kQuantizedXZero], compute),
                contiguous(weights), zeros(bias.shape(), compute)},
               float_attrs(kGemm, attrs, identity_program()));
  if (keeps_sums(attrs)) return {cast(sums, DType::int32)};
  const auto per_channel = [&](const Tensor& values) {
    return kGemm == Gemm::conv ? along_channels(values, sums.rank()) : values;
  };
  Tensors operands{sums * inputs[kQuantizedXScale] * per_channel(inputs[kQuantizedScales]) +
                   per_channel(bias)};
  operands.append(inputs.begin() + kQuantizedInputs, inputs.end());
  return {elementwise(attrs.get<ProgramPtr>("epilogue"), operands, DType::float32,
                      attrs.get<DType>("dtype"))};
}

template <Gemm kGemm>
KernelPtr make_kernel(const Operands& operands, const Attrs& attrs) {
  ConvProblem problem{.epilogue = epilogue_of(attrs)};
  if (kGemm == Gemm::conv) {
    const Ints& weights = operands.inputs[kQuantizedWeights].sizes;
    problem.window = window_of({weights.begin() + 2, weights.end() - 3}, attrs);
    problem.groups = attrs.integer("groups");
  }
  return cpu::prepare_quantized_gemm(
      problem,
      {.int16_products = attrs.has("short_sums") ? attrs.integer("short_sums") : 1,
       .zero_points = zero_points_of(attrs),
       .keeps_sums = keeps_sums(attrs)},
      operands);
}

int64_t multiply_adds(const Operands& operands) {
  const Shape weights = to_shape(operands.inputs[kQuantizedWeights].sizes);
  const Dim k = floor_div(product({weights.begin() + 2, weights.end()}), kPanelWidth);
  return (k * operands.outputs[0].count()).number();
}

// The inputs of both are those of QuantizedInput (kernels/problems.h). Their attributes are the
// float32 operator's, and:
//   depth       the input channels of a group, before they were padded to whole words
//   dtype       the output's type; an epilogue that quantizes makes it uint8
//   short_sums  how many products may be accumulated in int16; absent for bfloat16
const Op kQuantizedMatmulOp{
    .name = "narrow_matmul",
    .min_inputs = kQuantizedInputs,
    .max_inputs = Program::kMaxInstructions,
    .attributes = {"epilogue", "depth", "dtype", "short_sums"},
    .shape_rule = shape_rule<Gemm::matmul>,
    .body = body<Gemm::matmul>,
    .kernel = make_kernel<Gemm::matmul>,
    .label = [](const Attrs& attrs) { return fused_label("narrow_matmul", attrs); },
    .multiply_adds = multiply_adds,
    .epilogue = EpilogueKind::sets_dtype,
    .slice_rule = [](std::span<const TensorType>, const Attrs& attrs, const Shape& output,
                     const AxisSlice& slice) -> std::optional<SlicedCall> {
      if (slice.axis == std::ssize(output) - 1) return std::nullopt;
      return SlicedCall{.attrs = attrs,
                        .whole_inputs = axis_range(kQuantizedWeights, kQuantizedXScale)};
    },
};

const Op kQuantizedConvOp{
    .name = "narrow_conv",
    .min_inputs = kQuantizedInputs,
    .max_inputs = Program::kMaxInstructions,
    .attributes = {"strides", "dilations", "pads_before", "pads_after", "groups", "epilogue",
                   "depth", "dtype", "short_sums"},
    .shape_rule = shape_rule<Gemm::conv>,
    .body = body<Gemm::conv>,
    .kernel = make_kernel<Gemm::conv>,
    .output_order = [](std::span<const Layout>, const Ints& sizes,
                       const Attrs&) { return channels_last_order(std::ssize(sizes)); },
    .label = [](const Attrs& attrs) { return fused_label("narrow_conv", attrs); },
    .multiply_adds = multiply_adds,
    .epilogue = EpilogueKind::sets_dtype,
};

// The same two for uint8 alone, with what only other tools' models need:
//   zero_points  the weights', one for each output channel; or an empty list
//   epilogue     may be absent, and the output is then the int32 sums themselves
Op integer_form(Op op, std::string_view name, decltype(Op::label) label) {
  op.name = name;
  op.label = label;
  *std::ranges::find(op.attributes, "") = "zero_points";
  return op;
}

const Op kIntegerMatmulOp =
    integer_form(kQuantizedMatmulOp, "integer_matmul", [](const Attrs& attrs) {
      return fused_label("integer_matmul", {{"epilogue", epilogue_of(attrs)}});
    });
const Op kIntegerConvOp = integer_form(kQuantizedConvOp, "integer_conv", [](const Attrs& attrs) {
  return fused_label("integer_conv", {{"epilogue", epilogue_of(attrs)}});
});

const Op kQuantizeRowsOp{
    .name = "quantize_rows",
    .shape_rule =
        [](std::span<const TensorType> inputs, const Attrs&) {
          Shape per_row = inputs[0].shape;
          if (per_row.empty() || inputs[0].dtype != DType::float32)
            fail("quantize_rows: needs rows of float32");
          per_row.back() = 1;
          return TensorTypes{{DType::uint8, inputs[0].shape}, {DType::float32, per_row}};
        },
    .body =
        [](TensorSpan inputs, const Attrs&) {
          const Tensor scale = maximum(amax(abs(inputs[0]), {-1}, true), 1e-30) / 127;
          return Tensors{quantize(inputs[0], scale, 128, DType::uint8), scale};
        },
    .kernel = [](const Operands& operands,
                 const Attrs&) { return cpu::prepare_row_quantization(operands); },
    .needs_contiguous_inputs = true,
    .slice_rule = slice_by_rows,
};

const Op kMinMaxOp{
    .name = "min_max",
    .shape_rule = [](std::span<const TensorType> inputs,
                     const Attrs&) { return TensorTypes(2, TensorType{inputs[0].dtype, {}}); },
    .body = [](TensorSpan inputs,
               const Attrs&) { return Tensors{amin(inputs[0]), amax(inputs[0])}; },
    .kernel = [](const Operands& operands, const Attrs&) { return cpu::prepare_min_max(operands); },
};

const OpRegistration kRegistration{&kMinMaxOp,      &kQuantizedConvOp, &kQuantizedMatmulOp,
                                   &kIntegerConvOp, &kIntegerMatmulOp, &kQuantizeRowsOp};

// How many products these int8 weights allow in one int16 sum: 4, 2, or just 1.
int64_t safe_int16_products(const Tensor& packed) {
  const Tensor weights = cast(packed, DType::float32);
  const auto fits = [&](int64_t count) {
    return surely_all(le(same_sign_weight_sums(weights, count), kMaxInt16WeightSum));
  };
  if (!fits(2)) return 1;
  return fits(4) ? 4 : 2;
}

}  // namespace

Tensor unpack_per_channel(const Tensor& values, Dim channels) {
  return flatten(unpack_panels(values, floor_div(channels, values.dim(0))));
}

// This must group the weights as Int8DotViaInt16 does (kernels/cpu/simd/dot_products-inl.h). Along
// K, the sums of 2 products are (0, 1), (2, 3), and so on. Those of 4 join the same halves of two
// words: (0, 1, 4, 5), (2, 3, 6, 7), and so on. No sum spans two positions of a window.
Tensor same_sign_weight_sums(const Tensor& packed, int64_t int16_products) {
  const int64_t k = packed.size(-2);
  const int64_t words = int16_products / 2;
  const Tensor padded = pad_axis(packed, -2, 0, round_up(k, 4 * words) - k);
  const Tensor rows = flatten(padded, 2, -2);
  // [group, panel, run of words, word, half, byte, 16]. One int16 sum spans `word` and `byte`.
  const Tensor sets = split_axis(rows, 2, {rows.size(2) / (4 * words), words, 2, 2});
  // With positive weights that total p and negative ones that total -n, max(p, n) is
  // (p + n + |p - n|) / 2.
  return amax(sum(abs(sets), {3, 5}) + abs(sum(sets, {3, 5})), {2, 3}) / 2;
}

Tensor quantized_gemm(const QuantizedOperands& operands, Attrs attrs) {
  const auto& [x, x_scale, x_zero_point, packed, zero_points, scales, bias, gives_sums] = operands;
  const bool is_integer_gemm = x.dtype() == DType::uint8;
  // The kernel multiplies x as it is, and then subtracts the zero point times these.
  const Tensor weight_sums =
      is_integer_gemm
          ? unpack_per_channel(sum(packed, axis_range(2, packed.rank() - 1)), bias.dim(0))
          : zeros(bias.shape());
  // The zero points also fill the last word, so that whatever x holds there counts for nothing.
  Tensor stored = pad_to_words(packed, is_integer_gemm ? DType::int8 : x.dtype());
  if (!zero_points.empty()) stored = stored + packed_zero_points(zero_points, stored);
  if (is_integer_gemm) {
    stored = cast(stored, DType::int8);
    attrs.set("short_sums", safe_int16_products(stored));
  }
  attrs.set("depth", packed.size(-2));
  attrs.set("dtype", gives_sums ? DType::int32 : DType::float32);
  if (!gives_sums) attrs.set("epilogue", identity_program());
  const bool has_window = packed.rank() > 4;  // a matmul's are [1, panel, K, 16]
  const Op* op = has_window ? &kQuantizedConvOp : &kQuantizedMatmulOp;
  if (gives_sums || !zero_points.empty()) {
    op = has_window ? &kIntegerConvOp : &kIntegerMatmulOp;
    attrs.set("zero_points", to_shape(zero_points));
  }
  return call_one(*op,
                  {x, pack_words(stored), contiguous(cast(bias, DType::float32)),
                   full(bias.shape(), scales), cast(weight_sums, DType::int32),
                   cast(x_scale, DType::float32), cast(x_zero_point, DType::uint8)},
                  attrs);
}

const ProgramPtr& quantizing_program() {
  static const ProgramPtr program =
      make_program<5>("quantize", [](const Expr& x, const Expr& scale, const Expr& zero_point,
                                     const Expr& low, const Expr& high) {
        return scalar::clamp(scalar::round(x / scale) + zero_point, low, high);
      });
  return program;
}

const ProgramPtr& dequantizing_program() {
  static const ProgramPtr program =
      make_program<3>("dequantize", [](const Expr& x, const Expr& scale, const Expr& zero_point) {
        return (x - zero_point) * scale;
      });
  return program;
}

Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point, DType dtype) {
  if (!is_integer(dtype)) fail("quantizing to {} is not supported", dtype);
  const auto [lowest, highest] = range_of(dtype);
  return elementwise(quantizing_program(), Tensors{x, scale, zero_point, lowest, highest},
                     DType::float32, dtype);
}

Tensor dequantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point, DType dtype) {
  return elementwise(dequantizing_program(), {x, scale, zero_point}, dtype);
}

Tensors min_max(const Tensor& x) { return call(kMinMaxOp, {&x, 1}, {}); }

Tensors quantize_rows(const Tensor& x) { return call(kQuantizeRowsOp, {&x, 1}, {}); }

}  // namespace upslope
