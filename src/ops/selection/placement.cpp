#include "ops/selection/placement.h"

#include <cmath>

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "ops/creation.h"
#include "ops/elementwise/formulas.h"
#include "ops/movement/indexing.h"
#include "ops/movement/subscript.h"
#include "ops/reduce/sequences.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// A tensor and a mask, broadcast together and seen as rows that the mask takes or leaves whole. A
// mask of tokens that is expanded over their features then costs one index for each token.
struct MaskedRows {
  Shape shape;
  Tensor rows;
  Tensor chosen;  // the positions of the rows that it takes
};

MaskedRows masked_rows(std::string_view op, const Tensor& x, Tensor mask) {
  if (!is_mask(mask)) fail("{}: the mask must be bool, not {}", op, mask.dtype());
  const Shape shape = broadcast_shapes(op, x.shape(), mask.shape());
  const bool has_strides = tracer() == nullptr && jit_tracer() == nullptr;
  const auto is_constant_along_last = [&] {
    return mask.dim(-1) == 1 || (has_strides && mask.size(-1) > 0 && mask.strides().back() == 0);
  };
  const Dim* inner = shape.end();
  for (; mask.rank() > 0 && is_constant_along_last(); --inner) mask = select(mask, -1, 0);
  const Shape outer(shape.begin(), inner);
  return {shape, reshape(expand(x, shape), {product(outer), product({inner, shape.end()})}),
          nonzero_positions(expand(mask, outer))};
}

Combine combine_named(const std::string& reduction) {
  if (reduction == "sum" || reduction == "mean") return Combine::add;
  if (reduction == "prod") return Combine::multiply;
  if (reduction == "amax") return Combine::max;
  if (reduction == "amin") return Combine::min;
  fail("scatter_reduce: reduce is 'sum', 'prod', 'mean', 'amax' or 'amin', not '{}'", reduction);
}

// What leaves the reduction of `values` as it is. For an extreme, any one of them does, but it
// would take a share of the gradient.
Tensor neutral_for(Combine combine, const Tensor& values) {
  if (combine == Combine::add || combine == Combine::multiply) return combine == Combine::multiply;
  if (!is_floating(values.dtype())) return values;
  return combine == Combine::min ? INFINITY : -INFINITY;
}

}  // namespace

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  const MaskedRows masked = masked_rows("masked_select", x, mask);
  return flatten(index_select(masked.rows, 0, masked.chosen));
}

Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source) {
  const auto [shape, rows, chosen] = masked_rows("masked_scatter", x, mask);
  const Shape taken{chosen.dim(0), rows.dim(1)};
  Tensor values = flatten(source);
  if (surely_less(values.dim(0), product(taken))) {
    fail("masked_scatter: the mask selects {} elements, but the source has only {}", product(taken),
         values.dim(0));
  }
  if (values.dim(0) != product(taken)) values = narrow(values, 0, 0, product(taken));
  return reshape(scatter_slices(rows, {&chosen, 1}, reshape(values, taken), Combine::replace),
                 shape);
}

Scatter index_scatter(const Tensor& x, const std::vector<Tensor>& indices, const Tensor& values,
                      bool accumulates) {
  if (indices.empty()) fail("index_put: needs at least one tensor of indices");
  const std::vector<Subscript> subscripts(indices.begin(), indices.end());
  Scatter scatter = Selection(x, subscripts).assignment(values);
  if (accumulates) scatter.combine = Combine::add;
  return scatter;
}

Tensor index_put(const Tensor& x, const std::vector<Tensor>& indices, const Tensor& values,
                 bool accumulates) {
  return reshape(index_scatter(x, indices, values, accumulates).result(), x.shape());
}

Tensor scatter_reduce(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values,
                      const std::string& reduction, bool includes_self) {
  const Combine combine = combine_named(reduction);
  const Scatter scatter = element_scatter(widen_half(x), axis, indices, values, combine);
  const auto scattered = [&](const Tensor& base, const Tensor& terms, Combine how) {
    return scatter_slices(base, std::span(scatter.inputs).subspan(2), terms, how);
  };
  const Tensor& terms = scatter.inputs[1];
  Tensor result = scatter.inputs[0];
  if (!includes_self) result = scattered(result, neutral_for(combine, terms), Combine::replace);
  result = scattered(result, terms, combine);
  if (reduction == "mean") {
    const Tensor own = repeated(includes_self, result.shape(), DType::int64);
    const Tensor counts = to_device(maximum(scattered(own, 1, Combine::add), 1), x.device());
    result = is_floating(x.dtype()) ? result / counts : floor_divide(result, counts);
  }
  return reshape(cast(result, x.dtype()), x.shape());
}

Tensor take_along_dim(const Tensor& x, const Tensor& indices, std::optional<int64_t> axis) {
  if (!axis) return index_select(flatten(x), 0, flatten(indices));
  if (indices.rank() != x.rank()) {
    fail("take_along_dim: the indices {} must have as many axes as the input {}", indices.shape(),
         x.shape());
  }
  const int64_t along = wrap_axis("take_along_dim", *axis, x.rank());
  Shape shape = x.shape();
  shape[along] = 1;
  const Shape picked = broadcast_shapes("take_along_dim", shape, indices.shape());
  shape = picked;
  shape[along] = x.dim(along);
  return gather(expand(x, shape), along, expand(indices, picked));
}

}  // namespace upslope
