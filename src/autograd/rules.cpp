#include "autograd/rules.h"

#include <algorithm>

#include "autograd/program_gradient.h"
#include "core/error.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

Tensors elementwise_rule(const Call& call) {
  Tensors outputs = call.run();
  if (is_floating(outputs[0].dtype())) {
    record_elementwise(call.attrs.get<ProgramPtr>("program"), call.attrs.get<DType>("compute"),
                       call.inputs, outputs[0]);
  }
  return outputs;
}

// The engine takes each gradient to its input's device.
Tensors to_device_rule(const Call& call) {
  return call.record("ToFunction", call.run(), {},
                     [](const Step& step) { return Tensors{step.grad()}; });
}

Tensors call_and_record(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  static const Rules rules = [] {
    Rules all = {{&kElementwiseOp, elementwise_rule},

                 {&kToDeviceOp, to_device_rule}};
    add_layer_rules(all);
    add_loss_rules(all);
    add_movement_rules(all);
    add_reduction_rules(all);
    return all;
  }();
  if (std::ranges::none_of(inputs, [](const Tensor& x) { return history_of(x).node != nullptr; })) {
    return call_unrecorded(op, inputs, attrs);
  }
  if (const auto rule = rules.find(&op); rule != rules.end())
    return rule->second({op, inputs, attrs});
  if (op.body == nullptr) fail("{}: has no gradient; call it under no_grad", label_of(op, attrs));
  return op.body(inputs, attrs);
}

[[maybe_unused]] const bool kIsInstalled =
    (recorder() = {call_and_record, record_elementwise}, true);

}  // namespace

Tensors Call::run() const {
  const GradMode unrecorded(false);
  return call_unrecorded(op, inputs, attrs);
}

void Call::attach(Node& node, const Tensors& outputs, const Tensors& saved) const {
  for (const Tensor& output : outputs) {
    TensorImpl& impl = output.impl();
    if (impl.base) impl.view_origin = inputs[0].impl().view_origin;
    if (is_floating(output.dtype())) impl.history = node.add_output(output);
  }
  node.saved.reserve(saved.size());
  for (const Tensor& tensor : saved) node.save(tensor);
}

}  // namespace upslope::autograd
