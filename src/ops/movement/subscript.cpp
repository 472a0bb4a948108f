#include "ops/movement/subscript.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "ops/reduce/sequences.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

int64_t axes_taken(const Subscript& subscript) {
  if (const auto* tensor = std::get_if<Tensor>(&subscript)) {
    return is_mask(*tensor) ? tensor->rank() : 1;
  }
  return std::holds_alternative<Dim>(subscript) || std::holds_alternative<Range>(subscript);
}

// Swaps the first `count` axes with the `past` that follow them.
Tensor move_leading(const Tensor& x, int64_t count, int64_t past) {
  if (count == 0 || past == 0) return x;
  Ints order = axis_range(0, x.rank());
  std::rotate(order.begin(), order.begin() + count, order.begin() + count + past);
  return permute(x, order);
}

// Whether `count` axes from `first` on can be viewed as one, which then needs only one index.
bool can_join(const Tensor& x, int64_t first, int64_t count) {
  if (tracer() != nullptr || !has_values(x)) return false;
  const Layout axes = permuted_layout(layout_of(x), axis_range(first, first + count));
  return axes.count() > 0 && reshaped_layout(axes, {axes.count()}).has_value();
}

}  // namespace

bool is_mask(const Tensor& subscript) {
  return subscript.dtype() == DType::boolean || subscript.dtype() == DType::uint8;
}

Selection::Selection(const Tensor& x, std::span<const Subscript> subscripts) : view_(x) {
  int64_t spare_axes = x.rank();
  for (const Subscript& subscript : subscripts) spare_axes -= axes_taken(subscript);
  if (spare_axes < 0) fail("too many indices for a tensor of shape {}", x.shape());
  const auto is_ellipsis = [](const Subscript& s) { return std::holds_alternative<Ellipsis>(s); };
  if (std::ranges::count_if(subscripts, is_ellipsis) > 1) fail("an index can have only one '...'");

  // As in PyTorch, an integer is applied first, so index tensors on both sides of it are adjacent.
  Ints indexed_axes;
  int64_t axis = 0;
  for (const Subscript& subscript : subscripts) {
    if (const auto* index = std::get_if<Dim>(&subscript)) {
      view_ = select(view_, axis, *index);
    } else if (const auto* range = std::get_if<Range>(&subscript)) {
      if (range->start || range->end || range->step != 1) {
        view_ = slice(view_, axis, range->start, range->end, range->step);
      }
      ++axis;
    } else if (const auto* indices = std::get_if<Tensor>(&subscript)) {
      add_indices(axis, *indices);
      while (indexed_axes.size() < indices_.size()) indexed_axes.push_back(axis++);
    } else if (is_ellipsis(subscript)) {
      axis += spare_axes;
    } else {
      view_ = unsqueeze(view_, axis++);
    }
  }
  if (indices_.empty()) {
    if (view_.shared_impl() == x.shared_impl()) view_ = reshape(x, x.shape());
    return;
  }
  const bool are_adjacent = indexed_axes.back() - indexed_axes[0] + 1 == std::ssize(indexed_axes);
  result_axis_ = are_adjacent ? indexed_axes[0] : 0;
  Ints order = axis_range(0, view_.rank());
  std::ranges::stable_partition(
      order, [&](int64_t other) { return std::ranges::binary_search(indexed_axes, other); });
  if (!std::ranges::is_sorted(order)) view_ = permute(view_, order);
}

void Selection::add_indices(int64_t axis, const Tensor& indices) {
  if (!is_mask(indices)) return indices_.push_back(indices);
  if (indices.rank() == 0) view_ = unsqueeze(view_, axis);
  const Tensor mask = indices.rank() == 0 ? unsqueeze(indices, 0) : indices;
  for (int64_t i = 0; i < mask.rank(); ++i) {
    if (surely_differ(mask.dim(i), view_.dim(axis + i))) {
      fail("the mask {} does not fit the tensor {} at axis {}{}", mask.shape(), view_.shape(), axis,
           mask.dtype() == DType::uint8 ? "; uint8 is read as a mask, so cast positions to int64"
                                        : "");
    }
  }
  const bool is_joined = mask.rank() > 1 && can_join(view_, axis, mask.rank());
  if (is_joined) view_ = flatten(view_, axis, axis + mask.rank() - 1);
  const Tensor positions = nonzero(is_joined ? flatten(mask) : mask);
  for (int64_t i = 0; i < positions.size(1); ++i) indices_.push_back(select(positions, 1, i));
}

int64_t Selection::index_rank() const {
  return std::ranges::max_element(indices_, {}, &Tensor::rank)->rank();
}

Tensor Selection::read() const {
  if (indices_.empty()) return view_;
  return contiguous(move_leading(gather_slices(view_, indices_), index_rank(), result_axis_));
}

Scatter Selection::assignment(const Tensor& values) const {
  const int64_t rank = index_rank() + view_.rank() - std::ssize(indices_);
  Shape shape = values.shape();
  while (std::ssize(shape) < rank) shape.insert(0, 1);
  while (std::ssize(shape) > rank && shape[0] == 1) shape.erase(0);
  const Tensor fitted = shape == values.shape() ? values : reshape(values, shape);
  return {view_, indices_, move_leading(fitted, result_axis_, index_rank()), Combine::replace};
}

Tensor nonzero(const Tensor& x) {
  const Tensor mask = mirror_on(cpu_device(), known(contiguous(cast(x, DType::boolean))));
  // The positions in a mask that is known are constants of an export, and not a part of its graph.
  const TracerScope scope(is_traced(mask) ? tracer() : nullptr);
  const Tensor positions = nonzero_positions(mask);
  Tensor rows = mask.rank() > 1
                    ? stacked_coordinates(positions, mask.shape(), /*is_axis_last=*/true)
                    : narrow(unsqueeze(positions, 1), 1, 0, mask.rank());
  return is_traced(rows) ? rows : mirror_on(device_of(x), rows);
}

}  // namespace upslope
