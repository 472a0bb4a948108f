#include "ops/gemm/matmul.h"

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/cpu/gemm/matmul.h"
#include "kernels/gpu/kernels.h"
#include "ops/gemm/packing.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

void check_inner_sizes(const Shape& a, const Shape& b) {
  if (a.empty() || b.empty()) {
    fail("matmul: cannot multiply {} by {}: both need at least one axis", a, b);
  }
  if (surely_differ(a.back(), b[b.size() == 1 ? 0 : b.size() - 2])) {
    fail("matmul: cannot multiply {} by {}: inner sizes differ", a, b);
  }
}

template <bool IsFloating>
TensorTypes matmul_rule(std::span<const TensorType> inputs, const Attrs&) {
  const auto& [dtype, a] = inputs[0];
  const Shape& b = inputs[1].shape;
  if (a.size() < 2 || b.size() < 2 || is_floating(dtype) != IsFloating ||
      inputs[1].dtype != dtype) {
    fail("matmul: needs matrices of one {} type, not {} {} and {} {}",
         IsFloating ? "floating" : "integer", dtype, a, inputs[1].dtype, b);
  }
  check_inner_sizes(a, b);
  Shape shape = broadcast_shapes("matmul", {a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  shape.push_back(a[a.size() - 2]);
  shape.push_back(b.back());
  return {{dtype, shape}};
}

TensorTypes fused_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const TensorType& packed = inputs[1];
  if (packed.rank() != 4 || packed.shape[0] != 1 || inputs[2].rank() != 1) {
    fail("matmul: {} and {} are not packed weights and a bias", packed.shape, inputs[2].shape);
  }
  const TensorType weights{packed.dtype, {packed.shape[2], inputs[2].shape[0]}};
  TensorTypes outputs = matmul_rule<true>(TensorTypes{inputs[0], weights}, attrs);
  check_fused_inputs("matmul", inputs, attrs, outputs[0]);
  return outputs;
}

Tensors fused_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor weights = squeeze(unpack_panels(inputs[1], inputs[2].dim(0)), {0});
  return {apply_epilogue(matmul(inputs[0], transpose(weights, 0, 1)), inputs[2], inputs, attrs)};
}

KernelPtr make_kernel(const Operands& operands, const Attrs& attrs) {
  const ProgramPtr epilogue =
      operands.inputs.size() >= kFusedInputs ? attrs.get<ProgramPtr>("epilogue") : nullptr;
  if (operands.gpu != nullptr) return gpu::prepare_matmul(operands, epilogue);
  return epilogue ? cpu::prepare_packed_matmul(operands, epilogue) : cpu::prepare_matmul(operands);
}

int64_t multiply_adds(const Operands& operands) {
  return (Dim(operands.outputs[0].count()) * operands.inputs[0].sizes.back()).number();
}

// The rows of x are independent, and each needs all of the weights and the bias.
std::optional<SlicedCall> fused_slice_rule(std::span<const TensorType>, const Attrs& attrs,
                                           const Shape& output, const AxisSlice& slice) {
  if (slice.axis == std::ssize(output) - 1) return std::nullopt;
  return SlicedCall{.attrs = attrs, .whole_inputs = {1, 2}};
}

// A sum that multiplies as it loads, so it is exact and needs no temporary.
Tensors integer_body(TensorSpan inputs, const Attrs&) {
  const DType dtype = inputs[0].dtype();
  return reduce(Tensors{unsqueeze(inputs[0], -1), unsqueeze(inputs[1], -3)},
                {.kind = Reduction::sum,
                 .axes = {-2},
                 .compute = compute_type(dtype),
                 .dtype = dtype,
                 .load = program_of(ScalarOp::mul)});
}

KernelPtr make_cpu_kernel(const Operands& operands, const Attrs&) {
  return cpu::prepare_matmul(operands);
}

const Op kExactMatmulOp{
    .name = "exact_matmul",
    .min_inputs = 2,
    .shape_rule = matmul_rule<false>,
    .body = integer_body,
    .kernel = make_cpu_kernel,
    .multiply_adds = multiply_adds,
};

}  // namespace

const Op kMatmulOp{
    .name = "matmul",
    .min_inputs = 2,
    .shape_rule = matmul_rule<true>,
    .kernel = make_kernel,
    .multiply_adds = multiply_adds,
    .has_gpu_kernel = true,
};

const Op kBiasedMatmulOp{
    .name = "matmul",
    .min_inputs = 3,
    .shape_rule = matmul_rule<true>,
    .body = [](TensorSpan inputs,
               const Attrs&) { return Tensors{matmul(inputs[0], inputs[1]) + inputs[2]}; },
    .kernel = make_cpu_kernel,
};

const Op kFusedMatmulOp{
    .name = "fused_matmul",
    .min_inputs = kFusedInputs,
    .max_inputs = Program::kMaxInstructions,
    // It ignores the last three, which the body of a quantized matmul hands on.
    .attributes = {"epilogue", "depth", "dtype", "short_sums"},
    .shape_rule = fused_rule,
    .body = fused_body,
    .kernel = make_kernel,
    .label = [](const Attrs& attrs) { return fused_label("matmul", attrs); },
    .multiply_adds = multiply_adds,
    .has_gpu_kernel = true,
    .weights_input = 1,
    .epilogue = EpilogueKind::keeps_dtype,
    .slice_rule = fused_slice_rule,
};

static const OpRegistration kRegistration{&kMatmulOp, &kFusedMatmulOp, &kExactMatmulOp};

Tensor pack_matmul_weights(const Tensor& weights) { return pack_panels(unsqueeze(weights, 0)); }

Tensor linear(const Tensor& x, const Tensor& weights, const Tensor& bias) {
  if (weights.rank() == 1) return squeeze(linear(x, unsqueeze(weights, 0), bias), {-1});
  if (x.rank() == 0 || weights.rank() != 2 || surely_differ(x.dim(-1), weights.dim(1))) {
    fail("linear: the input is {}, but weights of {} need a last axis of {}", x.shape(),
         weights.shape(), weights.rank() == 0 ? 0 : weights.dim(-1));
  }
  const Tensor transposed = transpose(weights, 0, 1);
  if (!bias.defined()) return matmul(x, transposed);
  const bool is_plain = tracer() == nullptr && x.rank() >= 2 && is_floating(x.dtype()) &&
                        weights.dtype() == x.dtype() &&
                        type_of(bias) == TensorType{x.dtype(), {weights.dim(0)}};
  return is_plain ? call_one(kBiasedMatmulOp, {x, transposed, bias}) : matmul(x, transposed) + bias;
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  check_inner_sizes(a.shape(), b.shape());
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), {-1});
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), {-2});
  const DType dtype = promote(a.dtype(), b.dtype());
  return call_one(is_floating(dtype) ? kMatmulOp : kExactMatmulOp,
                  {cast(a, dtype), cast(b, dtype)});
}

}  // namespace upslope
