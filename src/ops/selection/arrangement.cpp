#include "ops/selection/arrangement.h"

#include <algorithm>
#include <cmath>

#include "core/dtype.h"
#include "core/error.h"
#include "ops/checks.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "ops/reduce/sequences.h"
#include "upslope/ops.h"

namespace upslope {

Tensor move_axes(std::string_view op, const Tensor& x, const Ints& from, const Ints& to) {
  if (from.size() != to.size()) fail("{}: cannot move the axes {} to {}", op, from, to);
  const Ints moved = wrap_axes(op, from, x.rank());
  wrap_axes(op, to, x.rank());
  Ints order(x.rank(), -1);
  for (size_t i = 0; i < from.size(); ++i)
    order[wrap_axis(op, to[i], x.rank())] = wrap_axis(op, from[i], x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::binary_search(moved, axis)) *std::ranges::find(order, -1) = axis;
  }
  return permute(x, order);
}

Tensor roll(const Tensor& x, const Shape& shifts, const Ints& axes) {
  if (axes.empty() && shifts.size() == 1) return reshape(roll(flatten(x), shifts, {0}), x.shape());
  if (shifts.size() != axes.size() || axes.empty())
    fail("roll: needs a shift for each axis, not {} for {}", shifts, axes);
  Tensor rolled = x;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim size = x.dim(wrap_axis("roll", axes[i], x.rank()));
    const Dim tail = size == 0 ? 0 : shifts[i] - floor_div(shifts[i], size) * size;
    const std::vector<Tensor> parts = split(rolled, {size - tail, tail}, axes[i]);
    rolled = cat({parts[1], parts[0]}, axes[i]);
  }
  return rolled;
}

std::vector<Tensor> broadcast_tensors(const std::vector<Tensor>& tensors) {
  Shape shape;
  for (const Tensor& x : tensors) shape = broadcast_shapes("broadcast_tensors", shape, x.shape());
  std::vector<Tensor> views = tensors;
  for (Tensor& x : views) {
    if (x.shape() != shape) x = expand(x, shape);
  }
  return views;
}

std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors, std::string_view indexing) {
  if (indexing != "ij" && indexing != "xy")
    fail("meshgrid: indexing is 'ij' or 'xy', not '{}'", indexing);
  if (vectors.empty()) fail("meshgrid: needs at least one tensor");
  const int64_t rank = std::ssize(vectors);
  std::vector<Tensor> lines = vectors;
  for (int64_t i = 0; i < rank; ++i) {
    if (lines[i].rank() > 1) fail("meshgrid: needs vectors, not {}", lines[i].shape());
    lines[i] = along_axis(lines[i], indexing == "xy" && rank > 1 && i < 2 ? 1 - i : i, rank);
  }
  return broadcast_tensors(lines);
}

std::vector<Tensor> tensor_split(const Tensor& x, const Shape& cuts, int64_t axis) {
  axis = wrap_axis("tensor_split", axis, x.rank());
  std::vector<Tensor> parts;
  Dim start = 0;
  for (const Dim end : cuts) parts.push_back(slice(x, axis, std::exchange(start, end), end));
  parts.push_back(slice(x, axis, start, {}));
  return parts;
}

Shape even_cuts(Dim length, int64_t parts) {
  if (parts < 1) fail("tensor_split: the number of parts must be at least 1, not {}", parts);
  check_sizes({parts}, sizeof(TensorImpl));
  const Dim shorter = floor_div(length, parts);
  Shape cuts;
  for (int64_t i = 1; i < parts; ++i)
    cuts.push_back(shorter * i + min(length - shorter * parts, i));
  return cuts;
}

// The position goes up by 1 wherever a run ends.
Tensor repeated_positions(const Tensor& counts, std::optional<Dim> total) {
  if (!is_integer(counts.dtype()) || counts.rank() != 1) {
    fail("repeat_interleave: repeats must be a vector of integers, not {} {}", counts.dtype(),
         counts.shape());
  }
  check_range(counts, 0, INFINITY,
              []() -> std::string { return "repeat_interleave: repeats cannot be {}"; });
  if (total && total->is_number()) {
    const auto wanted = static_cast<double>(total->number());
    check_range(sum(counts), wanted, wanted, []() -> std::string {
      return "repeat_interleave: output_size must be {}, the sum of the repeats";
    });
  }
  const Dim length = total ? *total : read_sizes(sum(counts))[0];
  const Tensor ends = cumsum(counts, 0, DType::int64);
  const Tensor marks =
      scatter_slices(repeated(0, {length + 1}, DType::int64), {&ends, 1}, 1, Combine::add);
  return cumsum(narrow(marks, 0, 0, length), 0, {});
}

}  // namespace upslope
