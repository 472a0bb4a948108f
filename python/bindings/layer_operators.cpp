// The layers of nn.functional other than activations, losses, convolutions and pools.
#include "autograd/writes.h"
#include "bindings/operators.h"
#include "bindings/truthy.h"
#include "ops/conv/layers.h"
#include "ops/conv/sampling.h"
#include "ops/gemm/dot_product_attention.h"
#include "ops/layers/embeddings.h"
#include "ops/random.h"
#include "ops/reduce/normalization.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

// `own_statistics` names the flag that makes it use those of its input.
void define_tracking_norm(nb::module_& scope, const char* name, decltype(&batch_norm) normalize,
                          const auto& mean_argument, const auto& variance_argument,
                          const auto& own_statistics) {
  scope.def(
      name,
      [=](const Tensor& x, const OptionalTensor& mean, const OptionalTensor& variance,
          const OptionalTensor& scale, const OptionalTensor& shift, bool training, double momentum,
          double eps) {
        return normalize(x, or_undefined(mean), or_undefined(variance),
                         {.weight = or_undefined(scale),
                          .bias = or_undefined(shift),
                          .training = training,
                          .momentum = momentum,
                          .eps = eps});
      },
      "input"_a, mean_argument, variance_argument, "weight"_a = nb::none(), "bias"_a = nb::none(),
      own_statistics, "momentum"_a = 0.1, "eps"_a = 1e-5);
}

void define_normalizations(Scopes& scopes) {
  nb::module_& scope = scopes.layers;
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
  define_tracking_norm(scope, "batch_norm", batch_norm, "running_mean"_a.none(),
                       "running_var"_a.none(), "training"_a = false);
  define_tracking_norm(scopes.functional, "instance_norm", instance_norm,
                       "running_mean"_a = nb::none(), "running_var"_a = nb::none(),
                       "use_input_stats"_a = true);
}

// Acts on the options that concern the table rather than the result.
void prepare_table(const char* op, const Tensor& indices, const Tensor& weight,
                   std::optional<double> max_norm, double norm_type, bool sparse) {
  if (sparse) fail("{}: there are no sparse gradients; pass sparse=False", op);
  if (!max_norm) return;
  autograd::update_by_scatter(op, limit_row_norms(indices, weight, *max_norm, norm_type),
                              [](FunctionRef<void()> write) { write(); });
}

void define_embeddings(Scopes& scopes) {
  constexpr const char* kNote =
      "With `max_norm`, each row that is used is first scaled down, in `weight` itself, to a "
      "`norm_type`-norm of at most that. With `scale_grad_by_freq`, a row's gradient is divided by "
      "how often it is used. `sparse` must be False.";
  scopes.layers.def(
      "embedding",
      [](const Tensor& indices, const Tensor& weight, std::optional<int64_t> padding_idx,
         std::optional<double> max_norm, double norm_type, bool scales_gradient, bool sparse) {
        prepare_table("embedding", indices, weight, max_norm, norm_type, sparse);
        return look_up_rows(indices, weight, padding_idx, scales_gradient);
      },
      "input"_a, "weight"_a, "padding_idx"_a = nb::none(), "max_norm"_a = nb::none(),
      "norm_type"_a = 2.0, "scale_grad_by_freq"_a = false, "sparse"_a = false, kNote);
  scopes.functional.def(
      "embedding_bag",
      [](const Tensor& indices, const Tensor& weight, const OptionalTensor& offsets,
         std::optional<double> max_norm, double norm_type, bool scales_gradient,
         const std::string& mode, bool sparse, const OptionalTensor& factors, bool has_last_offset,
         std::optional<int64_t> padding_idx) {
        prepare_table("embedding_bag", indices, weight, max_norm, norm_type, sparse);
        return embedding_bag(indices, weight,
                             {.offsets = or_undefined(offsets),
                              .mode = mode,
                              .per_sample_weights = or_undefined(factors),
                              .include_last_offset = has_last_offset,
                              .padding_idx = padding_idx,
                              .scale_grad_by_freq = scales_gradient});
      },
      "input"_a, "weight"_a, "offsets"_a = nb::none(), "max_norm"_a = nb::none(),
      "norm_type"_a = 2.0, "scale_grad_by_freq"_a = false, "mode"_a = "mean", "sparse"_a = false,
      "per_sample_weights"_a = nb::none(), "include_last_offset"_a = false,
      "padding_idx"_a = nb::none(), kNote);
}

