#include "ops/movement/padding.h"

#include <algorithm>

#include "core/error.h"
#include "kernels/cpu/movement/padding.h"
#include "ops/creation.h"
#include "ops/movement/indexing.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr std::array<std::string_view, 3> kModes = {"edge", "reflect", "wrap"};

PadMode mode_of(const Attrs& attrs) {
  const auto* found = std::ranges::find(kModes, attrs.get<std::string>("mode"));
  if (found == kModes.end()) fail("pad: the mode is unknown to this release; update Upslope");
  return static_cast<PadMode>(found - kModes.begin());
}

// Maps positions beyond the ends of an axis to the elements that the padding copies.
Tensor folded(const Tensor& at, Dim length, PadMode mode) {
  if (mode == PadMode::edge) return clamp(at, 0, size_tensor(length - 1));
  if (mode == PadMode::wrap) return remainder(at, size_tensor(length));
  const Tensor period = size_tensor(max(2 * length - 2, 1));
  const Tensor phase = remainder(at, period);
  return minimum(phase, period - phase);
}

TensorTypes shape_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  TensorType result = inputs[0];
  for (const char* side : {"before", "after"}) {
    const auto& amounts = attrs.get<Shape>(side);
    if (amounts.size() != result.shape.size() ||
        std::ranges::any_of(amounts, [](Dim amount) { return surely_less(amount, 0); })) {
      fail("pad: the amounts {} do not fit {}", amounts, inputs[0].shape);
    }
    for (size_t axis = 0; axis < amounts.size(); ++axis)
      result.shape[axis] = result.shape[axis] + amounts[axis];
  }
  return {result};
}

Tensors body(TensorSpan inputs, const Attrs& attrs) {
  const auto& before = attrs.get<Shape>("before");
  const auto& after = attrs.get<Shape>("after");
  Tensor result = inputs[0];
  for (int64_t axis = 0; axis < result.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    const Dim size = result.dim(axis);
    const Tensor at = arange(before[axis] + size + after[axis]) - size_tensor(before[axis]);
    result = index_select(result, axis, folded(at, size, mode_of(attrs)));
  }
  return {result};
}

KernelPtr kernel(const Operands& operands, const Attrs& attrs) {
  if (operands.inputs[0].count() == 0) return nullptr;  // the body reports that
  // The kernel keeps an int64 for each position of the padding, outside the limits on tensors.
  constexpr int64_t kMaxPadding = 1 << 20;
  for (int64_t axis = 0; axis < operands.inputs[0].rank(); ++axis) {
    if (operands.outputs[0].sizes[axis] - operands.inputs[0].sizes[axis] > kMaxPadding)
      return nullptr;
  }
  return cpu::prepare_edge_padding(operands, attrs.integers("before"), mode_of(attrs));
}

}  // namespace

const Op kPadEdgesOp{
    .name = "pad_edges",
    .attributes = {"before", "after", "mode"},
    .shape_rule = shape_rule,
    .body = body,
    .kernel = kernel,
    .output_order = [](std::span<const Layout> inputs, const Ints&,
                       const Attrs&) { return axis_order(inputs[0]); },
};
static const OpRegistration kRegistration{&kPadEdgesOp};

Shape positive_parts(Shape amounts) {
  for (Dim& amount : amounts) amount = max(amount, 0);
  return amounts;
}

Shape negative_parts(Shape amounts) {
  for (Dim& amount : amounts) amount = min(amount, 0);
  return amounts;
}

Tensor pad_edges(const Tensor& x, const Shape& before, const Shape& after, PadMode mode) {
  Tensor inside = pad(x, negative_parts(before), negative_parts(after), 0);
  const Shape none(x.rank(), 0);
  if (positive_parts(before) == none && positive_parts(after) == none) return inside;
  return call_one(kPadEdgesOp, {inside},
                  {{"before", positive_parts(before)},
                   {"after", positive_parts(after)},
                   {"mode", std::string(kModes.at(static_cast<size_t>(mode)))}});
}

Tensor fold_edges(const Tensor& padded, const Attrs& attrs) {
  const Ints before = attrs.integers("before");
  const Ints after = attrs.integers("after");
  Tensor result = padded;
  for (int64_t axis = 0; axis < result.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    const int64_t size = result.size(axis) - before[axis] - after[axis];
    const Tensor steps = arange(before[axis] + after[axis]);
    const Tensor borders = where(lt(steps, before[axis]), steps, steps + size);
    result = index_add(narrow(result, axis, before[axis], size), axis,
                       folded(borders - before[axis], size, mode_of(attrs)),
                       index_select(result, axis, borders));
  }
  return result;
}

}  // namespace upslope
