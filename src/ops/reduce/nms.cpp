#include "ops/reduce/nms.h"

#include <algorithm>

#include "core/error.h"
#include "kernels/cpu/reduce/nms.h"
#include "ops/dispatch/call.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

TensorTypes suppress_rule(std::span<const TensorType> inputs, const Attrs&) {
  const Shape& scores = inputs[1].shape;
  bool fits = scores.size() == 3 && may_be_equal(inputs[0].shape, {scores[0], scores[2], 4});
  for (size_t i = 0; i < inputs.size(); ++i) {
    fits = fits && inputs[i].dtype == (i == 2 ? DType::int64 : DType::float32) &&
           (i < 2 || inputs[i].rank() == 0);
  }
  if (!fits) fail("suppress: the boxes {} do not fit the scores {}", inputs[0].shape, scores);
  return {{DType::int64, scores}};
}

const Op kSuppressOp{
    .name = "suppress",
    .min_inputs = 5,
    .shape_rule = suppress_rule,
    .kernel =
        [](const Operands& operands, const Attrs&) {
          return cpu::prepare_nms(operands, cpu::BoxFormat::lower_and_upper_corner);
        },
    .needs_contiguous_inputs = true,
};

TensorTypes nms_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  TensorTypes outputs = suppress_rule(inputs, attrs);
  const Dim count = product(attrs.get<Shape>("count"));
  const Dim boxes = std::exchange(outputs[0].shape[2], count);
  if (surely_less(boxes, count)) fail("suppress: cannot choose {} of {} boxes", count, boxes);
  return outputs;
}

Tensors nms_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor first = narrow(inputs[0], -1, 0, 2);
  const Tensor second = narrow(inputs[0], -1, 2, 2);
  Tensors operands(inputs.begin(), inputs.end());
  operands[0] = attrs.integer("centered") != 0
                    ? cat({first - second / 2, first + second / 2}, -1)
                    : cat({minimum(first, second), maximum(first, second)}, -1);
  return {narrow(call_one(kSuppressOp, operands), 2, 0, product(attrs.get<Shape>("count")))};
}

// Its kernel converts only the boxes that it reaches, and fills only `count` places of each row.
const Op kNmsOp{
    .name = "nms",
    .min_inputs = 5,
    .attributes = {"centered", "count"},
    .shape_rule = nms_rule,
    .body = nms_body,
    .kernel =
        [](const Operands& operands, const Attrs& attrs) {
          return cpu::prepare_nms(operands, attrs.integer("centered") != 0
                                                ? cpu::BoxFormat::center_and_size
                                                : cpu::BoxFormat::opposite_corners);
        },
    .needs_contiguous_inputs = true,
};

const OpRegistration kRegistration{&kSuppressOp, &kNmsOp};

}  // namespace

Tensor non_max_suppression(const Tensor& boxes, bool are_centered, const Tensor& scores,
                           const Tensor& max_chosen, const Tensor& max_iou,
                           const Tensor& min_score) {
  const auto as_float = [](const Tensor& x) { return cast(x, DType::float32); };
  const Tensor most = cast(max_chosen, DType::int64);
  Dim count = scores.dim(-1);
  if (!is_traced(most) && most.item() < INT32_MAX)
    count = min(count, static_cast<int64_t>(std::max(most.item(), 0.0)));
  return call_one(kNmsOp,
                  {as_float(boxes), as_float(scores), most, as_float(max_iou), as_float(min_score)},
                  {{"centered", int64_t{are_centered ? 1 : 0}}, {"count", Shape{count}}});
}

}  // namespace upslope
