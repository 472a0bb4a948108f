#include "bindings/operator_traits.h"

#include <algorithm>
#include <initializer_list>
#include <unordered_map>

namespace upslope::python {
namespace {

template <typename Trait>
class TraitTable {
 public:
  TraitTable(std::initializer_list<std::pair<Trait, std::initializer_list<const char*>>> rows) {
    for (const auto& [trait, names] : rows) {
      for (const char* name : names) traits_.emplace(name, trait);
    }
  }

  Trait of(std::string_view op, Trait usual) const {
    const auto found = traits_.find(op);
    return found != traits_.end() ? found->second : usual;
  }

 private:
  std::unordered_map<std::string_view, Trait> traits_;
};

}  // namespace

bool OperatorTraits::has_strided_batch(Inputs inputs) {
  return std::ranges::any_of(inputs, [](const Tensor* x) {
    return x->rank() > 2 && !is_traced(*x) && !apparent_layout(*x).is_contiguous();
  });
}

OperatorTraits traits_of(std::string_view op, ResultOrder family_order) {
  static const TraitTable<ResultOrder> orders{
      {ResultOrder::row_major, {"cosine_similarity", "masked_fill", "one_hot"}},
      {ResultOrder::like_inputs, {"argsort", "clone", "dropout", "flip", "sort"}},
      {ResultOrder::like_inputs,
       {"as_tensor", "bfloat16", "bool", "byte", "cpu", "cuda", "double", "float", "half", "int",
        "long", "short", "to", "type", "type_as"}},
      {ResultOrder::like_inputs_with_dense_rows, {"scaled_dot_product_attention"}},
      {ResultOrder::like_first_input, {"glu"}},
      {ResultOrder::like_target, {"binary_cross_entropy", "kl_div"}},
      {ResultOrder::channels_last_like_first, {"batch_norm", "group_norm", "rms_norm"}},
      {ResultOrder::channels_last_like_all, {"cat"}}};
  static const TraitTable<LaterWrites> writes{
      {LaterWrites::allowed,
       {"cross_entropy", "einsum", "expm1", "in_projection", "reciprocal", "rsqrt", "tan"}},
      {LaterWrites::allowed,
       {"max_pool1d", "max_pool2d", "max_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
        "adaptive_max_pool3d"}},
      // PyTorch saves what these do, but released programs may rely on changing it.
      {LaterWrites::allowed,
       {"binary_cross_entropy_with_logits", "hardtanh", "huber_loss", "kl_div", "l1_loss",
        "logsigmoid", "mse_loss", "prelu", "relu6", "smooth_l1_loss"}},
      {LaterWrites::allowed,
       {"conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "nll_loss", "norm",
        "scaled_dot_product_attention"}},
      {LaterWrites::allowed_for_strided_batches, {"linear", "matmul"}},
      {LaterWrites::allowed_when_reflected, {"div"}}};
  static const TraitTable<Autocast> casts{
      {Autocast::lower,
       {"addbmm", "addmm", "addmv", "addr", "inner", "mv", "baddbmm", "bmm", "einsum", "linear",
        "matmul", "mm", "prelu", "scaled_dot_product_attention", "tensordot"}},
      {Autocast::lower,
       {"conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}},
      {Autocast::float32,
       {"binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "ctc_loss",
        "huber_loss", "kl_div", "l1_loss", "mse_loss", "nll_loss", "smooth_l1_loss"}},
      {Autocast::float32,
       {"cdist", "cholesky", "det", "eigh", "grid_sample", "inv", "prod", "qr", "quantile", "solve",
        "solve_triangular", "svd"}},
      {Autocast::float32_on_gpus, {"cosh",        "cosine_similarity",
                                   "cumprod",     "cumsum",
                                   "exp",         "expm1",
                                   "group_norm",  "layer_norm",
                                   "log",         "log10",
                                   "log1p",       "log2",
                                   "log_softmax", "logsumexp",
                                   "norm",        "normalize",
                                   "pow",         "reciprocal",
                                   "rsqrt",       "sinh",
                                   "softmax",     "softplus",
                                   "sum",         "tan"}}};
  return {.order = orders.of(op, family_order),
          .later_writes = writes.of(op, LaterWrites::refused),
          .autocast = casts.of(op, Autocast::none),
          .follows_default_float = family_order == ResultOrder::like_inputs};
}

}  // namespace upslope::python
