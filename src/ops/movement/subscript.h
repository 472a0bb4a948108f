// NumPy's x[...], with integers, slices, None, an ellipsis, and tensors of integers or bools.
#pragma once

#include <optional>
#include <variant>

#include "ops/movement/movement.h"

namespace upslope {

struct Range {
  std::optional<Dim> start;
  std::optional<Dim> end;
  int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};
using Subscript = std::variant<Dim, Range, NewAxis, Ellipsis, Tensor>;

// As in PyTorch, uint8 is a mask too, and not a list of positions.
bool is_mask(const Tensor& subscript);

// The elements that some subscripts name.
class Selection {
 public:
  Selection(const Tensor& x, std::span<const Subscript> subscripts);

  // x after the integers and slices. With no index tensors, it is exactly the selected elements.
  const Tensor& view() const { return view_; }
  bool has_indices() const { return !indices_.empty(); }

  Tensor read() const;
  // The scatter into view() that sets them to `values`. Needs indices.
  Scatter assignment(const Tensor& values) const;

 private:
  void add_indices(int64_t axis, const Tensor& indices);
  int64_t index_rank() const;

  Tensor view_;  // with the indexed axes first
  Tensors indices_;
  int64_t result_axis_ = 0;  // where the indices' shape goes in the result
};

/// The positions of the nonzero elements, in row-major order, as int64.
///
/// The result has a row for each such element, and a column for each axis of the input.
Tensor nonzero(const Tensor& x);

}  // namespace upslope
