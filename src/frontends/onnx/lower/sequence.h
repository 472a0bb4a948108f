// ONNX's sequences, which exist only in the importer. One whose length is known is a list of
// operands. Any other is packed into two tensors.
#pragma once

#include "frontends/onnx/lower/node.h"

namespace upslope::onnx {

struct PackedSequence {
  static constexpr int64_t kVaries = -1;

  Tensor values;  // all the items, flattened and joined
  Tensor shapes;  // int64 [items, rank]
  // The sizes that all items have in common, and kVaries for the rest. Nothing if there is surely
  // no item.
  std::optional<Shape> item_shape;

  Dim length() const { return shapes.dim(0); }
};

// It has one of the two forms, or both.
struct Sequence {
  DType dtype = DType::float32;
  std::optional<Outputs> items;
  std::optional<PackedSequence> packed;

  Dim length() const { return items ? Dim(std::ssize(*items)) : packed->length(); }
};

Operand sequence_operand(DType dtype, Outputs items);
Operand sequence_operand(PackedSequence packed);
// Throws if the operand is something else.
const Sequence& sequence_in(const Operand& operand);

PackedSequence pack(const Sequence& sequence);
// What the items of two sequences have in common.
std::optional<Shape> common_shape(const std::optional<Shape>& a, const std::optional<Shape>& b);
PackedSequence concatenated(const PackedSequence& a, const PackedSequence& b);
// `position` is a scalar, and a negative one counts from the end.
Tensor item_at(const PackedSequence& sequence, const Tensor& position);
// The items before the position, and those from `gap` places after it.
std::pair<PackedSequence, PackedSequence> cut(const PackedSequence& sequence,
                                              const Tensor& position, int64_t gap);

// The pieces of x that have these lengths along an axis, and the inverse of that.
PackedSequence split_packed(const Tensor& x, int64_t axis, const Tensor& lengths);
Tensor cat_packed(const PackedSequence& sequence, int64_t axis);
// The same for the slices of x, which lack the axis.
PackedSequence unbind_packed(const Tensor& x, int64_t axis);
Tensor stack_packed(const PackedSequence& sequence, int64_t axis);

}  // namespace upslope::onnx