void define_image_layers(nb::module_& scope) {
  scope.def(
      "unfold",
      [](const Tensor& x, const Ints& size, const Ints& dilation, const Ints& padding,
         const Ints& stride) { return unfold_patches(x, size, {dilation, padding, stride}); },
      "input"_a, "kernel_size"_a, "dilation"_a = 1, "padding"_a = 0, "stride"_a = 1,
      "@copydoc unfold_patches");
  scope.def(
      "fold",
      [](const Tensor& x, const Shape& output_size, const Ints& size, const Ints& dilation,
         const Ints& padding, const Ints& stride) {
        return fold_patches(x, output_size, size, {dilation, padding, stride});
      },
      "input"_a, "output_size"_a, "kernel_size"_a, "dilation"_a = 1, "padding"_a = 0,
      "stride"_a = 1, "@copydoc fold_patches");
  scope.def(
      "grid_sample",
      [](const Tensor& x, const Tensor& grid, const std::string& mode, const std::string& padding,
         std::optional<bool> align_corners) {
        return grid_sample(x, grid, mode, padding, align_corners.value_or(false));
      },
      "input"_a, "grid"_a, "mode"_a = "bilinear", "padding_mode"_a = "zeros",
      "align_corners"_a = nb::none());
  scope.def(
      "affine_grid",
      [](const Tensor& theta, const Shape& size, std::optional<bool> align_corners) {
        return affine_grid(theta, size, align_corners.value_or(false));
      },
      "theta"_a, "size"_a, "align_corners"_a = nb::none());
}

}  // namespace

void define_layers(Scopes& scopes) {
  nb::module_& scope = scopes.layers;
  define_normalizations(scopes);
  define_embeddings(scopes);
  define_image_layers(scopes.functional);
  scope.def(
      "linear",
      [](const Tensor& x, const Tensor& weight, const OptionalTensor& bias) {
        return linear(x, weight, or_undefined(bias));
      },
      "input"_a, "weight"_a, "bias"_a = nb::none());
  scope.def(
      "dropout",
      [](const Tensor& x, double p, bool training, Truthy inplace) {
        Tensor result = dropout(x, training ? p : 0);
        if (!inplace.is_true || result.shared_impl() == x.shared_impl()) return result;
        copy_(x, result);
        return x;
      },
      "input"_a, "p"_a = 0.5, "training"_a = true, "inplace"_a.none() = false,
      "Zeroes each element with the probability `p`, and scales the rest by `1 / (1 - p)`.\n\n"
      "Outside `training`, the input is returned as it is. With `inplace`, the result is written "
      "into the input.");
  scope.def(
      "scaled_dot_product_attention",
      [](const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask,
         double dropout_p, bool is_causal, std::optional<double> scale, bool enable_gqa) {
        const auto for_each_head = [&](const Tensor& x) {
          return enable_gqa ? repeat_heads(x, query) : x;
        };
        return scaled_dot_product_attention(query, for_each_head(key), for_each_head(value),
                                            {.attn_mask = or_undefined(mask),
                                             .dropout_p = dropout_p,
                                             .is_causal = is_causal,
                                             .scale = scale});
      },
      "query"_a, "key"_a, "value"_a, "attn_mask"_a = nb::none(), "dropout_p"_a = 0.0,
      "is_causal"_a = false, "scale"_a = nb::none(), "enable_gqa"_a = false,
      "With `enable_gqa`, keys and values may have fewer heads, on axis -3, than the queries. Each "
      "then serves a run of consecutive query heads.");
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
