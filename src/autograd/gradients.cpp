#include "autograd/gradients.h"

#include <algorithm>

#include "autograd/elementwise_gradients.h"
#include "core/error.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

Tensors differentiate_elementwise(const Call& call) {
  Tensors outputs = call.run();
  if (is_floating(outputs[0].dtype())) {
    record_elementwise(call.attrs.get<ProgramPtr>("program"), call.attrs.get<DType>("compute"),
                       call.inputs, outputs[0]);
  }
  return outputs;
}

// The gradient passes through unchanged, since the engine moves it to its input's device.
Tensors differentiate_to_device(const Call& call) {
  return call.record("ToFunction", call.run(), {},
                     [](const Step& step) { return Tensors{step.grad()}; });
}

// Receives each operator call that has an input which may require a gradient.
Tensors call_and_record(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  static const Formulas formulas = [] {
    Formulas all = {{&kElementwiseOp, differentiate_elementwise},
                    {&kToDeviceOp, differentiate_to_device}};
    add_linalg_gradients(all);
    add_loss_gradients(all);
    add_movement_gradients(all);
    add_normalization_gradients(all);
    add_product_gradients(all);
    add_recurrent_gradients(all);
    add_reduction_gradients(all);
    add_sampling_gradients(all);
    add_softmax_gradients(all);
    add_special_gradients(all);
    add_window_gradients(all);
    return all;
  }();
  // A stale view may turn out to require none.
  if (std::ranges::none_of(inputs, [](const Tensor& x) { return history_of(x).node != nullptr; })) {
    return call_unrecorded(op, inputs, attrs);
  }
  if (const auto found = formulas.find(&op); found != formulas.end()) {
    return found->second({.op = op, .inputs = inputs, .attrs = attrs});
  }
  if (op.body == nullptr) fail("{}: has no gradient; call it under no_grad", label_of(op, attrs));
  return op.body(inputs, attrs);
}

// The ops layer cannot depend on this one, so the hooks are installed when the library is loaded.
[[maybe_unused]] const bool kIsInstalled = [] {
  recorder() = {.call = call_and_record, .record_elementwise = record_elementwise, .copy = copy_};
  return true;
}();

}  // namespace

Tensors Call::run() const {
  const GradMode unrecorded(false);
  return call_unrecorded(op, inputs, attrs);
}

void Call::attach(Node& node, const Tensors& outputs, const Tensors& saved) const {
  for (const Tensor& output : outputs) {
    TensorImpl& impl = output.impl();
    // run() had grad mode off, and may have marked a view as made under no_grad. Undo that.
    if (impl.base) impl.view_origin = inputs[0].impl().view_origin;
    if (is_floating(output.dtype())) impl.history = node.add_output(output);
  }
  node.saved.reserve(saved.size());
  for (const Tensor& tensor : saved) node.save(tensor);
}

}  // namespace upslope::autograd
