#pragma once

#include <span>
#include <string_view>

#include "core/dim.h"
#include "upslope/dtype.h"

namespace upslope {

struct TensorType {
  DType dtype = DType::float32;
  Shape shape;

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  bool operator==(const TensorType&) const = default;
};

inline Shape to_shape(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }
// Throws if a size is not a number.
Ints to_sizes(const Shape& shape);

bool is_static(const Shape& shape);
// True unless the shapes surely differ.
bool may_be_equal(const Shape& a, const Shape& b);
Dim product(std::span<const Dim> dims);

// NumPy's broadcasting. `op` starts the message if the shapes do not fit.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

// Turns an axis in [-rank, rank) into one in [0, rank).
int64_t wrap_axis(std::string_view op, int64_t axis, int64_t rank);
// Wraps each axis, refuses repeats, and sorts them.
Ints wrap_axes(std::string_view op, const Ints& axes, int64_t rank);
// first, first + 1, ..., end - 1.
Ints axis_range(int64_t first, int64_t end);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace upslope
