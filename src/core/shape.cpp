#include "core/shape.h"

#include <algorithm>

#include "core/axis_error.h"
#include "core/error.h"

namespace upslope {

Ints to_sizes(const Shape& shape) {
  Ints sizes;
  for (const Dim dim : shape) sizes.push_back(dim.number());
  return sizes;
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_number); }

bool may_be_equal(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](Dim x, Dim y) { return !surely_differ(x, y); });
}

Dim product(std::span<const Dim> dims) {
  Dim total = 1;
  for (const Dim dim : dims) total = total * dim;
  return total;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  const bool a_is_longer = a.size() >= b.size();
  Shape result = a_is_longer ? a : b;
  const Shape& shorter = a_is_longer ? b : a;
  Dim* aligned = result.end() - shorter.size();
  for (const Dim dim : shorter) {
    Dim& merged = *aligned++;
    if (dim == merged || dim == 1) continue;
    if (merged != 1 && dim.is_number() && merged.is_number()) {
      fail("{}: cannot broadcast {} with {}: sizes {} and {} differ and neither is 1", op, a, b,
           a_is_longer ? merged : dim, a_is_longer ? dim : merged);
    }
    merged = combine(DimOp::broadcast, merged, dim);
  }
  return result;
}

int64_t wrap_axis(std::string_view op, int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) [[unlikely]] {
    const std::string reason =
        rank == 0 ? "the tensor has no axes" : fmt::format("expected {} to {}", -rank, rank - 1);
    throw AxisError(fmt::format("{}: axis {} is out of range: {}", op, axis, reason));
  }
  return axis < 0 ? axis + rank : axis;
}

Ints wrap_axes(std::string_view op, const Ints& axes, int64_t rank) {
  Ints wrapped;
  for (const int64_t axis : axes) wrapped.push_back(wrap_axis(op, axis, rank));
  std::ranges::sort(wrapped);
  if (const auto* repeat = std::ranges::adjacent_find(wrapped); repeat != wrapped.end()) {
    fail("{}: axis {} is repeated in {}", op, *repeat, axes);
  }
  return wrapped;
}

Ints axis_range(int64_t first, int64_t end) {
  Ints axes;
  for (int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace upslope
