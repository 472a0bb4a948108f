#include "frontends/onnx/lower/sequence.h"

#include <algorithm>

#include "ops/control.h"
#include "ops/creation.h"
#include "ops/movement/indexing.h"
#include "ops/reduce/sequences.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

Tensor as_vector(const Tensor& x) { return reshape(x, {product(x.shape())}); }

// 0, and then where each of the parts ends.
Tensor bounds_of(const Tensor& lengths) {
  return pad_axis(scan(ScanKind::sum, lengths, 0), 0, 1, 0);
}

const Shape& known_item_shape(const PackedSequence& sequence) {
  if (!sequence.item_shape) fail("the sequence is empty");
  return *sequence.item_shape;
}

bool is_uniform(const Shape& item_shape) {
  return std::ranges::count(item_shape, PackedSequence::kVaries) == 0;
}

// Takes each size that varies from `sizes`, when the model runs.
Shape filled_in(Shape item_shape, const Tensor& sizes) {
  if (is_uniform(item_shape)) return item_shape;
  const Shape read = read_sizes(sizes);
  for (size_t axis = 0; axis < item_shape.size(); ++axis) {
    if (item_shape[axis] == PackedSequence::kVaries) item_shape[axis] = read[axis];
  }
  return item_shape;
}

// The shape of the first item. The others must have it too, wherever `shape` has kVaries.
Shape shape_of_all(const PackedSequence& sequence, const Shape& shape) {
  if (is_uniform(shape)) return shape;
  check(gt(size_tensor(sequence.length()), 0), "the sequence is empty");
  const Tensor first = select(sequence.shapes, 0, 0);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != PackedSequence::kVaries) continue;
    check(
        all(eq(select(sequence.shapes, 1, axis), select(first, 0, axis))),
        fmt::format("the items of the sequence differ along axis {}, and cannot be joined", axis));
  }
  return filled_in(shape, first);
}

// Both a tensor [outer, total, inner] and its packed pieces are rows of `inner` elements. For each
// row of the first, as [outer, total], this is its place in the second.
Tensor packed_rows(const Tensor& lengths, Dim outer, Dim total) {
  const Tensor ends = scan(ScanKind::sum, lengths, 0);
  const Tensor marks =
      index_add(zeros({total + 1}, DType::int64), 0, ends, ones(ends.shape(), DType::int64));
  const Tensor piece = scan(ScanKind::sum, narrow(marks, 0, 0, total), 0);
  return index_select(ends - lengths, 0, piece) * size_tensor(outer - 1) + arange(total) +
         index_select(lengths, 0, piece) * positions_along(outer, 0, 2);
}

Dim product_before(const Shape& shape, int64_t axis) {
  return product(std::span(shape).first(axis));
}
Dim product_after(const Shape& shape, int64_t axis) {
  return product(std::span(shape).subspan(axis + 1));
}

}  // namespace

Operand sequence_operand(DType dtype, Outputs items) {
  for (const Operand& item : items) {
    if (!item.tensor.defined()) fail("a sequence can hold only tensors");
    const DType own = item.holds_sizes ? item.declared : item.tensor.dtype();
    if (own != dtype) fail("a sequence of {} cannot hold {}", dtype, own);
  }
  return {.sequence =
              std::make_shared<Sequence>(Sequence{.dtype = dtype, .items = std::move(items)})};
}

Operand sequence_operand(PackedSequence packed) {
  // Where a loop or an if may give the empty sequence, it has made the rank a named size.
  if (packed.item_shape && packed.shapes.dim(1) != std::ssize(*packed.item_shape))
    packed.shapes = reshape(packed.shapes, {packed.length(), std::ssize(*packed.item_shape)});
  const DType dtype = packed.values.dtype();
  return {.sequence =
              std::make_shared<Sequence>(Sequence{.dtype = dtype, .packed = std::move(packed)})};
}

const Sequence& sequence_in(const Operand& operand) {
  if (!operand.sequence) fail("it needs a sequence, but got something else");
  return *operand.sequence;
}

PackedSequence pack(const Sequence& sequence) {
  if (sequence.packed) return *sequence.packed;
  if (sequence.items->empty()) return {zeros({0}, sequence.dtype), zeros({0, 0}, DType::int64), {}};
  std::vector<Tensor> values;
  Shape sizes;
  std::optional<Shape> common;
  for (const Operand& item : *sequence.items) {
    const Shape shape = item.tensor.shape();
    values.push_back(as_vector(item.data()));
    sizes.append(shape.begin(), shape.end());
    common = common_shape(common, shape);
  }
  return {cat(values), reshape(sizes_tensor(sizes), {sequence.length(), std::ssize(*common)}),
          common};
}

