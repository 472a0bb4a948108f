// The layers of torch.nn.functional that slide no window.
#include <cmath>
#include <limits>

#include "bindings/operators.h"
#include "core/dtype.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/attention.h"
#include "ops/gemm/matmul.h"
#include "ops/random.h"
#include "ops/reduce/normalization.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor given(const OptionalTensor& tensor) { return tensor.value_or(Tensor()); }

Tensor batch_norm_layer(const Tensor& x, const OptionalTensor& mean, const OptionalTensor& variance,
                        const OptionalTensor& weight, const OptionalTensor& bias, bool is_training,
                        double momentum, double eps) {
  if (!is_training) {
    if (!mean || !variance)
      fail("batch_norm: outside training it needs the running mean and variance");
    const auto filled = [&](double value) {
      return to_device(full(mean->shape(), value, mean->dtype()), mean->device());
    };
    // Backward reads the mean, which a pass in training mode may update before then.
    const Tensor centre = is_grad_enabled() ? clone(*mean) : *mean;
    return batch_norm(cast(x, floating_type(x.dtype())), weight ? *weight : filled(1),
                      bias ? *bias : filled(0), centre, *variance, eps);
  }
  static const auto blend =
      make_program<3>("blend", [](const Expr& old, const Expr& fresh, const Expr& share) {
        return old + (fresh - old) * share;
      });
  const BatchStatistics batch = batch_norm_in_training(x, given(weight), given(bias), eps);
  const GradMode unrecorded(false);
  for (const auto& [running, fresh] :
       {std::pair(mean, batch.mean), std::pair(variance, batch.unbiased_variance)}) {
    if (running && product(x.shape()) != 0)
      copy_(*running, elementwise(blend, {*running, fresh, momentum}, running->dtype()));
  }
  return batch.output;
}

Tensor rms_norm(const Tensor& x, const Shape& shape, const OptionalTensor& weight,
                std::optional<double> eps) {
  const Shape whole = x.shape();
  const int64_t first = x.rank() - std::ssize(shape);
  if (shape.empty() || first < 0 || !may_be_equal({whole.begin() + first, whole.end()}, shape))
    fail("rms_norm: the input {} does not end in the axes {}", whole, shape);
  const Tensor scaled =
      rms_normalize(x, axis_range(first, x.rank()),
                    eps.value_or(x.dtype() == DType::float64 ? 0x1p-52 : 0x1p-23));
  return cast(weight ? scaled * *weight : scaled, floating_type(x.dtype()));
}

Tensor embedding(const Tensor& ids, const Tensor& table, std::optional<int64_t> padding) {
  if (table.rank() != 2) fail("embedding: the weight must be a matrix, not {}", table.shape());
  if (padding && (*padding < -table.size(0) || *padding >= table.size(0)))
    fail("embedding: the padding_idx {} is not one of the weight's {} rows", *padding,
         table.size(0));
  // An index would count from the end.
  if (!is_traced(ids) && ids.numel() > 0 && amin(ids).item() < 0)
    fail("embedding: the index {} is negative", amin(ids).item());
  Tensor rows = index_select(table, 0, ids);
  if (!padding || !rows.requires_grad()) return rows;
  const Tensor is_padding = eq(ids, *padding < 0 ? *padding + table.size(0) : *padding);
  return where(unsqueeze(is_padding, -1), rows.detach(), rows);
}

// Which queries the mask leaves no key to see, as [..., queries or 1, 1].
Tensor fully_masked_rows(const Tensor& mask, const Tensor& queries, const Tensor& keys,
                         bool is_causal) {
  const Tensor hidden = mask.dtype() == DType::boolean ? Tensor(false) : Tensor(-kInfinity);
  Tensor rows = mask.detach();
  if (is_causal) {
    const Tensor is_past = le(arange(keys.dim(-2)), unsqueeze(arange(queries.dim(-2)), 1));
    rows = where(to_device(is_past, mask.device()), rows, hidden);
  }
  const DType compute = compute_type(floating_type(queries.dtype()));
  return le(
      reduce(Reduction::max, rows, reduction_axes("attention", {-1}, rows.rank()), true, compute),
      hidden);
}

