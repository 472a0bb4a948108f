#include "autograd/forward_mode.h"

#include <cmath>
#include <unordered_set>

#include "autograd/function.h"
#include "autograd/history.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "ops/dispatch/devices.h"
#include "upslope/autograd.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

// A gradient for the output whose values have no pattern, and take no random numbers.
Tensor probe_for(const Node::Output& output) {
  const Tensor values = sin(square(arange(product(output.shape), DType::float32)) + 1);
  return make_variable(
      to_device(cast(reshape(values, output.shape), output.dtype), *output.device));
}

// For the result of a linear map of variables. Only zeros can rightly have no history.
bool is_unrecorded(const Tensor& result) {
  return result.defined() && !result.requires_grad() && jit_tracer() == nullptr &&
         any(result).item() != 0;
}

// The adjoint test: if backward is the linear map that its record says, <J^T u, v> = <u, J v>.
class AdjointTest {
 public:
  void add_input(const Tensor& gradient, const Tensor& tangent) {
    add_products(gradient, tangent, 1);
    tangent_squares_ += sum_of_squares(tangent);
  }
  void add_output(const Tensor& probe, const Tensor& tangent) {
    add_products(probe, tangent, -1);
    probe_squares_ += sum_of_squares(probe);
  }
  // The margin allows for a backward that computes in 16 bits, and for one whose terms cancel.
  bool fails() const {
    return std::abs(difference_) > std::sqrt(product_squares_) / 32 +
                                       4 * epsilon_ * std::sqrt(probe_squares_ * tangent_squares_);
  }

 private:
  static Tensor widened(const Tensor& x) { return cast(x.detach(), compute_type(x.dtype())); }
  static double sum_of_squares(const Tensor& x) { return sum(square(widened(x))).item(); }

  void add_products(const Tensor& a, const Tensor& b, double sign) {
    const Tensor products = widened(a) * widened(to_device(b, device_of(a)));
    difference_ += sign * sum(products).item();
    product_squares_ += sum_of_squares(products);
    if (compute_type(b.dtype()) != b.dtype()) epsilon_ = 0x1p-7;
  }

  double difference_ = 0;
  double product_squares_ = 0;
  double probe_squares_ = 0;
  double tangent_squares_ = 0;
  double epsilon_ = 0x1p-23;
};

}  // namespace

Tensor make_variable(const Tensor& tensor) {
  if (is_traced(tensor)) fail("gradients cannot be taken inside a model that is exported");
  if (!is_floating(tensor.dtype()))
    fail("a derivative needs a floating input, and this one is {}", tensor.dtype());
  const auto node = make_builtin_node("VariableFunction", {&tensor, 1},
                                      [](const Step& step) { return Tensors{step.grad()}; });
  Tensor variable = tensor.detach();
  variable.impl().is_number = false;
  variable.impl().storage->is_independent = false;
  set_history(variable, node->add_output(variable));
  return variable;
}

bool reaches_before(TensorSpan tensors, const Tensor& variable) {
  const Node* const first = history_of(variable).node.get();
  std::vector<const Node*> pending;
  std::unordered_set<const Node*> seen{nullptr};
  const auto reach = [&](const Edge& edge) {
    if (seen.insert(edge.node.get()).second) pending.push_back(edge.node.get());
  };
  for (const Tensor& tensor : tensors) {
    if (tensor.defined()) reach(history_of(tensor));
  }
  while (!pending.empty()) {
    const Node* const node = pending.back();
    pending.pop_back();
    if (first == nullptr || node->sequence < first->sequence) return true;
    for (const Edge& edge : node->inputs) reach(edge);
  }
  return false;
}

Tensors FunctionNode::linearize(const Step& step) {
  const auto self = std::static_pointer_cast<FunctionNode>(shared_from_this());
  const auto node = make_builtin_node("JvpFunction", step.grads,
                                      [self](const Step& second) { return self->jvp(second); });
  // The placeholders are zeros, so these are the right values.
  Tensors gradients(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!step.needs[i]) {
      node->describe_output({});
      continue;
    }
    const Output& type = inputs[i].node->outputs[inputs[i].output];
    gradients[i] = to_device(zeros(input_shape(i), type.dtype), *type.device);
    set_history(gradients[i], node->add_output(gradients[i]));
  }
  return gradients;
}

// Here step.grads are the inputs' tangents, and step.needs says which outputs' are wanted.
Tensors FunctionNode::jvp(const Step& step) {
  const bool is_recorded = is_grad_enabled();
  std::vector<Edge> sources;
  for (Tensor& tangent : step.grads) {
    if (is_recorded && tangent.defined()) {
      tangent = make_variable(tangent);  // so that every recorded result has a history
      sources.push_back(history_of(tangent));
    }
    tangent = make_exclusive(std::move(tangent));
  }
  Tensors tangents = run_jvp(step);
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (!step.needs[i]) tangents[i] = {};
    if (tangents[i].defined() && !may_be_equal(tangents[i].shape(), outputs[i].shape)) {
      fail("{}: jvp returned a tangent of shape {} for output {}, whose shape is {}", name(),
           tangents[i].shape(), i, outputs[i].shape);
    }
    tangents[i] = make_exclusive(std::move(tangents[i]));
  }
  if (is_recorded && std::ranges::any_of(tangents, is_unrecorded)) {
    sources.insert(sources.end(), inputs.begin(), inputs.end());
    forbid_differentiation(tangents, sources,
                           name() + ": its jvp is not recorded, so it has no second derivative");
  } else if (is_recorded) {
    guard_second_derivative(tangents, std::move(sources), "jvp");
  }
  return tangents;
}

Tensors FunctionNode::run_jvp(const Step& step) {
  const auto refuse = [&](std::string_view reason) {
    fail("{}: forward mode needs a jvp method, since {}", name(), reason);
  };
  if (jit_tracer() != nullptr) refuse("jit cannot check that backward is differentiable");
  Tensors probes(outputs.size());
  Tensors used_probes;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (step.needs[i]) used_probes.push_back(probes[i] = probe_for(outputs[i]));
  }
  SmallVector<bool, 8> needs;
  for (const Tensor& tangent : step.grads) needs.push_back(tangent.defined());
  Tensors gradients;
  {
    const GradMode recorded(true);
    Tensors grads = probes;
    gradients = backward({.node = *this, .grads = grads, .needs = needs});
  }
  if (is_once_differentiable) refuse("its backward is marked once_differentiable");

  AdjointTest test;
  Tensors roots;
  BackwardOptions options{
      .retain_graph = true, .create_graph = is_grad_enabled(), .allow_unused = true};
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined()) continue;
    if (gradients[i].requires_grad()) {
      roots.push_back(gradients[i]);
      options.grad_outputs.push_back(expand(step.grads[i], gradients[i].shape()));
      test.add_input(gradients[i], options.grad_outputs.back());
    } else if (is_unrecorded(gradients[i])) {
      refuse("its backward is not recorded, as when it uses NumPy, detach or no_grad");
    }
  }
  const Tensors found = grad(roots, used_probes, options);
  Tensors tangents(outputs.size());
  for (size_t i = 0, next = 0; i < outputs.size(); ++i) {
    if (step.needs[i]) tangents[i] = found[next++];
    if (tangents[i].defined()) test.add_output(probes[i], tangents[i]);
  }
  if (test.fails()) refuse("its backward is not linear in its gradients, or is not all recorded");
  return tangents;
}

}  // namespace upslope::autograd
