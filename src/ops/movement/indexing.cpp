#include "ops/movement/indexing.h"

#include <cmath>

#include "core/error.h"
#include "ops/checks.h"
#include "ops/creation.h"
#include "ops/dispatch/call.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/selection.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {

namespace {

// A scatter into a 0-d tensor works on a view of it as a vector.
Tensor in_shape_of(const Tensor& x, const Tensor& result) {
  return x.rank() == 0 ? reshape(result, {}) : result;
}

Tensor scatter_along(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values,
                     Combine combine) {
  const Tensor result = slice_scatter(x, axis, indices, values, combine).result();
  return in_shape_of(x, axis == 0 ? result : movedim(result, 0, axis));
}

}  // namespace

Scatter element_scatter(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values,
                        Combine combine) {
  if (x.rank() + indices.rank() < 2)
    return element_scatter(flatten(x), axis, flatten(indices), values, combine);
  if (values.rank() != 0 && values.rank() != indices.rank())
    fail("scatter: the values {} must have as many axes as the indices {}", values.shape(),
         indices.shape());
  const bool fits = values.rank() == 0 || values.shape() == indices.shape();
  return {x, element_indices(x, axis, indices),
          fits ? check_representable("scatter", values, x.dtype())
               : crop(values, Shape(values.rank(), 0), indices.shape()),
          combine};
}

Scatter slice_scatter(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values,
                      Combine combine) {
  if (x.rank() == 0) return slice_scatter(flatten(x), axis, indices, values, combine);
  const auto in_front = [&](const Tensor& tensor) {
    return axis == 0 || tensor.rank() == 0 ? tensor : movedim(tensor, axis, 0);
  };
  const Tensor list = indices.rank() == 0 ? flatten(indices) : indices;
  return {
      in_front(x), {&list, 1}, in_front(check_representable("index", values, x.dtype())), combine};
}

Tensor scatter(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values) {
  return in_shape_of(x, element_scatter(x, axis, indices, values, Combine::replace).result());
}

Tensor scatter_add(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values) {
  return in_shape_of(x, element_scatter(x, axis, indices, values, Combine::add).result());
}

Tensor index_add(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values) {
  return scatter_along(x, axis, indices, values, Combine::add);
}

Tensor index_copy(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values) {
  return scatter_along(x, axis, indices, values, Combine::replace);
}

Tensor repeat_interleave(const Tensor& x, Dim times, std::optional<int64_t> axis) {
  if (surely_less(times, 0)) fail("repeat_interleave: repeats cannot be {}", times);
  const Tensor list = axis ? x : flatten(x);
  const int64_t along = wrap_axis("repeat_interleave", axis.value_or(0), list.rank());
  Shape shape = list.shape();
  shape.insert(along + 1, times);
  return flatten(clone(expand(unsqueeze(list, along + 1), shape)), along, along + 1);
}

Tensor without_wrapping(const Tensor& indices, Dim size) {
  static const auto program = make_program<2>("without_wrapping", [](const Expr& i, const Expr& n) {
    return scalar::where(scalar::lt(i, 0), i - n, i);
  });
  return elementwise(program,
                     {indices, size.is_number() ? Tensor(size.number()) : size_tensor(size)},
                     DType::int64);
}

Tensor one_hot(const Tensor& classes, Dim num_classes) {
  if (is_floating(classes.dtype())) fail("one_hot: needs integers, not {}", classes.dtype());
  const Dim count =
      num_classes == -1 ? Dim(static_cast<int64_t>(amax(classes).item())) + 1 : num_classes;
  Shape shape = classes.shape();
  shape.push_back(count);
  const Tensors places{arange(product(classes.shape())), without_wrapping(flatten(classes), count)};
  const Tensor rows = repeated(0, {places[0].dim(0), count}, DType::int64);
  return reshape(scatter_slices(rows, places, 1, Combine::replace), shape);
}

Tensor embedding(const Tensor& indices, const Tensor& weight, std::optional<int64_t> padding_idx) {
  if (weight.rank() != 2) fail("embedding: the weight must be a matrix, not {}", weight.shape());
  if (padding_idx && (*padding_idx < -weight.size(0) || *padding_idx >= weight.size(0)))
    fail("embedding: the padding_idx {} is not one of the weight's {} rows", *padding_idx,
         weight.size(0));
  // index_select would count a negative index from the end.
  check_range(indices, 0, INFINITY,
              []() -> std::string { return "embedding: the index {} is negative"; });
  Tensor rows = index_select(weight, 0, indices);
  if (!padding_idx || !is_recorded({&rows, 1})) return rows;
  const Tensor is_padding =
      eq(indices, *padding_idx < 0 ? *padding_idx + weight.size(0) : *padding_idx);
  return where(unsqueeze(is_padding, -1), rows.detach(), rows);
}

}  // namespace upslope
