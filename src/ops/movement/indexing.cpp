#include "ops/movement/indexing.h"

#include "core/error.h"
#include "ops/creation.h"
#include "ops/dispatch/call.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/selection.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Tensor scatter_elements(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values,
                        Combine combine) {
  if (values.rank() != 0 && values.rank() != indices.rank())
    fail("scatter: the values {} must have as many axes as the indices {}", values.shape(),
         indices.shape());
  const bool fits = values.rank() == 0 || values.shape() == indices.shape();
  return scatter_slices(x, element_indices(x, axis, indices),
                        fits ? check_representable("scatter", values, x.dtype())
                             : crop(values, Shape(values.rank(), 0), indices.shape()),
                        combine);
}

}  // namespace

Tensor scatter(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values) {
  return scatter_elements(x, axis, indices, values, Combine::replace);
}

Tensor scatter_add(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values) {
  return scatter_elements(x, axis, indices, values, Combine::add);
}

Tensor index_add(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& values) {
  return movedim(
      scatter_slices(movedim(x, axis, 0), {&indices, 1}, movedim(values, axis, 0), Combine::add), 0,
      axis);
}

Tensor repeat_interleave(const Tensor& x, Dim times, std::optional<int64_t> axis) {
  if (surely_less(times, 0)) fail("repeat_interleave: repeats cannot be {}", times);
  return clone(repeat_each(axis ? x : flatten(x), axis.value_or(0), times));
}

Tensor without_wrapping(const Tensor& indices, Dim size) {
  return where(lt(indices, 0), indices - size_tensor(size), indices);
}

Tensor one_hot(const Tensor& classes, Dim num_classes) {
  if (is_floating(classes.dtype())) fail("one_hot: needs integers, not {}", classes.dtype());
  const Dim count =
      num_classes == -1 ? Dim(static_cast<int64_t>(amax(classes).item())) + 1 : num_classes;
  Shape shape = classes.shape();
  shape.push_back(count);
  const Tensor indices = without_wrapping(cast(classes, DType::int64), count);
  return scatter(expand(to_device(zeros({}, DType::int64), device_of(classes)), shape), -1,
                 unsqueeze(indices, -1), 1);
}

Tensor embedding(const Tensor& indices, const Tensor& weight, std::optional<int64_t> padding_idx) {
  if (weight.rank() != 2) fail("embedding: the weight must be a matrix, not {}", weight.shape());
  if (padding_idx && (*padding_idx < -weight.size(0) || *padding_idx >= weight.size(0)))
    fail("embedding: the padding_idx {} is not one of the weight's {} rows", *padding_idx,
         weight.size(0));
  // index_select would count a negative index from the end.
  if (!is_traced(indices) && indices.numel() > 0 && amin(indices).item() < 0)
    fail("embedding: the index {} is negative", amin(indices).item());
  Tensor rows = index_select(weight, 0, indices);
  if (!padding_idx || !is_recorded({&rows, 1})) return rows;
  const Tensor is_padding =
      eq(indices, *padding_idx < 0 ? *padding_idx + weight.size(0) : *padding_idx);
  return where(unsqueeze(is_padding, -1), rows.detach(), rows);
}

}  // namespace upslope
