#include "ops/movement/views.h"

#include <algorithm>

#include "core/error.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

TensorTypes reshape_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const auto& shape = attrs.get<Shape>("shape");
  if (surely_differ(product(inputs[0].shape), product(shape))) {
    fail("reshape: cannot turn {} into {}: {} elements are not {}", inputs[0].shape, shape,
         product(inputs[0].shape), product(shape));
  }
  return {{inputs[0].dtype, shape}};
}

std::optional<View> reshape_view(const Layout& input, const Ints& sizes, const Attrs&) {
  std::optional<Layout> layout = reshaped_layout(input, sizes);
  if (!layout) return std::nullopt;
  return View{std::move(*layout), 0};
}

TensorTypes permute_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const Ints order = attrs.integers("order");
  const Ints all_axes = axis_range(0, inputs[0].rank());
  if (!std::ranges::is_permutation(order, all_axes)) {
    fail("permute: {} does not name each axis of {} once", order, inputs[0].shape);
  }
  Shape shape;
  for (const int64_t axis : order) shape.push_back(inputs[0].shape[axis]);
  return {{inputs[0].dtype, shape}};
}

std::optional<View> permute_view(const Layout& input, const Ints&, const Attrs& attrs) {
  return View{permuted_layout(input, attrs.integers("order")), 0};
}

TensorTypes expand_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const Shape& from = inputs[0].shape;
  const auto& shape = attrs.get<Shape>("shape");
  bool fits = from.size() <= shape.size();
  for (size_t axis = 0; fits && axis < from.size(); ++axis) {
    fits = !surely_differ(from[axis], 1) ||
           !surely_differ(from[axis], shape[shape.size() - from.size() + axis]);
  }
  if (!fits) fail("expand: cannot expand {} to {}: only sizes of 1 can grow", from, shape);
  return {{inputs[0].dtype, shape}};
}

std::optional<View> expand_view(const Layout& input, const Ints& sizes, const Attrs&) {
  return View{broadcast_layout(input, sizes), 0};
}

TensorTypes slice_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const auto& shape = attrs.get<Shape>("shape");
  check_region("slice", inputs[0].shape, attrs.get<Shape>("starts"), shape,
               attrs.get<Shape>("steps"));
  return {{inputs[0].dtype, shape}};
}

std::optional<View> slice_view(const Layout& input, const Ints& sizes, const Attrs& attrs) {
  const Ints starts = attrs.integers("starts");
  const Ints steps = attrs.integers("steps");
  View view{{input.dtype, sizes, input.strides}, 0};
  if (view.layout.count() == 0) return view;
  for (int64_t axis = 0; axis < input.rank(); ++axis) {
    view.offset += starts[axis] * input.strides[axis];
    if (sizes[axis] > 1) view.layout.strides[axis] *= steps[axis];
  }
  return view;
}

Tensor slice_axis(const Tensor& x, int64_t axis, Dim start, Dim length, int64_t step) {
  Shape starts(x.rank(), 0);
  Shape shape = x.shape();
  Shape steps(x.rank(), 1);
  starts[axis] = start;
  shape[axis] = length;
  steps[axis] = step;
  return call_one(kSliceOp, {x}, {{"starts", starts}, {"shape", shape}, {"steps", steps}});
}

Tensors split_body(TensorSpan inputs, const Attrs& attrs) {
  const auto& lengths = attrs.get<Shape>("lengths");
  const int64_t axis = wrap_axis("split", attrs.integer("axis"), inputs[0].rank());
  Dim total = 0;
  for (const Dim length : lengths) total = total + length;
  if (surely_differ(total, inputs[0].dim(axis))) {
    fail("split: the lengths {} do not add up to {}, the size of axis {}", lengths,
         inputs[0].dim(axis), axis);
  }
  const Tensor whole = require_size(inputs[0], axis, total);
  Tensors parts;
  Dim start = 0;
  for (const Dim length : lengths) {
    parts.push_back(slice_axis(whole, axis, start, length, 1));
    start = start + length;
  }
  return parts;
}