Tensor masked_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                        const Tensor& mask, double dropped, AttentionOptions options) {
  static const auto keep_where = make_program<2>("mask", [](const Expr& score, const Expr& keeps) {
    return scalar::where(keeps, score, -kInfinity);
  });
  if (mask.defined())
    add_score_step(options, mask.dtype() == DType::boolean ? keep_where : program_of(ScalarOp::add),
                   mask);
  const Tensor turned = transpose(keys, -2, -1);
  if (dropped == 0) return attention(queries, turned, values, options);
  const Tensor weights = attention_weights(attention_scores(queries, turned, options), options);
  return cast(matmul(dropout(weights, dropped), values), queries.dtype());
}

Tensor dot_product_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                             const OptionalTensor& mask, double dropped, bool is_causal,
                             std::optional<double> scale) {
  if (mask && is_integer(mask->dtype()))
    fail("attention: the mask is {}; give a bool one, or a floating one to add", mask->dtype());
  // An export cannot look at the mask, so there the kernel clears each row that comes out as NaN.
  AttentionOptions options{
      .scale = scale ? *scale : 1 / std::sqrt(static_cast<double>(queries.size(-1))),
      .zeroes_nan = mask && tracer() != nullptr};
  if (is_causal) options.causal_offset = 0;
  if (mask && !options.zeroes_nan) {
    // Such a row's softmax would be NaN, and its gradient too. It is unmasked, and its result
    // cleared.
    if (const Tensor is_blind = fully_masked_rows(*mask, queries, keys, is_causal);
        any(is_blind).item() != 0) {
      const Tensor opened = where(is_blind, mask->dtype() == DType::boolean, *mask);
      return where(is_blind, 0, masked_attention(queries, keys, values, opened, dropped, options));
    }
  }
  return masked_attention(queries, keys, values, given(mask), dropped, options);
}

void define_normalizations(nb::module_& scope) {
  const auto weight = "weight"_a = nb::none();
  const auto bias = "bias"_a = nb::none();
  scope.def(
      "layer_norm",
      [](const Tensor& x, const Shape& shape, const OptionalTensor& scale,
         const OptionalTensor& shift,
         double eps) { return layer_norm(x, shape, given(scale), given(shift), eps); },
      "input"_a, "normalized_shape"_a, weight, bias, "eps"_a = 1e-5);
  scope.def(
      "group_norm",
      [](const Tensor& x, int64_t groups, const OptionalTensor& scale, const OptionalTensor& shift,
         double eps) { return group_norm(x, groups, given(scale), given(shift), eps); },
      "input"_a, "num_groups"_a, weight, bias, "eps"_a = 1e-5);
  scope.def("rms_norm", rms_norm, "input"_a, "normalized_shape"_a, weight, "eps"_a = nb::none());
  scope.def("batch_norm", batch_norm_layer, "input"_a, "running_mean"_a.none(),
            "running_var"_a.none(), weight, bias, "training"_a = false, "momentum"_a = 0.1,
            "eps"_a = 1e-5);
}

}  // namespace

void define_layers(Scopes& scopes) {
  nb::module_& scope = scopes.functions;
  define_normalizations(scope);
  scope.def(
      "linear",
      [](const Tensor& x, const Tensor& weight, const OptionalTensor& bias) {
        return linear(x, weight, given(bias));
      },
      "input"_a, "weight"_a, "bias"_a = nb::none());
  scope.def("embedding", embedding, "input"_a, "weight"_a, "padding_idx"_a = nb::none());
  scope.def(
      "dropout",
      [](const Tensor& x, double share, bool is_training, bool in_place) {
        Tensor result = dropout(x, is_training ? share : 0);
        if (!in_place || result.shared_impl() == x.shared_impl()) return result;
        copy_(x, result);
        return x;
      },
      "input"_a, "p"_a = 0.5, "training"_a = true, "inplace"_a = false);
  scope.def("scaled_dot_product_attention", dot_product_attention, "query"_a, "key"_a, "value"_a,
            "attn_mask"_a = nb::none(), "dropout_p"_a = 0.0, "is_causal"_a = false,
            "scale"_a = nb::none());
  scope.def(
      "cross_entropy",
      [](const Tensor& x, const Tensor& target, const OptionalTensor& weight, int64_t ignored,
         const std::string& reduction, double smoothing) {
        return cross_entropy(x, target, {given(weight), ignored, reduction, smoothing});
      },
      "input"_a, "target"_a, "weight"_a = nb::none(), nb::kw_only(), "ignore_index"_a = -100,
      "reduction"_a = "mean", "label_smoothing"_a = 0.0);
}

}  // namespace upslope::python