std::optional<Shape> common_shape(const std::optional<Shape>& a, const std::optional<Shape>& b) {
  if (!a || !b) return a ? a : b;
  if (a->size() != b->size()) {
    fail(
        "a sequence whose length or positions depend on data must have items of one rank, not {} "
        "and {}",
        a->size(), b->size());
  }
  Shape common = *a;
  for (size_t axis = 0; axis < common.size(); ++axis) {
    if (common[axis] != (*b)[axis]) common[axis] = PackedSequence::kVaries;
  }
  return common;
}

PackedSequence concatenated(const PackedSequence& a, const PackedSequence& b) {
  if (!a.item_shape || !b.item_shape) return a.item_shape ? a : b;
  std::optional<Shape> common = common_shape(a.item_shape, b.item_shape);
  return {cat({a.values, b.values}), cat({a.shapes, b.shapes}), std::move(common)};
}

Tensor item_at(const PackedSequence& sequence, const Tensor& position) {
  Shape shape = known_item_shape(sequence);
  if (is_uniform(shape)) return index_select(stack_packed(sequence, 0), 0, position);
  const Tensor counts = prod(sequence.shapes, {1});
  const Tensor start = index_select(scan(ScanKind::sum, counts, 0) - counts, 0, position);
  shape = filled_in(shape, index_select(sequence.shapes, 0, position));
  return reshape(narrow(sequence.values, 0, read_sizes(start)[0], product(shape)), shape);
}

std::pair<PackedSequence, PackedSequence> cut(const PackedSequence& sequence,
                                              const Tensor& position, int64_t gap) {
  const Tensor length = size_tensor(sequence.length());
  const Tensor first = where(lt(position, 0), position + length, position);
  check(logical_and(ge(first, 0), le(first + gap, length)), "the position is outside the sequence");
  const Tensor items = stack({first, first + gap});
  const Shape at =
      read_sizes(cat({items, index_select(bounds_of(prod(sequence.shapes, {1})), 0, items)}));
  const auto rest = [](const Tensor& x, Dim start) {
    return narrow(x, 0, start, x.dim(0) - start);
  };
  return {{narrow(sequence.values, 0, 0, at[2]), narrow(sequence.shapes, 0, 0, at[0]),
           sequence.item_shape},
          {rest(sequence.values, at[3]), rest(sequence.shapes, at[1]), sequence.item_shape}};
}

PackedSequence split_packed(const Tensor& x, int64_t axis, const Tensor& lengths) {
  Shape shape = x.shape();
  check(logical_and(all(ge(lengths, 0)), eq(sum(lengths), size_tensor(shape[axis]))),
        fmt::format(
            "the lengths of the pieces must not be negative, and must add up to axis {} of {}",
            axis, shape));
  const Tensor shapes =
      where(eq(arange(x.rank()), axis), unsqueeze(lengths, 1), sizes_tensor(shape));
  const Dim outer = product_before(shape, axis);
  const Dim inner = product_after(shape, axis);
  const Dim total = std::exchange(shape[axis], PackedSequence::kVaries);
  if (outer == 1) return {as_vector(x), shapes, shape};
  const Tensor rows = packed_rows(lengths, outer, total);
  return {as_vector(scatter_slices(repeated(0, {outer * total, inner}, x.dtype()), {&rows, 1},
                                   reshape(x, {outer, total, inner}), Combine::replace)),
          shapes, shape};
}

Tensor cat_packed(const PackedSequence& sequence, int64_t axis) {
  Shape shape = known_item_shape(sequence);
  axis = wrap_axis("concat", axis, std::ssize(shape));
  if (shape[axis] != PackedSequence::kVaries)
    return flatten(stack_packed(sequence, axis), axis, axis + 1);
  const Tensor lengths = select(sequence.shapes, 1, axis);
  shape[axis] = read_sizes(sum(lengths))[0];
  shape = shape_of_all(sequence, shape);
  const Dim outer = product_before(shape, axis);
  if (outer == 1) return reshape(sequence.values, shape);
  const Tensor rows = reshape(sequence.values, {outer * shape[axis], product_after(shape, axis)});
  return reshape(index_select(rows, 0, packed_rows(lengths, outer, shape[axis])), shape);
}

PackedSequence unbind_packed(const Tensor& x, int64_t axis) {
  Shape shape = x.shape();
  shape.erase(axis);
  return {as_vector(movedim(x, axis, 0)),
          expand(sizes_tensor(shape), {x.dim(axis), std::ssize(shape)}), shape};
}

Tensor stack_packed(const PackedSequence& sequence, int64_t axis) {
  Shape shape = shape_of_all(sequence, known_item_shape(sequence));
  shape.insert(0, sequence.length());
  return movedim(reshape(sequence.values, shape), 0, axis);
}

}  // namespace upslope::onnx
