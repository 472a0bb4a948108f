// The Recorder's part that concerns the tensors which existed before the call.
#include <algorithm>

#include "autograd/history.h"
#include "jit/recorder.h"

namespace upslope::jit {

Recorder::Recorder(Host& host, TensorSpan arguments, const DynamicAxes& dynamic_axes)
    : refusal(host), host_(host) {
  signature.argument_count = arguments.size();
  signature.is_grad_enabled = is_grad_enabled();
  for (size_t index = 0; index < arguments.size(); ++index) {
    Shape shape = arguments[index].shape();
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (dynamic_axes.contains({index, axis}))
        shape[axis] = sizes.name_input_size(shape[axis].number());
    }
    add_input(arguments[index], {.index = index, .name = host.name_of_argument(index)}, shape);
  }
}

Region& Recorder::add_input(const Tensor& tensor, Input input, const Shape& shape) {
  const JitScope unseen(nullptr);
  const TensorImpl& impl = tensor.impl();
  if (impl.storage->apparent_order) host_.settle_order(tensor);
  // A write in the trace would take them, and leave an outer graph with pending copies.
  autograd::take_snapshots(impl.storage);
  const size_t position = inputs.size();
  input.layout = impl.layout;
  input.shape = shape;
  input.device = &device_of(tensor);
  input.requires_grad = tensor.requires_grad();
  input.same_tensor = input_of_.try_emplace(&impl, position).first->second;
  input.same_elements = position;
  for (auto [other, end] = inputs_in_.equal_range(impl.storage.get()); other != end; ++other) {
    if (are_aliases(tensor, inputs[other->second].elements)) input.same_elements = other->second;
  }
  TracedInput& traced =
      inputs.emplace_back(TracedInput{.tensor = tensor,
                                      .elements = alias_of(tensor),
                                      .history = autograd::history_of(tensor),
                                      .frozen = impl.frozen,
                                      .recorded_writes = impl.recorded_writes,
                                      .role = Role::of(tensor),
                                      .saves = impl.storage->saves,
                                      .is_first_used_by_backward = forward_memories_.has_value()});
  if (traced.history.node) inputs_from_.emplace(traced.history.node.get(), position);
  if (input.same_elements == position) {
    inputs_in_.emplace(impl.storage.get(), position);
    const Tensor value = add_feed(forward, {Feed::Kind::input, position}, traced.elements, shape);
    traced.region = &memory_.add_memory(tensor, shape, Memory::Content::pending, value);
    traced.region->memory->input = position;
  } else {
    traced.region = inputs[input.same_elements].region;
    input.shape = traced.region->shape;
    memory_.assign(tensor, *traced.region);
  }
  signature.inputs.push_back(std::move(input));
  return *traced.region;
}

Region& Recorder::region_of(const Tensor& tensor) {
  if (memory_.has(tensor)) return memory_.region_of(tensor);
  if (is_traced(tensor)) refusal.raise("it uses a tensor of an export");
  const Input input{.source = Input::Source::captured,
                    .captured = tensor.shared_impl(),
                    .name = "a captured tensor"};
  return add_input(tensor, input, to_shape(tensor.impl().layout.sizes));
}

Shape Recorder::shape_of(const autograd::Edge& edge) {
  for (auto [entry, end] = inputs_from_.equal_range(edge.node.get()); entry != end; ++entry) {
    const TracedInput& input = inputs[entry->second];
    if (input.history == edge) return sizes.simplified(input.region->shape);
  }
  return sizes.simplified(edge.node->outputs[edge.output].shape);
}

TracedInput* Recorder::find_input(const TensorImpl* tensor) {
  const auto found = input_of_.find(tensor);
  return found != input_of_.end() ? &inputs[found->second] : nullptr;
}

void Recorder::note_role(const Tensor& tensor) {
  note_use(tensor);
  if (const auto found = input_of_.find(&tensor.impl()); found != input_of_.end())
    signature.inputs[found->second].role = inputs[found->second].role;
}

// Each call's grad() is another tensor, so the signature finds it through its owner.
void Recorder::note_grad(const Tensor& tensor, bool is_read) {
  const Shape shape = region_of(tensor).shape;
  TracedInput* const owner = find_input(&tensor.impl());
  if (owner == nullptr) return;
  if (forward_memories_)
    refusal.raise("its backward uses `grad` of a tensor that was made before the call");
  if (owner->grad) return;
  const Tensor grad = tensor.impl().grad;
  owner->grad = grad;
  if (!is_read) return;
  const size_t index = input_of_.at(&tensor.impl());
  signature.inputs[index].has_grad = grad.defined();
  if (!grad.defined()) return;
  add_input(grad,
            {.source = Input::Source::grad,
             .index = index,
             .name = signature.inputs[index].name + ".grad"},
            shape);
}

void Recorder::note_node(const autograd::Node& node, bool runs_backward) {
  has_run_backward_pass |= !forward_memories_;
  for (auto [entry, end] = inputs_from_.equal_range(&node); entry != end; ++entry) {
    const size_t i = entry->second;
    const TracedInput& input = inputs[i];
    signature.inputs[i].role = input.role;
    if (input.role.has_hooks)
      return refuse(
          fmt::format("its backward pass would run a hook on {}", signature.inputs[i].name));
    if (runs_backward) {
      return refuse(fmt::format(
          "its backward pass goes on into the history of {}; detach that, or compute it inside",
          signature.inputs[i].name));
    }
  }
}

// A hook is traced like any other code. If that should fail, it would run twice in a fallback.
void Recorder::note_hook(const Tensor& tensor) {
  if (find_input(&tensor.impl()) != nullptr)
    return refuse("it registers a hook on a tensor that was made before the call");
  if (host_.falls_back) refuse("it registers a hook, or retains a gradient");
}

bool Recorder::has_live_leaf() {
  return std::ranges::any_of(memory_.live_tensors(), [&](const Tensor& tensor) {
    const autograd::Edge& history = tensor.impl().history;
    return history.node && history.node->is_leaf() && find_input(&tensor.impl()) == nullptr;
  });
}

void Recorder::restore_inputs() {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TracedInput& input = inputs[i];
    if (signature.inputs[i].same_tensor != i) continue;
    TensorImpl& impl = input.tensor.impl();
    impl.storage = input.elements.impl().storage;
    impl.layout = input.elements.impl().layout;
    impl.offset = input.elements.impl().offset;
    impl.history = input.history;
    impl.frozen = input.frozen;
    impl.recorded_writes = input.recorded_writes;
    if (input.history.node && input.history.node->is_leaf()) {
      autograd::Node::Output& leaf = input.history.node->outputs[0];
      leaf.shape = to_shape(impl.layout.sizes);
      leaf.grad_owner = input.tensor.shared_impl();
    }
    if (input.grad) impl.grad = *input.grad;
  }
}

}  // namespace upslope::jit
