#include "frontends/onnx/lower/operand_lists.h"

#include <algorithm>
#include <functional>

#include "frontends/onnx/lower/chooser.h"
#include "frontends/onnx/lower/sequence.h"

namespace upslope::onnx {

Tensors as_tensors(std::span<const Operand> operands) {
  Tensors tensors;
  for (const Operand& operand : operands) {
    if (operand.sequence && operand.sequence->items) {
      for (const Operand& item : *operand.sequence->items) tensors.push_back(item.data());
    } else if (operand.sequence) {
      tensors.push_back(operand.sequence->packed->values);
      tensors.push_back(operand.sequence->packed->shapes);
    } else if (!operand.is_absent) {
      tensors.push_back(operand.data());
    }
  }
  return tensors;
}

Outputs arranged_like(std::span<const Operand> pattern, TensorSpan tensors) {
  const auto take = [&](size_t count) {
    return std::exchange(tensors, tensors.subspan(count)).first(count);
  };
  Outputs operands;
  for (const Operand& like : pattern) {
    if (like.sequence && like.sequence->items) {
      operands.push_back(
          sequence_operand(like.sequence->dtype, as_outputs(take(like.sequence->items->size()))));
    } else if (like.sequence) {
      const TensorSpan pair = take(2);
      operands.push_back(sequence_operand({pair[0], pair[1], like.sequence->packed->item_shape}));
    } else {
      operands.push_back(
          like.is_absent ? like : Operand{.tensor = take(1)[0], .narrow_type = like.narrow_type});
    }
  }
  for (const Tensor& tensor : tensors) operands.push_back({tensor});
  return operands;
}

Outputs with_packed_sequences(std::span<const Operand> operands) {
  Outputs result;
  for (const Operand& operand : operands)
    result.push_back(operand.sequence ? sequence_operand(pack(*operand.sequence)) : operand);
  return result;
}

std::string kind_of(const Operand& operand) {
  if (!operand.sequence) return operand.is_absent ? "nothing" : "a tensor";
  return operand.sequence->items ? fmt::format("a sequence of {}", operand.sequence->items->size())
                                 : "a sequence";
}

bool widen_to_fit(Outputs& pattern, std::span<const Operand> others) {
  if (pattern.size() != others.size())
    fail("the subgraphs differ in their number of values: {} and {}", pattern.size(),
         others.size());
  bool has_changed = false;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (kind_of(pattern[i]) != kind_of(others[i]))
      fail("value {} is {} on one path, and {} on another", i, kind_of(pattern[i]),
           kind_of(others[i]));
    if (!pattern[i].sequence || pattern[i].sequence->items) continue;
    Sequence widened = *pattern[i].sequence;
    std::optional<Shape>& shape = widened.packed->item_shape;
    const std::optional<Shape>& other = others[i].sequence->packed->item_shape;
    std::optional<Shape> common = common_shape(shape, other);
    // With nothing to compare it with, a named size may be one that exists only in the subgraph.
    if (common && (!shape || !other))
      std::ranges::replace_if(*common, std::not_fn(follows_from_inputs), PackedSequence::kVaries);
    has_changed = has_changed || common != shape;
    shape = std::move(common);
    pattern[i].sequence = std::make_shared<Sequence>(std::move(widened));
  }
  return has_changed;
}

}  // namespace upslope::onnx
