// The layers of nn.functional that slide no window.
#include "bindings/operators.h"
#include "ops/random.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

void define_normalizations(nb::module_& scope) {
  const auto weight = "weight"_a = nb::none();
  const auto bias = "bias"_a = nb::none();
  scope.def(
      "layer_norm",
      [](const Tensor& x, const Shape& shape, const OptionalTensor& scale,
         const OptionalTensor& shift, double eps) {
        return layer_norm(x, shape, or_undefined(scale), or_undefined(shift), eps);
      },
      "input"_a, "normalized_shape"_a, weight, bias, "eps"_a = 1e-5);
  scope.def(
      "group_norm",
      [](const Tensor& x, int64_t groups, const OptionalTensor& scale, const OptionalTensor& shift,
         double eps) {
        return group_norm(x, groups, or_undefined(scale), or_undefined(shift), eps);
      },
      "input"_a, "num_groups"_a, weight, bias, "eps"_a = 1e-5);
  scope.def(
      "rms_norm",
      [](const Tensor& x, const Shape& shape, const OptionalTensor& scale,
         std::optional<double> eps) { return rms_norm(x, shape, or_undefined(scale), eps); },
      "input"_a, "normalized_shape"_a, weight, "eps"_a = nb::none());
  scope.def(
      "batch_norm",
      [](const Tensor& x, const OptionalTensor& mean, const OptionalTensor& variance,
         const OptionalTensor& scale, const OptionalTensor& shift, bool training, double momentum,
         double eps) {
        return batch_norm(x, or_undefined(mean), or_undefined(variance),
                          {.weight = or_undefined(scale),
                           .bias = or_undefined(shift),
                           .training = training,
                           .momentum = momentum,
                           .eps = eps});
      },
      "input"_a, "running_mean"_a.none(), "running_var"_a.none(), weight, bias,
      "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5);
}

}  // namespace

void define_layers(Scopes& scopes) {
  nb::module_& scope = scopes.layers;
  define_normalizations(scope);
  scope.def(
      "linear",
      [](const Tensor& x, const Tensor& weight, const OptionalTensor& bias) {
        return linear(x, weight, or_undefined(bias));
      },
      "input"_a, "weight"_a, "bias"_a = nb::none());
  scope.def("embedding", embedding, "input"_a, "weight"_a, "padding_idx"_a = nb::none());
  scope.def(
      "dropout",
      [](const Tensor& x, double p, bool training, bool inplace) {
        Tensor result = dropout(x, training ? p : 0);
        if (!inplace || result.shared_impl() == x.shared_impl()) return result;
        copy_(x, result);
        return x;
      },
      "input"_a, "p"_a = 0.5, "training"_a = true, "inplace"_a = false,
      "Zeroes each element with the probability `p`, and scales the rest by `1 / (1 - p)`.\n\n"
      "Outside `training`, the input is returned as it is. With `inplace`, the result is written "
      "into the input.");
  scope.def(
      "scaled_dot_product_attention",
      [](const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask,
         double dropout_p, bool is_causal, std::optional<double> scale) {
        return scaled_dot_product_attention(query, key, value,
                                            {.attn_mask = or_undefined(mask),
                                             .dropout_p = dropout_p,
                                             .is_causal = is_causal,
                                             .scale = scale});
      },
      "query"_a, "key"_a, "value"_a, "attn_mask"_a = nb::none(), "dropout_p"_a = 0.0,
      "is_causal"_a = false, "scale"_a = nb::none());
  scope.def(
      "cross_entropy",
      [](const Tensor& x, const Tensor& target, const OptionalTensor& weight, int64_t ignored,
         const std::string& reduction, double smoothing) {
        return cross_entropy(x, target,
                             {.weight = or_undefined(weight),
                              .ignore_index = ignored,
                              .reduction = reduction,
                              .label_smoothing = smoothing});
      },
      "input"_a, "target"_a, "weight"_a = nb::none(), nb::kw_only(), "ignore_index"_a = -100,
      "reduction"_a = "mean", "label_smoothing"_a = 0.0);
}

}  // namespace upslope::python