// A negative position counts from the end. The sign of a named size may be unknown, so this has no
// branch: the factor of `size` is 1 for a negative position and 0 otherwise.
Dim from_front(Dim position, Dim size) { return position + size * min(max(0 - position, 0), 1); }

}  // namespace

const Op kReshapeOp{.name = "reshape", .shape_rule = reshape_rule, .view = reshape_view};
const Op kPermuteOp{.name = "permute", .shape_rule = permute_rule, .view = permute_view};
const Op kExpandOp{.name = "expand", .shape_rule = expand_rule, .view = expand_view};
const Op kSliceOp{.name = "slice", .shape_rule = slice_rule, .view = slice_view};
const Op kSplitOp{.name = "split", .body = split_body, .is_inlined = true};
static const OpRegistration kRegistration{&kReshapeOp, &kPermuteOp, &kExpandOp, &kSliceOp,
                                          &kSplitOp};

void check_region(std::string_view op, const Shape& whole, const Shape& starts, const Shape& shape,
                  const Shape& steps) {
  bool fits =
      starts.size() == whole.size() && shape.size() == whole.size() && steps.size() == whole.size();
  for (size_t axis = 0; fits && axis < whole.size(); ++axis) {
    fits = steps[axis] != 0;
    if (!surely_less(0, shape[axis])) continue;
    for (const Dim position : {starts[axis], starts[axis] + (shape[axis] - 1) * steps[axis]}) {
      fits = fits && !surely_less(position, 0) && !surely_less(whole[axis] - 1, position);
    }
  }
  if (!fits) {
    fail("{}: {} elements from {} in steps of {} do not fit in {}", op, shape, starts, steps,
         whole);
  }
}

Tensor require_size(const Tensor& x, int64_t axis, Dim size) {
  Shape shape = x.shape();
  return std::exchange(shape[axis], size) == size ? x : reshape(x, shape);
}

Tensor crop(const Tensor& x, const Shape& starts, const Shape& shape) {
  return call_one(kSliceOp, {x},
                  {{"starts", starts}, {"shape", shape}, {"steps", Shape(shape.size(), 1)}});
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  Shape resolved = shape;
  if (Dim* unknown = std::ranges::find(resolved, Dim(-1)); unknown != resolved.end()) {
    *unknown = 1;
    if (std::ranges::count(resolved, Dim(-1)) > 0) fail("reshape: {} has more than one -1", shape);
    const Dim total = product(x.shape());
    const Dim known = product(resolved);
    if (known == 0 || surely_differ(floor_div(total, known) * known, total)) {
      fail("reshape: cannot turn {} into {}: no size in place of -1 gives {} elements", x.shape(),
           shape, total);
    }
    *unknown = floor_div(total, known);
  }
  return call_one(kReshapeOp, {x}, {{"shape", resolved}});
}

Tensor flatten(const Tensor& x, int64_t first_axis, int64_t last_axis) {
  const Shape shape = x.rank() == 0 ? Shape{1} : x.shape();
  const Dim* first = shape.begin() + wrap_axis("flatten", first_axis, std::ssize(shape));
  const Dim* end = shape.begin() + wrap_axis("flatten", last_axis, std::ssize(shape)) + 1;
  if (first >= end) fail("flatten: axis {} comes after axis {}", first_axis, last_axis);
  Shape flat(shape.begin(), first);
  flat.push_back(product({first, end}));
  flat.append(end, shape.end());
  return reshape(x, flat);
}

Tensor squeeze(const Tensor& x, const Ints& axes) {
  Shape shape = x.shape();
  const Ints sorted = wrap_axes("squeeze", axes, x.rank());
  for (size_t i = sorted.size(); i-- > 0;) {
    if (!surely_differ(shape[sorted[i]], 1)) shape.erase(sorted[i]);
  }
  return reshape(x, shape);
}

