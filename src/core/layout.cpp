#include "core/layout.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "core/limits.h"

namespace upslope {

Extent extent_of(const Layout& layout) {
  if (layout.count() == 0) return {};
  const auto item = static_cast<int64_t>(item_size(layout.dtype));
  Extent extent{0, item};
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    const int64_t reach = (layout.sizes[axis] - 1) * layout.strides[axis] * item;
    (reach < 0 ? extent.before : extent.after) += std::abs(reach);
  }
  return extent;
}

// The limit applies to an empty tensor too, so that its strides cannot overflow.
void check_sizes(const Ints& sizes, size_t item_bytes) {
  check_rank(sizes.size());
  auto bytes = static_cast<int64_t>(item_bytes);
  for (const int64_t size : sizes) {
    if (size < 0) fail("the shape {} has a negative size", sizes);
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) ||
        bytes > max_tensor_bytes) {
      fail_out_of_memory("the shape {} has too many elements; the limit for a tensor is {} GiB",
                         sizes, max_tensor_bytes >> 30);
    }
  }
}

Layout contiguous_layout(DType dtype, const Ints& sizes) {
  check_sizes(sizes, item_size(dtype));
  Layout layout{dtype, sizes, sizes};
  int64_t stride = 1;
  for (int64_t axis = layout.rank() - 1; axis >= 0; --axis) {
    layout.strides[axis] = stride;
    stride *= std::max<int64_t>(sizes[axis], 1);
  }
  return layout;
}

Layout dense_layout(DType dtype, const Ints& sizes, const Ints& order) {
  check_sizes(sizes, item_size(dtype));
  Layout layout{dtype, sizes, sizes};
  int64_t stride = 1;
  for (int64_t place = layout.rank() - 1; place >= 0; --place) {
    layout.strides[order[place]] = stride;
    stride *= std::max<int64_t>(sizes[order[place]], 1);
  }
  return layout;
}

Layout dense_like(const Layout& layout) {
  return dense_layout(layout.dtype, layout.sizes, axis_order(layout));
}

Ints channels_last_order(int64_t rank) {
  Ints order = axis_range(0, rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool is_channels_last(const Layout& layout) {
  return permuted_layout(layout, channels_last_order(layout.rank())).is_contiguous();
}

Ints axis_order(const Layout& layout) {
  Ints places;
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.sizes[axis] > 1 && layout.strides[axis] != 0) places.push_back(axis);
  }
  Ints sorted = places;
  std::ranges::sort(sorted, {},
                    [&](int64_t axis) { return std::pair(-std::abs(layout.strides[axis]), axis); });
  Ints order = axis_range(0, layout.rank());
  for (size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

bool have_same_elements(const Layout& a, const Layout& b) {
  if (a.dtype != b.dtype || a.sizes != b.sizes) return false;
  for (int64_t axis = 0; axis < a.rank(); ++axis) {
    if (a.sizes[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

Layout broadcast_layout(const Layout& layout, const Ints& sizes) {
  Layout result{layout.dtype, sizes, Ints(sizes.size(), 0)};
  const int64_t added = result.rank() - layout.rank();
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.sizes[axis] == sizes[added + axis]) {
      result.strides[added + axis] = layout.strides[axis];
    }
  }
  return result;
}

Layout permuted_layout(const Layout& layout, const Ints& order) {
  Layout result{layout.dtype, {}, {}};
  for (const int64_t axis : order) {
    result.sizes.push_back(layout.sizes[axis]);
    result.strides.push_back(layout.strides[axis]);
  }
  return result;
}

std::optional<Layout> reshaped_layout(const Layout& layout, const Ints& sizes) {
  Layout result = contiguous_layout(layout.dtype, sizes);
  if (layout.is_contiguous()) return result;
  // From the inside out, new axes are cut from a run of evenly spaced elements. When the run is
  // too short for an axis it takes in the next old one, which must continue the spacing.
  int64_t old_axis = layout.rank() - 1;
  int64_t run = 1;
  int64_t stride = 1;
  for (int64_t axis = result.rank() - 1; axis >= 0; --axis) {
    for (; run % sizes[axis] != 0; --old_axis) {
      if (layout.sizes[old_axis] == 1) continue;
      if (run == 1) stride = layout.strides[old_axis];
      if (layout.strides[old_axis] != stride * run) return std::nullopt;
      run *= layout.sizes[old_axis];
    }
    result.strides[axis] = stride;
    stride *= sizes[axis];
    run /= sizes[axis];
  }
  return result;
}

}  // namespace upslope
