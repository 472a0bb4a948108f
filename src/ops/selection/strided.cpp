#include "ops/selection/strided.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

TensorTypes strided_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const Shape& whole = inputs[0].shape;
  Shape shape = attrs.get<Shape>("shape");
  shape.append(whole.begin() + attrs.get<Shape>("starts").size(), whole.end());
  return {{inputs[0].dtype, shape}};
}

std::optional<View> strided_layout(const Layout& input, const Ints& sizes, const Attrs& attrs) {
  const Ints starts = attrs.integers("starts");
  const Ints steps = attrs.integers("steps");
  View view{{input.dtype, sizes, Ints(steps.size() / starts.size(), 0)}, 0};
  view.layout.strides.append(input.strides.begin() + starts.size(), input.strides.end());
  if (view.layout.count() == 0) return view;
  for (size_t axis = 0; axis < starts.size(); ++axis)
    view.offset += starts[axis] * input.strides[axis];
  for (size_t i = 0; i < steps.size(); ++i) {
    const size_t axis = i / starts.size();
    // The step along an axis of size 1 is never taken, and may be huge.
    view.layout.strides[axis] +=
        (sizes[axis] > 1 ? steps[i] : 1) * input.strides[i % starts.size()];
  }
  return view;
}

}  // namespace

const Op kStridedOp{
    .name = "strided",
    .shape_rule = strided_rule,
    .body = [](TensorSpan inputs, const Attrs& attrs) -> Tensors {
      return {gather_slices(inputs[0], strided_indices(attrs))};
    },
    .view = strided_layout,
};

Tensors strided_indices(const Attrs& attrs) {
  const auto& shape = attrs.get<Shape>("shape");
  const Ints starts = attrs.integers("starts");
  const Ints steps = attrs.integers("steps");
  Tensors indices(starts.begin(), starts.end());
  for (int64_t i = 0; i < std::ssize(steps); ++i) {
    const int64_t axis = i / std::ssize(starts);
    Tensor& index = indices[i % starts.size()];
    index = index + positions_along(shape[axis], axis, std::ssize(shape)) * steps[i];
  }
  return indices;
}

bool may_overlap_itself(const Layout& layout) {
  if (layout.is_contiguous()) return false;
  const Ints order = axis_order(layout);
  int64_t reach = 0;  // of the axes inside this one
  for (size_t place = order.size(); place-- > 0;) {
    const int64_t size = layout.sizes[order[place]];
    const int64_t stride = std::abs(layout.strides[order[place]]);
    if (size > 1 && stride <= reach) return true;
    reach += (size - 1) * stride;
  }
  return false;
}

Tensor sliding_windows(const Tensor& x, int64_t axis, Dim size, int64_t step) {
  if (x.rank() == 0) return select(sliding_windows(unsqueeze(x, 0), axis, size, step), 0, 0);
  axis = wrap_axis("unfold", axis, x.rank());
  if (step < 1) fail("unfold: the step must be at least 1, not {}", step);
  if (surely_less(size, 0) || surely_less(x.dim(axis), size))
    fail("unfold: a window of {} does not fit axis {} of {}", size, axis, x.shape());
  const Attrs attrs{{"starts", Shape{0}},
                    {"shape", Shape{floor_div(x.dim(axis) - size, step) + 1, size}},
                    {"steps", Shape{step, 1}},
                    {"overlaps", int64_t{surely_less(size - 1, step) ? 0 : 1}}};
  const Tensor windows = call_one(kStridedOp, {movedim(x, axis, 0)}, attrs);
  return movedim(movedim(windows, 1, -1), 0, axis);
}

Tensor strided_view(const Tensor& vector, const Ints& sizes, const Ints& strides, int64_t start) {
  if (sizes.size() != strides.size() || (!strides.empty() && std::ranges::min(strides) < 0))
    fail("as_strided: the size {} needs as many strides, none negative, not {}", sizes, strides);
  check_sizes(sizes);
  const Layout layout{vector.dtype(), sizes, strides};
  auto last = static_cast<double>(start);  // which cannot overflow
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    last += static_cast<double>(sizes[axis] - 1) * static_cast<double>(strides[axis]);
  if (layout.count() > 0 && (start < 0 || last >= static_cast<double>(vector.size(0)))) {
    fail("as_strided: the size {} with strides {} from {} reaches outside the {} elements", sizes,
         strides, start, vector.size(0));
  }
  return call_one(kStridedOp, {vector},
                  {{"starts", Shape{start}},
                   {"shape", to_shape(sizes)},
                   {"steps", to_shape(strides)},
                   {"overlaps", int64_t{may_overlap_itself(layout) ? 1 : 0}}});
}

}  // namespace upslope