Tensor unsqueeze(const Tensor& x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(wrap_axis("unsqueeze", axis, x.rank() + 1), 1);
  return reshape(x, shape);
}

Tensor permute(const Tensor& x, const Ints& order) {
  Shape wrapped;
  for (const int64_t axis : order) wrapped.push_back(wrap_axis("permute", axis, x.rank()));
  return call_one(kPermuteOp, {x}, {{"order", wrapped}});
}

Tensor transpose(const Tensor& x, int64_t axis_a, int64_t axis_b) {
  // A 0-d tensor counts as having one axis here, as in PyTorch.
  const int64_t rank = std::max<int64_t>(x.rank(), 1);
  Ints order = axis_range(0, rank);
  std::swap(order[wrap_axis("transpose", axis_a, rank)],
            order[wrap_axis("transpose", axis_b, rank)]);
  order.resize(x.rank());
  return permute(x, order);
}

Tensor movedim(const Tensor& x, int64_t from, int64_t to) {
  Ints order = axis_range(0, x.rank());
  const int64_t moved = wrap_axis("movedim", from, x.rank());
  order.erase(moved);
  order.insert(wrap_axis("movedim", to, x.rank()), moved);
  return permute(x, order);
}

Tensor expand(const Tensor& x, const Shape& shape) {
  Shape resolved = shape;
  for (int64_t back = 1; back <= std::min(x.rank(), std::ssize(shape)); ++back) {
    Dim& size = *(resolved.end() - back);
    if (size == -1) size = x.dim(-back);
  }
  return call_one(kExpandOp, {x}, {{"shape", resolved}});
}

Tensor narrow(const Tensor& x, int64_t axis, Dim start, Dim length) {
  axis = wrap_axis("narrow", axis, x.rank());
  return slice_axis(x, axis, from_front(start, x.dim(axis)), length, 1);
}

Tensor slice(const Tensor& x, int64_t axis, std::optional<Dim> start, std::optional<Dim> end,
             int64_t step) {
  if (step == 0) fail("slice: the step cannot be 0");
  constexpr int64_t kBeyondAnySize = int64_t{1} << 56;
  step = std::clamp(step, -kBeyondAnySize, kBeyondAnySize);
  axis = wrap_axis("slice", axis, x.rank());
  const Dim size = x.dim(axis);
  const Dim lowest = step > 0 ? 0 : -1;
  const Dim highest = size + lowest;
  const auto bounded = [&](std::optional<Dim> position, Dim otherwise) {
    if (!position) return otherwise;
    if (surely_less(kBeyondAnySize, *position)) return highest;
    if (surely_less(*position, -kBeyondAnySize)) return lowest;
    return max(min(from_front(*position, size), highest), lowest);
  };
  const Dim first = bounded(start, step > 0 ? lowest : highest);
  const Dim stop = bounded(end, step > 0 ? highest : lowest);
  const Dim span = step > 0 ? stop - first : first - stop;
  return slice_axis(x, axis, first, ceil_div(max(span, 0), std::abs(step)), step);
}

Tensor select(const Tensor& x, int64_t axis, Dim index) {
  axis = wrap_axis("select", axis, x.rank());
  const Dim size = x.dim(axis);
  const Dim position = from_front(index, size);
  if (surely_less(position, 0) || surely_less(size - 1, position)) {
    fail("index {} is out of range for axis {} of size {}", index, axis, size);
  }
  return squeeze(slice_axis(x, axis, position, 1, 1), {axis});
}

std::vector<Tensor> split(const Tensor& x, const Shape& lengths, int64_t axis) {
  axis = wrap_axis("split", axis, x.rank());
  const Tensors parts = call(kSplitOp, {&x, 1}, {{"lengths", lengths}, {"axis", axis}});
  return {parts.begin(), parts.end()};
}

}  // namespace upslope
