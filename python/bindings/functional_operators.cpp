// The activations and losses that are only in nn.functional.
#include "autograd/writes.h"
#include "bindings/operators.h"
#include "bindings/truthy.h"
#include "ops/distributions.h"
#include "ops/elementwise/activations.h"
#include "ops/layers/ctc_loss.h"
#include "ops/movement/indexing.h"
#include "ops/reduce/losses.h"
#include "ops/reduce/pointwise_losses.h"
#include "ops/reduce/vector_norms.h"
#include "upslope/ops.h"

namespace upslope::python {

// A tensor argument that also takes whatever as_tensor() does, such as a list. It serves for lists
// of lengths, and for the input of three losses, where a release accepted a list.
struct TensorLike : Tensor {};

}  // namespace upslope::python

namespace nanobind::detail {

template <>
struct type_caster<upslope::python::TensorLike> {
  NB_TYPE_CASTER(upslope::python::TensorLike,
                 const_name("upslope._core.Tensor | float | collections.abc.Sequence[float]"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    return upslope::python::try_convert<upslope::Tensor>(value, [&] {
      const upslope::Tensor operand = upslope::python::to_operand(source);
      return operand.defined() ? operand : upslope::python::as_tensor(source, {}, {});
    });
  }
};

}  // namespace nanobind::detail

namespace upslope::python {
namespace {

using namespace nb::literals;

constexpr const char* kInplaceNote = "With `inplace`, the result is written into the input.";

Tensor maybe_in_place(const char* op, const Tensor& x, Truthy inplace,
                      FunctionRef<Tensor()> compute) {
  if (!inplace.is_true) return compute();
  autograd::update_elementwise(op, x, compute);
  return x;
}

void define_activations(nb::module_& scope) {
  const auto inplace = "inplace"_a.none() = false;
  scope.def(
      "hardtanh",
      [](const Tensor& x, const Tensor& low, const Tensor& high, Truthy writes) {
        return maybe_in_place("hardtanh", x, writes, [&] { return hardtanh(x, low, high); });
      },
      "input"_a, "min_val"_a = -1.0, "max_val"_a = 1.0, inplace, kInplaceNote);
  scope.def(
      "relu6",
      [](const Tensor& x, Truthy writes) {
        return maybe_in_place("relu6", x, writes, [&] { return relu6(x); });
      },
      "input"_a, inplace, kInplaceNote);
  scope.def(
      "mish",
      [](const Tensor& x, Truthy writes) {
        return maybe_in_place("mish", x, writes, [&] { return mish(x); });
      },
      "input"_a, inplace, kInplaceNote);
  scope.def("logsigmoid", logsigmoid, "input"_a);
  scope.def("prelu", prelu, "input"_a, "weight"_a);
  scope.def("glu", glu, "input"_a, "dim"_a = -1);
  scope.def(
      "dropout2d",
      [](const Tensor& x, double p, Truthy training, Truthy writes) {
        if (!training.is_true || p == 0) return x;
        const Tensor mask = channel_dropout_mask(x, p);
        if (!writes.is_true) return x * mask;
        mul_(x, mask);
        return x;
      },
      "input"_a, "p"_a = 0.5, "training"_a.none() = true, inplace,
      "A `dropout` of whole channels: each is zeroed with the probability `p`, and the rest are "
      "scaled by `1 / (1 - p)`.\n\n"
      "The input is `[batch, channels, ...]`, whatever its number of axes. Outside `training`, it "
      "is returned as it is.");
}

void define_losses(nb::module_& scope) {
  const auto reduction = "reduction"_a = "mean";
  const auto weight = "weight"_a = nb::none();
  scope.def("mse_loss", mse_loss, "input"_a, "target"_a, nb::kw_only(), reduction);
  scope.def("l1_loss", l1_loss, "input"_a, "target"_a, nb::kw_only(), reduction);
  scope.def(
      "huber_loss",
      [](const TensorLike& x, const Tensor& target, const std::string& how, double delta) {
        return huber_loss(x, target, how, delta);
      },
      "input"_a, "target"_a, reduction, "delta"_a = 1.0);
  scope.def(
      "smooth_l1_loss",
      [](const TensorLike& x, const Tensor& target, const std::string& how, double beta) {
        return smooth_l1_loss(x, target, how, beta);
      },
      "input"_a, "target"_a, nb::kw_only(), reduction, "beta"_a = 1.0);
  scope.def(
      "nll_loss",
      [](const Tensor& x, const Tensor& target, const OptionalTensor& factors, int64_t ignored,
         const std::string& how) {
        const auto loss = [&] { return nll_loss(x, target, or_undefined(factors), ignored, how); };
        // A target that is beyond the weight is an IndexError too, as `weight[target]` would be.
        return factors ? raising_index_error(loss) : loss();
      },
      "input"_a, "target"_a, weight, nb::kw_only(), "ignore_index"_a = -100, reduction);
  scope.def(
      "binary_cross_entropy",
      [](const Tensor& x, const Tensor& target, const OptionalTensor& factors,
         const std::string& how) {
        return binary_cross_entropy(x, target, or_undefined(factors), how);
      },
      "input"_a, "target"_a, weight, nb::kw_only(), reduction);
  scope.def(
      "binary_cross_entropy_with_logits",
      [](const TensorLike& x, const Tensor& target, const OptionalTensor& factors,
         const std::string& how, const OptionalTensor& pos_weight) {
        return binary_cross_entropy_with_logits(x, target, or_undefined(factors), how,
                                                or_undefined(pos_weight));
      },
      "input"_a, "target"_a, weight, nb::kw_only(), reduction, "pos_weight"_a = nb::none());
  scope.def(
      "kl_div",
      [](const Tensor& x, const Tensor& target, const std::string& how, Truthy log_target) {
        return kl_div(x, target, how, log_target.is_true);
      },
      "input"_a, "target"_a, nb::kw_only(), reduction, "log_target"_a.none() = false);
  scope.def(
      "ctc_loss",
      [](const Tensor& log_probs, const Tensor& targets, const TensorLike& input_lengths,
         const TensorLike& target_lengths, int64_t blank, const std::string& how,
         Truthy zero_infinity) {
        return ctc_loss(log_probs, targets, input_lengths, target_lengths,
                        {.blank = blank, .reduction = how, .zero_infinity = zero_infinity.is_true});
      },
      "log_probs"_a, "targets"_a, "input_lengths"_a, "target_lengths"_a, "blank"_a = 0, reduction,
      "zero_infinity"_a.none() = false);
}

}  // namespace

void define_functional(Scopes& scopes) {
  nb::module_& scope = scopes.functional;
  define_activations(scope);
  define_losses(scope);
  scope.def(
      "normalize",
      [](const Tensor& x, double p, const Axes& axes, double eps) {
        return normalize(x, p, axes.value_or(Ints{}), eps);
      },
      "input"_a, "p"_a = 2.0, "dim"_a.none() = 1, "eps"_a = 1e-12);
  scope.def(
      "cosine_similarity",
      [](const Tensor& a, const Tensor& b, const Axes& axes, double eps) {
        return cosine_similarity(a, b, axes.value_or(Ints{}), eps);
      },
      "x1"_a, "x2"_a, "dim"_a.none() = 1, "eps"_a = 1e-8);
  scope.def("one_hot", one_hot, "tensor"_a, "num_classes"_a = -1);
}

}  // namespace upslope::python
