// Adaptive windows differ in size, so these pools gather each window's elements and reduce those.
#include "core/dtype.h"
#include "core/error.h"
#include "ops/conv/pool.h"
#include "ops/creation.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Ints pooled_axes(const Tensor& x, const Shape& sizes) {
  const int64_t first = x.rank() - std::ssize(sizes);
  if (first < 1 || first > 2) {
    fail("adaptive pooling to {} needs [batch, channels] and those axes, not {}", sizes, x.shape());
  }
  for (const Dim size : sizes) {
    if (surely_less(size, 1)) fail("adaptive pooling: the sizes {} must be positive", sizes);
  }
  return axis_range(first, x.rank());
}

// Where each window starts and ends, as [count, 1].
std::pair<Tensor, Tensor> window_bounds(Dim size, Dim count) {
  const Tensor scaled = positions_along(count, 0, 2) * size_tensor(size);
  return {floor_divide(scaled, size_tensor(count)),
          floor_divide(scaled + size_tensor(size + count - 1), size_tensor(count))};
}

// The elements of each window, along a new axis after `axis`. A short window repeats its last
// element, and `is_inside` is false at those repeats.
Tensor windows_of(const Tensor& x, int64_t axis, Dim count, Tensor* is_inside = nullptr) {
  const auto [starts, ends] = window_bounds(x.dim(axis), count);
  const Tensor positions = starts + arange(ceil_div(x.dim(axis), count) + 1);
  if (is_inside != nullptr) *is_inside = lt(positions, ends);
  return index_select(x, axis, minimum(positions, ends - 1));
}

// Max pooling in which only the first of a tie gets the gradient. amax would share it.
Tensor first_largest(const Tensor& x, const Shape& sizes) {
  if (product(sizes) == 1) {
    const Tensor rows = flatten(x, 2);
    Shape shape{x.dim(0), x.dim(1)};
    shape.append(sizes.begin(), sizes.end());
    return reshape(gather(rows, 2, argmax(rows, 2, true)), shape);
  }
  // Windows that overlap are first laid side by side.
  Tensor tiled = x;
  Ints window;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const int64_t count = sizes[axis - 2].number();
    if (x.size(axis) % count != 0) tiled = flatten(windows_of(tiled, axis, count), axis, axis + 1);
    window.push_back(tiled.size(axis) / count);
  }
  const Shape no_pads(sizes.size(), 0);
  return max_pool(tiled, window, {window, Ints(sizes.size(), 1), no_pads, no_pads}, false);
}

}  // namespace

Tensor adaptive_avg_pool(const Tensor& x, const Shape& sizes) {
  const Ints axes = pooled_axes(x, sizes);
  if (product(sizes) == 1) return mean(x, axes, true);
  const DType dtype = floating_type(x.dtype());
  Tensor result = cast(x, compute_type(dtype));  // a window's sum may overflow float16
  for (size_t i = 0; i < axes.size(); ++i) {
    if (result.dim(axes[i]) == sizes[i]) continue;
    Tensor is_inside;
    const Tensor windows = windows_of(result, axes[i], sizes[i], &is_inside);
    while (is_inside.rank() < windows.rank() - axes[i]) is_inside = unsqueeze(is_inside, -1);
    result = sum(where(is_inside, windows, 0), {axes[i] + 1}) / sum(is_inside, {1});
  }
  return result.shared_impl() == x.shared_impl() ? clone(x) : cast(result, dtype);
}

Tensor adaptive_max_pool(const Tensor& x, const Shape& sizes) {
  const Ints axes = pooled_axes(x, sizes);
  if (is_recorded({&x, 1}) && axes[0] == 2) return first_largest(x, sizes);
  if (product(sizes) == 1) return amax(x, axes, true);
  Tensor result = x;
  for (size_t i = 0; i < axes.size(); ++i) {
    result = amax(windows_of(result, axes[i], sizes[i]), {axes[i] + 1});
  }
  return result;
}

}  // namespace upslope
