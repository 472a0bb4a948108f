#pragma once

#include <optional>
#include <span>

#include "core/shape.h"

namespace upslope {

// How a tensor's elements lie in memory. Strides count elements and may be zero or negative.
struct Layout {
  DType dtype = DType::float32;
  Ints sizes;
  Ints strides;

  int64_t rank() const { return static_cast<int64_t>(sizes.size()); }
  int64_t count() const {
    int64_t total = 1;
    for (const int64_t size : sizes) total *= size;
    return total;
  }
  // The size of a dense copy.
  size_t bytes() const { return count() * item_size(dtype); }
  TensorType type() const { return {dtype, to_shape(sizes)}; }
  bool is_contiguous() const {
    int64_t expected = 1;
    for (int64_t axis = rank() - 1; axis >= 0; --axis) {
      if (sizes[axis] != 1 && strides[axis] != expected) return count() == 0;
      expected *= sizes[axis];
    }
    return true;
  }
  // Whether several positions are one element in memory, as in an expanded tensor.
  bool repeats_elements() const {
    for (int64_t axis = 0; axis < rank(); ++axis) {
      if (strides[axis] == 0 && sizes[axis] > 1) return count() > 0;
    }
    return false;
  }
  bool operator==(const Layout&) const = default;
};

// The bytes that a tensor spans, relative to its element at index zero. `before` is not 0 only with
// negative strides.
struct Extent {
  int64_t before = 0;
  int64_t after = 0;
};
Extent extent_of(const Layout& layout);

// Throws if a size is negative, or if the tensor could not be addressed.
void check_sizes(const Ints& sizes, size_t item_bytes = 1);

Layout contiguous_layout(DType dtype, const Ints& sizes);
// `order` lists the axes from the outermost in memory to the innermost.
Layout dense_layout(DType dtype, const Ints& sizes, const Ints& order);
// The same type, sizes and order in memory, with no gaps or repeats.
Layout dense_like(const Layout& layout);
// Axis 1 innermost.
Ints channels_last_order(int64_t rank);
// Whether it is dense in channels-last order.
bool is_channels_last(const Layout& layout);
// The axes from the largest stride to the smallest. Broadcast axes and those of size 1 stay put.
Ints axis_order(const Layout& layout);

// Whether each element lies at the same place in both. An axis of size 1 may have any stride.
bool have_same_elements(const Layout& a, const Layout& b);

// The same elements seen with `sizes`, repeated along new axes and axes of size 1.
Layout broadcast_layout(const Layout& layout, const Ints& sizes);
Layout permuted_layout(const Layout& layout, const Ints& order);
// The same elements in the same order with new sizes, if strides can express that.
std::optional<Layout> reshaped_layout(const Layout& layout, const Ints& sizes);

}  // namespace upslope
