#include "ops/movement/rearrange.h"

#include <algorithm>

#include "core/error.h"
#include "kernels/cpu/movement/padding.h"
#include "ops/dispatch/devices.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Gives each axis a new one of size 1 in front, expands that to the count, and joins the two again.
Tensor tiled(const Tensor& x, const Shape& counts, bool must_copy) {
  const int64_t added = std::ssize(counts) - x.rank();
  if (added < 0) fail("repeat: {} needs a count for each axis, not {}", x.shape(), counts);
  Shape spaced;
  Shape expanded;
  Shape joined;
  for (int64_t axis = 0; axis < std::ssize(counts); ++axis) {
    if (surely_less(counts[axis], 0)) fail("repeat: the counts {} cannot be negative", counts);
    const Dim size = axis < added ? 1 : x.dim(axis - added);
    for (const Dim dim : {Dim(1), size}) spaced.push_back(dim);
    for (const Dim dim : {counts[axis], size}) expanded.push_back(dim);
    joined.push_back(size * counts[axis]);
  }
  const Tensor copies = expand(reshape(x, spaced), expanded);
  return reshape(must_copy ? clone(copies) : copies, joined);
}

TensorTypes triangle_rule(std::span<const TensorType> inputs, const Attrs&) {
  if (inputs[0].rank() < 2) fail("tril and triu: need a matrix, not {}", inputs[0].shape);
  if (inputs[1].dtype != DType::int64 || inputs[1].rank() != 0)
    fail("tril and triu: the diagonal cannot be {} {}", inputs[1].dtype, inputs[1].shape);
  return {inputs[0]};
}

Tensors triangle_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor offsets = diagonal_offsets(inputs[0]);
  return {where(attrs.integer("upper") != 0 ? ge(offsets, inputs[1]) : le(offsets, inputs[1]),
                inputs[0], false)};
}

Tensor triangle(const Tensor& x, const Tensor& diagonal, bool is_upper) {
  return call_one(kTriangleOp, {x, cast(diagonal, DType::int64)},
                  {{"upper", int64_t{is_upper ? 1 : 0}}});
}

}  // namespace

const Op kTriangleOp{
    .name = "triangle",
    .min_inputs = 2,
    .attributes = {"upper"},
    .shape_rule = triangle_rule,
    .body = triangle_body,
    .kernel =
        [](const Operands& operands, const Attrs& attrs) {
          return cpu::prepare_triangle(operands, attrs.integer("upper") != 0);
        },
    .needs_contiguous_inputs = true,
};
static const OpRegistration kRegistration{&kTriangleOp};

Tensor flip_axes(const Tensor& x, const Ints& axes) {
  if (x.rank() == 0) return reshape(flip_axes(unsqueeze(x, 0), axes), {});
  Tensor reversed = x;
  for (const int64_t axis : wrap_axes("flip", axes, x.rank())) reversed = flip(reversed, axis);
  return clone(reversed);
}

Tensor repeat(const Tensor& x, const Shape& counts) { return tiled(x, counts, true); }
Tensor tile(const Tensor& x, const Shape& counts) { return tiled(x, counts, false); }

Tensor sum_to_size(const Tensor& x, const Shape& sizes) {
  if (broadcast_shapes("sum_to_size", x.shape(), sizes) != x.shape()) {
    fail("sum_to_size: {} does not broadcast to {}", sizes, x.shape());
  }
  const int64_t added = x.rank() - std::ssize(sizes);
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis < added || sizes[axis - added] != x.dim(axis)) axes.push_back(axis);
  }
  return axes.empty() ? x : reshape(sum(x, axes), sizes);
}

std::vector<Tensor> split_evenly(const Tensor& x, int64_t length, int64_t axis) {
  const int64_t size = x.size(axis);
  if (length < 1 && size > 0)
    fail("split: the length of a part must be at least 1, not {}", length);
  Shape lengths(size == 0 ? 1 : ceil_div(size, length), length);
  lengths.back() = size - (std::ssize(lengths) - 1) * length;
  return split(x, lengths, axis);
}

std::vector<Tensor> unbind(const Tensor& x, int64_t axis) {
  if (x.dim(axis) == 0) return {};
  std::vector<Tensor> parts = split_evenly(x, 1, axis);
  for (Tensor& part : parts) part = squeeze(part, {axis});
  return parts;
}

Tensor unflatten(const Tensor& x, int64_t axis, const Shape& sizes) {
  axis = wrap_axis("unflatten", axis, x.rank());
  Shape shape = x.shape();
  shape.erase(axis);
  for (const Dim size : sizes) shape.insert(axis++, size);
  return reshape(x, shape);
}

Tensor reverse_axes(const Tensor& x) {
  Ints order = axis_range(0, x.rank());
  std::ranges::reverse(order);
  return permute(x, order);
}

std::vector<Tensor> chunk(const Tensor& x, int64_t count, int64_t axis) {
  if (count < 1) fail("chunk: the number of chunks must be at least 1, not {}", count);
  const Dim length = floor_div(x.dim(axis), count);
  // A named size can be cut only if it is known to divide evenly.
  if (x.dim(axis) == 0 || (!length.is_number() && length * count == x.dim(axis)))
    return split(x, Shape(count, length), axis);
  return split_evenly(x, (x.size(axis) - 1) / count + 1, axis);
}

Tensor diagonal_offsets(const Tensor& x) {
  return to_device(arange(x.dim(-1)) - unsqueeze(arange(x.dim(-2)), 1), device_of(x));
}

Tensor tril(const Tensor& x, const Tensor& diagonal) {
  return triangle(x, diagonal, /*is_upper=*/false);
}

Tensor triu(const Tensor& x, const Tensor& diagonal) {
  return triangle(x, diagonal, /*is_upper=*/true);
}

}  // namespace upslope
