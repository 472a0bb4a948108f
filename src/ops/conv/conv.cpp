#include "ops/conv/conv.h"

#include <algorithm>

#include "core/error.h"
#include "kernels/cpu/conv/conv.h"
#include "kernels/gpu/kernels.h"
#include "ops/creation.h"
#include "ops/gemm/packing.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

TensorTypes conv_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const auto& [dtype, x] = inputs[0];
  const Shape& weights = inputs[1].shape;
  const int64_t groups = attrs.integer("groups");
  if (!is_floating(dtype) || inputs[1].dtype != dtype) {
    fail("conv: needs one floating type, not {} and {}", dtype, inputs[1].dtype);
  }
  if (weights.size() < 3) fail("conv: the weights {} have no window axes", weights);
  Shape shape =
      windowed_shape("conv", x, {weights.begin() + 2, weights.end()}, sliding_of(attrs), false);
  if (groups < 1 || surely_differ(floor_div(weights[0], groups) * groups, weights[0])) {
    fail("conv: {} output channels cannot be split into {} groups", weights[0], groups);
  }
  if (surely_differ(x[1], weights[1] * groups)) {
    fail("conv: the input {} has {} channels, but the weights {} in {} group(s) take {}", x, x[1],
         weights, groups, weights[1] * groups);
  }
  shape[1] = weights[0];
  return {{dtype, shape}};
}

// The window's axes start at 2 in both forms of the weights. Packed ones have two more after them.
template <bool kIsFused>
ConvProblem problem_of(const Layout& weights, const Attrs& attrs) {
  return {.window = window_of({weights.sizes.begin() + 2, weights.sizes.end() - (kIsFused ? 2 : 0)},
                              attrs),
          .groups = attrs.integer("groups"),
          .epilogue = kIsFused ? attrs.get<ProgramPtr>("epilogue") : nullptr};
}

template <bool kIsFused>
KernelPtr conv_kernel(const Operands& operands, const Attrs& attrs) {
  const auto prepare = operands.gpu != nullptr ? gpu::prepare_conv : cpu::prepare_conv;
  return prepare(problem_of<kIsFused>(operands.inputs[1], attrs), operands);
}

template <bool kIsFused>
Ints conv_order(std::span<const Layout> inputs, const Ints& sizes, const Attrs& attrs) {
  if (std::ranges::count(sizes, 0) > 0) return channels_last_order(std::ssize(sizes));
  return cpu::conv_order(problem_of<kIsFused>(inputs[1], attrs), inputs[0], sizes);
}

int64_t multiply_adds(const Operands& operands) {
  const Shape weights = to_shape(operands.inputs[1].sizes);
  const int packed = operands.inputs.size() >= kFusedInputs ? 1 : 0;
  const Dim k = product({weights.begin() + 1 + packed, weights.end() - packed});
  return (k * operands.outputs[0].count()).number();
}

// Depthwise filters are packed as one group, so that a panel holds 16 channels rather than one.
int64_t packed_groups(int64_t groups, Dim channels_in_group, Dim out_channels) {
  return is_depthwise(groups, (channels_in_group * groups).number(), out_channels.number())
             ? 1
             : groups;
}

TensorTypes fused_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const Shape& packed = inputs[1].shape;
  const Shape& bias = inputs[2].shape;
  if (packed.size() < 5 || bias.size() != 1 ||
      packed[0] != packed_groups(attrs.integer("groups"), packed[packed.size() - 2], bias[0])) {
    fail("conv: {} and {} are not packed weights and a bias", packed, bias);
  }
  TensorType weights{inputs[1].dtype, {bias[0], packed[packed.size() - 2]}};
  weights.shape.append(packed.begin() + 2, packed.end() - 2);
  TensorTypes outputs = conv_rule(TensorTypes{inputs[0], weights}, attrs);
  check_fused_inputs("conv", inputs, attrs, outputs[0]);
  return outputs;
}

Tensors biased_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor result = call_one(kConvOp, {inputs[0], inputs[1]}, attrs);
  return {result + along_channels(inputs[2], result.rank())};
}

Tensors fused_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor& packed = inputs[1];
  const Tensor& bias = inputs[2];
  const Tensor filters = unpack_panels(packed, floor_div(bias.dim(0), packed.dim(0)));
  const Tensor result = conv(inputs[0], movedim(flatten(filters, 0, 1), -1, 1), {},
                             sliding_of(attrs), attrs.integer("groups"));
  return {apply_epilogue(result, along_channels(bias, result.rank()), inputs, attrs)};
}

}  // namespace

const Op kConvOp{
    .name = "conv",
    .min_inputs = 2,
    .shape_rule = conv_rule,
    .kernel = conv_kernel<false>,
    .output_order = conv_order<false>,
    .multiply_adds = multiply_adds,
    .has_gpu_kernel = true,
};

const Op kBiasedConvOp{
    .name = "conv",
    .min_inputs = 3,
    .shape_rule = conv_rule,
    .body = biased_body,
    .kernel = conv_kernel<false>,
    .output_order = conv_order<false>,
};

const Op kFusedConvOp{
    .name = "fused_conv",
    .min_inputs = kFusedInputs,
    .max_inputs = Program::kMaxInstructions,
    // It ignores the last three, which the body of a quantized convolution hands on.
    .attributes = {"strides", "dilations", "pads_before", "pads_after", "groups", "epilogue",
                   "depth", "dtype", "short_sums"},
    .shape_rule = fused_rule,
    .body = fused_body,
    .kernel = conv_kernel<true>,
    .output_order = conv_order<true>,
    .label = [](const Attrs& attrs) { return fused_label("conv", attrs); },
    .multiply_adds = multiply_adds,
    .has_gpu_kernel = true,
    .weights_input = 1,
    .epilogue = EpilogueKind::keeps_dtype,
};

static const OpRegistration kRegistration{&kConvOp, &kFusedConvOp};

Tensor along_channels(const Tensor& values, int64_t rank) { return along_axis(values, 1, rank); }

Tensor conv(const Tensor& x, const Tensor& weights, const Tensor& bias, const Sliding& sliding,
            int64_t groups) {
  Attrs attrs = to_attrs(sliding);
  attrs.set("groups", groups);
  if (!bias.defined()) return call_one(kConvOp, {x, weights}, attrs);
  if (bias.rank() != 1 || surely_differ(bias.dim(0), weights.dim(0))) {
    fail("conv: the bias is {}, but there are {} output channels", bias.shape(), weights.dim(0));
  }
  const Tensors inputs{x, weights, cast(bias, x.dtype())};
  return tracer() != nullptr ? biased_body(inputs, attrs)[0]
                             : call_one(kBiasedConvOp, inputs, attrs);
}

Tensor pack_conv_weights(const Tensor& weights, int64_t groups) {
  const Tensor filters = movedim(weights, 1, -1);
  Shape shape = filters.shape();
  shape.insert(0, packed_groups(groups, weights.dim(1), weights.dim(0)));
  shape[1] = floor_div(shape[1], shape[0]);
  return pack_panels(reshape(filters, shape));
}

}  // namespace upslope
