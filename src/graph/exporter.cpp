#include "graph/exporter.h"

#include <algorithm>

#include "core/error.h"
#include "ops/control.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {

// What a proxy stands for. A write replaces `value` and `example`; it never changes their elements.
struct Exporter::State {
  Tensor value;  // a traced tensor of the builder, or a constant
  Tensor example;
  bool is_captured = false;  // the tensor has data of its own, which outlives the traced call

  // A view is `op` with `attrs`, applied to `source`.
  StatePtr source;
  const Op* op = nullptr;
  Attrs attrs;
  // For a base: how often it has been written to. For a view: the base's count when it was taken.
  uint64_t writes = 0;

  State& base() {
    State* state = this;
    while (state->source) state = state->source.get();
    return *state;
  }
};

Tensor Exporter::proxy(StatePtr state) const {
  Tensor tensor = traced_tensor(type_of(state->value), trace_, -1);
  tensor.impl().storage = state->example.impl().storage;
  tensor.impl().stands_for = std::move(state);
  return tensor;
}

Tensor Exporter::add_input(const std::string& name, const Shape& shape, const Tensor& example) {
  for (int64_t axis = 0; axis < example.rank(); ++axis) {
    if (!shape[axis].is_number()) example_sizes_.bind(shape[axis], example.dim(axis));
  }
  return proxy(
      std::make_shared<State>(State{.value = builder_.add_input(name, {example.dtype(), shape}),
                                    .example = mirror_on(cpu_device(), example)}));
}

void Exporter::add_output(const std::string& name, const Tensor& tensor) {
  const Tensor value = state_of(tensor)->value;
  const TracerScope building(&builder_);
  builder_.add_output(name, value);
}

Exporter::StatePtr Exporter::state_of(const Tensor& tensor) {
  const TensorImpl& impl = tensor.impl();
  if (is_traced(tensor)) {
    auto state = std::static_pointer_cast<State>(impl.stands_for);
    if (impl.trace != trace_) {
      fail("the tensor was kept from an earlier export, and has no value; compute it again");
    }
    refresh(*state);
    return state;
  }
  if (const auto found = captured_.find(tensor.shared_impl()); found != captured_.end()) {
    return found->second;
  }
  // NumPy may write to such memory between one use and the next.
  const bool may_change = impl.storage->has_outside_writers();
  const TracerScope untraced(nullptr);
  Tensor constant = mirror_on(cpu_device(), may_change ? clone(tensor.detach()) : tensor.detach());
  auto state =
      std::make_shared<State>(State{.value = constant, .example = constant, .is_captured = true});
  if (!may_change && !impl.is_number) captured_[tensor.shared_impl()] = state;
  return state;
}

void Exporter::refresh(State& view) {
  if (!view.source || view.writes == view.base().writes) return;
  const StatePtr again = state_of(record(*view.op, Tensors{proxy(view.source)}, view.attrs)[0]);
  view.value = again->value;
  view.example = again->example;
  view.writes = view.base().writes;
}

Tensors Exporter::run_both(TensorSpan inputs, Function on_examples, Function on_values,
                           bool can_fold) {
  Tensors values;
  Tensors examples;
  for (const Tensor& input : inputs) {
    const StatePtr state = state_of(input);
    values.push_back(alias_of(state->value));
    examples.push_back(alias_of(state->example));
    values.back().impl().is_number = examples.back().impl().is_number = input.impl().is_number;
    // Pass the tensor itself where possible: the builder deduplicates constants by their address.
    if (!input.impl().is_number && !state->value.impl().is_number) values.back() = state->value;
  }
  const GradMode unrecorded(false);
  {
    const TracerScope untraced(nullptr);
    examples = on_examples(examples);
  }
  const TracerScope building(&builder_);
  values = can_fold && std::ranges::none_of(values, is_traced) ? examples : on_values(values);
  Tensors outputs;
  for (size_t i = 0; i < values.size(); ++i) {
    for (int64_t axis = 0; axis < values[i].rank(); ++axis) {
      const Dim size = example_sizes_.apply(values[i].dim(axis));
      if (parts_of(size).op == DimOp::name) example_sizes_.bind(size, examples[i].dim(axis));
    }
    outputs.push_back(
        proxy(std::make_shared<State>(State{.value = values[i], .example = examples[i]})));
  }
  return outputs;
}

Tensors Exporter::apply(TensorSpan inputs, Function function) {
  return run_both(inputs, function, function, /*can_fold=*/false);
}

Tensors Exporter::record(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  // The parts of a split are views, so each is recorded as a slice of its own.
  if (&op == &kSplitOp) return op.body(inputs, attrs);
  const auto on_examples = [&](TensorSpan examples) -> Tensors {
    if (&op == &kReadSizesOp) {
      const Shape sizes = read_sizes(examples[0]);
      for (size_t i = 0; i < sizes.size(); ++i)
        example_sizes_.bind(attrs.get<Shape>("names")[i], sizes[i]);
      return {};
    }
    Attrs bound = attrs.bound(example_sizes_);
    if (&op == &kCustomOp) bind_custom_operator(bound, custom_);
    return call_unrecorded(op, examples, bound);
  };
  const auto on_values = [&](TensorSpan values) {
    if (is_plain_copy(op, values, attrs)) return Tensors{values[0]};
    const std::string name = fmt::format("{}_{}", label_of(op, attrs), ++node_count_);
    builder_.set_node_name(name);
    Tensors results = builder_.record(op, values, attrs);
    if (!results.empty()) builder_.set_value_name(results[0], name);
    return results;
  };
  Tensors outputs =
      run_both(inputs, on_examples, on_values, op.can_fold && !attrs.has_named_sizes());
  if (op.view == nullptr) return outputs;
  const StatePtr source = state_of(inputs[0]);
  State& view = *std::static_pointer_cast<State>(outputs[0].impl().stands_for);
  // A reshape may have had to copy, and is then no view.
  if (view.example.impl().storage == source->example.impl().storage) {
    view.source = source;
    view.op = &op;
    view.attrs = attrs;
    view.writes = source->base().writes;
    outputs[0].impl().storage = inputs[0].impl().storage;
  }
  return outputs;
}

void Exporter::write(const Tensor& target, const Tensor& value) {
  StatePtr state = state_of(target);
  if (state->base().is_captured) {
    fail(
        "a model has no state, so it cannot change a tensor that was made before the call or that "
        "shares NumPy's memory; change a clone");
  }
  Tensor part = expand(cast(value, target.dtype()), target.shape());
  for (; state->source; state = state->source) {
    if (layout_of(state->example).repeats_elements()) {
      fail("several elements of the tensor are one in memory, as after expand; write to a clone");
    }
    part = write_through_view(*state->op, state->attrs, proxy(state->source), part);
  }
  const StatePtr written = state_of(part);
  // The new example keeps the old one's memory order, which decides whether a reshape is a view.
  const TracerScope untraced(nullptr);
  const Tensor example = allocate_tensor(dense_like(layout_of(state->example)));
  overwrite(example, written->example);
  state->value = written->value;
  state->example = example;
  ++state->writes;
}

Tensor Exporter::adopt(const Tensor& fresh) {
  if (is_traced(fresh)) return fresh;
  const Tensor constant = mirror_on(cpu_device(), fresh.detach());
  return proxy(std::make_shared<State>(State{.value = constant, .example = constant}));
}

Tensor Exporter::example_of(const Tensor& tensor) { return state_of(tensor)->example; }

Tensor Exporter::known(const Tensor& tensor) {
  const StatePtr state = state_of(tensor);
  return is_traced(state->value) ? tensor : state->example;
}

}  // namespace upslope
