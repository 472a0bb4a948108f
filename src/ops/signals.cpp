// `dft` is a primitive because a composite's body cannot loop. Without a loop it would be a product
// with a matrix of length x length, which a long signal takes over the limit for a tensor.
#include "ops/signals.h"

#include "core/error.h"
#include "kernels/cpu/signal/dft.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Dim size_in(const Attrs& attrs, std::string_view name) { return product(attrs.get<Shape>(name)); }

TensorTypes dft_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const auto& [dtype, shape] = inputs[0];
  if (shape.size() < 2 || (dtype != DType::float32 && dtype != DType::float64) ||
      surely_less(shape.back(), 1) || surely_less(2, shape.back())) {
    fail("dft: needs floats whose last axis has size 1 or 2, not {} {}", dtype, shape);
  }
  const Dim length = size_in(attrs, "length");
  if (surely_less(length, 0)) fail("dft: the length cannot be {}", length);
  if (inputs.size() > 1 && (inputs[1].dtype != dtype || !may_be_equal(inputs[1].shape, {length}))) {
    fail("dft: the window must be {} [{}], not {} {}", dtype, length, inputs[1].dtype,
         inputs[1].shape);
  }
  Shape result(shape.begin(), shape.end() - 2);
  if (attrs.has("step")) {
    const Dim step = size_in(attrs, "step");
    if (surely_less(step, 1)) fail("dft: the step between frames cannot be {}", step);
    result.push_back(floor_div(shape[shape.size() - 2] - length, step) + 1);
  }
  const bool is_inverse = attrs.integer("inverse") != 0;
  const bool is_one_sided = attrs.integer("onesided") != 0;
  result.push_back(is_one_sided && !is_inverse ? floor_div(length, 2) + 1 : length);
  result.push_back(is_one_sided && is_inverse ? 1 : 2);
  return {{dtype, result}};
}

// A signal along another axis arrives as a view, and its spectrum is viewed back.
Ints dft_order(std::span<const Layout> inputs, const Ints& sizes, const Attrs& attrs) {
  return attrs.has("step") ? axis_range(0, std::ssize(sizes)) : axis_order(inputs[0]);
}

KernelPtr dft_kernel(const Operands& operands, const Attrs& attrs) {
  cpu::DftProblem problem{.length = size_in(attrs, "length").number(),
                          .is_inverse = attrs.integer("inverse") != 0,
                          .is_one_sided = attrs.integer("onesided") != 0};
  if (attrs.has("step")) problem.step = size_in(attrs, "step").number();
  return cpu::prepare_dft(problem, operands);
}

const Op kDftOp{
    .name = "dft",
    .max_inputs = 2,
    .shape_rule = dft_rule,
    .kernel = dft_kernel,
    .output_order = dft_order,
};
const OpRegistration kRegistration{&kDftOp};

Tensor transform(const Tensor& x, const Tensor& window, const Attrs& attrs) {
  const DType compute = x.dtype() == DType::float64 ? DType::float64 : DType::float32;
  Tensors inputs{cast(x, compute)};
  if (window.defined()) inputs.push_back(cast(window, compute));
  return cast(call_one(kDftOp, inputs, attrs), x.dtype());
}

}  // namespace

Tensor dft(const Tensor& x, Dim length, bool is_inverse, bool is_one_sided) {
  return transform(x, {},
                   {{"length", Shape{length}},
                    {"inverse", int64_t{is_inverse}},
                    {"onesided", int64_t{is_one_sided}}});
}

Tensor stft(const Tensor& x, const Tensor& window, Dim length, Dim step, bool is_one_sided) {
  return transform(x, window,
                   {{"length", Shape{length}},
                    {"step", Shape{step}},
                    {"inverse", int64_t{0}},
                    {"onesided", int64_t{is_one_sided}}});
}

}  // namespace upslope
