#include "jit/compiled_call.h"

#include "autograd/history.h"
#include "ops/random.h"

namespace upslope::jit {
namespace {

Tensor make_leftover(const Leftover& leftover, Tensor tensor, const DimBindings& sizes) {
  using Relation = Leftover::Relation;
  if (leftover.relation == Relation::itself) return tensor;
  const GradMode mode(leftover.relation == Relation::view && leftover.requires_grad);
  DimBindings bindings = DimBindings::inside(sizes);
  const Tensor base = tensor;
  for (const auto& [op, attrs] : leftover.steps)
    tensor = call_one(*op, {tensor}, attrs.bound(bindings));
  if (leftover.relation == Relation::view) return tensor;
  tensor = alias_of(tensor);
  if (leftover.is_differentiable && leftover.is_shared) {
    // As for a Function, a recorded write to it would bypass the node.
    static const auto origin = std::make_shared<const std::string>("was returned by jitted code");
    set_base(tensor, base);
    tensor.impl().view_origin = origin;
  }
  return tensor;
}

}  // namespace

Results CompiledCall::run(TensorSpan inputs, DimBindings& sizes) const {
  Tensors replays;
  try {
    for (const Replayed& effect : replayed) replays.push_back(effect.run());
    return run_with(inputs, replays, sizes);
  } catch (const std::exception&) {
    for (size_t i = replays.size(); i-- > 0;) replayed[i].undo();
    throw;
  }
}

Results CompiledCall::run_with(TensorSpan inputs, TensorSpan replays, DimBindings& sizes) const {
  Tensors operands;
  for (const auto& [kind, index] : feeds) {
    operands.push_back(kind == Feed::Kind::input ? inputs[index]
                       : kind == Feed::Kind::replayed
                           ? replays[index]
                           : to_tensor(take_draws(sizes.apply(draws).number())));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!signature.inputs[i].is_written) continue;
    const std::shared_ptr<Storage>& storage = inputs[i].impl().storage;
    autograd::take_snapshots(storage);
    storage->note_write();
    storage->is_independent = false;
  }
  // Old gradients go first, so that the new ones can take their memory.
  for (const Effect& effect : effects) {
    if (effect.replaces_grad) inputs[effect.input].set_grad({});
  }
  return deliver(inputs, operands, forward->run(operands, sizes), sizes);
}

Results CompiledCall::deliver(TensorSpan inputs, TensorSpan operands, Tensors outputs,
                              const DimBindings& sizes, Tensors made) const {
  for (size_t i = 0; i < output_devices.size(); ++i)
    outputs[i] = mirror_on(*output_devices[i], outputs[i]);
  for (const Effect& effect : effects) {
    if (effect.requires_grad == true) inputs[effect.input].set_requires_grad(true);
  }
  std::shared_ptr<autograd::Node> node;
  if (backward) {
    node = make_backward_node(backward, sizes);
    Tensors sources;
    for (const size_t input : graded) sources.push_back(inputs[input]);
    node->connect(sources);
    node->saved.reserve(saved.size());
    for (const auto& [source, index, on_write] : saved) {
      using enum SavedPlace::Source;
      const TensorSpan tensors = source == input ? inputs : source == feed ? operands : outputs;
      node->saved.emplace_back(tensors[index],
                               /*allows_writes=*/on_write == SavedPlace::OnWrite::copy);
    }
  }

  made.resize(leftovers.size());
  for (size_t i = 0; i < leftovers.size(); ++i) {
    const Leftover& leftover = leftovers[i];
    Tensor& tensor = made[i];
    if (tensor.defined()) {
      if (leftover.is_differentiable) node->describe_output(tensor);
      continue;
    }
    const bool is_input = leftover.base == Leftover::Base::input;
    const TensorSpan bases = is_input                                  ? inputs
                             : leftover.base == Leftover::Base::output ? outputs
                                                                       : made;
    tensor = make_leftover(leftover, bases[leftover.index], sizes);
    if (!leftover.is_differentiable) continue;
    autograd::set_history(tensor, node->add_output(tensor));
    if (is_input && leftover.relation == Leftover::Relation::itself)
      ++tensor.impl().recorded_writes;
  }

  for (const Effect& effect : effects) {
    const Tensor& input = inputs[effect.input];
    if (effect.data) autograd::set_data(input, made[*effect.data]);
    if (effect.replaces_grad) input.set_grad(effect.grad ? made[*effect.grad] : Tensor());
    if (effect.requires_grad == false) input.set_requires_grad(false);
  }
  Results delivered{.form = form};
  if (!result_sizes.empty()) delivered.sizes = DimBindings::inside(sizes).apply(result_sizes);
  for (const size_t leftover : results) delivered.tensors.push_back(made[leftover]);
  return delivered;
}

}  // namespace upslope::jit
