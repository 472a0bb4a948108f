#include "ops/layers/embeddings.h"

#include <cmath>

#include "core/dtype.h"
#include "core/error.h"
#include "ops/checks.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/formulas.h"
#include "ops/reduce/sequences.h"
#include "ops/reduce/vector_norms.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// How often each number below `size` occurs.
Tensor occurrences(const Tensor& numbers, Dim size) {
  return scatter_slices(repeated(0, {size}, DType::int64), {&numbers, 1}, 1, Combine::add);
}

// The bag of each of the flattened indices. Those that belong to none go to bag `count`.
struct Bags {
  Tensor owners;
  Dim count;
};

Bags find_bags(const Tensor& indices, const Tensor& given, bool has_last_offset) {
  if (indices.rank() != (given.defined() ? 1 : 2)) {
    fail("embedding_bag: takes a vector with offsets, or a matrix without; the input is {}",
         indices.shape());
  }
  if (!given.defined())
    return {repeat_each(arange(indices.dim(0)), 0, indices.dim(1)), indices.dim(0)};
  if (given.rank() != 1 || !is_integer(given.dtype()) ||
      (has_last_offset && surely_less(given.dim(0), 1))) {
    fail("embedding_bag: the offsets must be a vector of integers, not {} {}", given.dtype(),
         given.shape());
  }
  const Tensor offsets = cast(given, DType::int64);
  const Dim total = indices.dim(0);
  check_range(slice(offsets, 0, 0, 1), 0, 0,
              []() -> std::string { return "embedding_bag: the first offset must be 0, not {}"; });
  const Tensor ends = slice(pad_axis(offsets, 0, 0, 1, size_tensor(total)), 0, 1, {});
  check_range(ends - offsets, 0, INFINITY, []() -> std::string {
    return "embedding_bag: a bag has the length {}; the offsets must rise, and lie in the input";
  });
  return {narrow(cumsum(occurrences(offsets, total + 1), 0, {}), 0, 0, total) - 1,
          offsets.dim(0) - (has_last_offset ? 1 : 0)};
}

// A scatter of maxima has no gradient, so it only finds the first row that holds each.
Tensor bag_maxima(const Tensor& rows, const Tensor& owners, const Shape& shape) {
  const Tensor values = rows.detach();
  const Tensor maxima =
      scatter_slices(repeated(-INFINITY, shape, rows.dtype()), {&owners, 1}, values, Combine::max);
  const Tensor wins = logical_or(eq(values, index_select(maxima, 0, owners)), isnan(values));
  const Tensor none = size_tensor(rows.dim(0));  // an added row of zeros
  const Tensor places = to_device(positions_along(rows.dim(0), 0, 2), device_of(rows));
  return gather(pad_axis(rows, 0, 0, 1), 0,
                scatter_slices(repeated(none, shape, DType::int64), {&owners, 1},
                               where(wins, places, none), Combine::min));
}

}  // namespace

Scatter limit_row_norms(const Tensor& indices, const Tensor& weight, double max_norm,
                        double norm_type) {
  const Tensor table = weight.detach();
  const Tensor rows = widen_half(embedding(indices, table));
  const Tensor norms = norm(rows, norm_type, {-1}, true);
  constexpr double kMargin = 1e-7;  // so that a later call leaves the row alone
  return {table,
          {&indices, 1},
          rows * where(gt(norms, max_norm), max_norm / (norms + kMargin), 1),
          Combine::replace};
}

Tensor look_up_rows(const Tensor& indices, const Tensor& weight, std::optional<int64_t> padding_idx,
                    bool scale_grad_by_freq) {
  // `fixed` is the value without its history. Their difference is 0 unless they are not finite.
  static const auto divide_gradient =
      make_program<3>("embedding", [](const Expr& value, const Expr& fixed, const Expr& uses) {
        return fixed + scalar::where(scalar::eq(value - fixed, 0), (value - fixed) / uses, 0);
      });
  Tensor rows = embedding(indices, weight, padding_idx);
  if (!scale_grad_by_freq || !is_recorded({&rows, 1})) return rows;
  const Tensor uses = index_select(occurrences(indices, weight.dim(0)), 0, indices);
  return elementwise(divide_gradient, {rows, rows.detach(), unsqueeze(uses, -1)}, rows.dtype());
}

Tensor embedding_bag(const Tensor& indices, const Tensor& weight,
                     const EmbeddingBagOptions& options) {
  const auto& [offsets, mode, factors, has_last_offset, padding_idx, scales_gradient] = options;
  if (mode != "sum" && mode != "mean" && mode != "max")
    fail("embedding_bag: the mode '{}' is not 'sum', 'mean' or 'max'", mode);
  if (!is_floating(weight.dtype()))
    fail("embedding_bag: the weight must be floating, not {}", weight.dtype());
  if (factors.defined() && (mode != "sum" || !may_be_equal(factors.shape(), indices.shape()))) {
    fail("embedding_bag: per_sample_weights need the mode 'sum' and the shape {}, not '{}' and {}",
         indices.shape(), mode, factors.shape());
  }
  const Bags bags = find_bags(indices, offsets, has_last_offset);
  const Tensor list = to_device(flatten(indices), device_of(weight));
  Tensor rows = widen_half(look_up_rows(list, weight, padding_idx, scales_gradient));
  if (factors.defined()) rows = rows * unsqueeze(flatten(factors), 1);
  Tensor owners = to_device(bags.owners, device_of(weight));
  if (padding_idx) {
    const int64_t padding = *padding_idx < 0 ? *padding_idx + weight.size(0) : *padding_idx;
    owners = where(eq(list, padding), size_tensor(bags.count), owners);
  }
  const Shape shape{bags.count + 1, weight.dim(1)};
  Tensor pooled = mode == "max" ? bag_maxima(rows, owners, shape)
                                : scatter_slices(repeated(0, shape, rows.dtype()), {&owners, 1},
                                                 rows, Combine::add);
  if (mode == "mean") pooled = pooled / unsqueeze(maximum(occurrences(owners, shape[0]), 1), 1);
  return cast(narrow(pooled, 0, 0, bags.count), weight.dtype());
}

}  // namespace upslope
