#include "graph/recurrent_loop.h"

#include "graph/control_flow.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Tensors trace_recurrent_loop(const RecurrentCell& cell, const Tensor& x, const Tensors& start,
                             bool is_reversed) {
  // The loop reads its inputs in order, which takes no copy.
  const auto ordered = [&](const Tensor& t) { return is_reversed ? flip(t, 0) : t; };
  const Tensor terms = cell.input_term(ordered(x));
  const auto step = [&](const Tensor& time, const LoopState& state) {
    Tensors next = cell.next_state(index_select(terms, 0, time), state.carried);
    for (size_t i = 0; i < next.size(); ++i) next[i] = reshape(next[i], state.carried[i].shape());
    return LoopState{.carried = next, .stacked = {next[0]}};
  };
  LoopState end = trace_counted_loop(x.dim(0), start, step);
  end.carried.insert(0, ordered(end.stacked[0]));
  return end.carried;
}

}  // namespace

Tensors export_recurrent_loop(EagerTracer& exporter, const RecurrentCell& cell, const Tensor& x,
                              const Tensors& state, bool is_reversed) {
  RecurrentCell inner = cell;
  Tensors inputs = state;
  inputs.push_back(x);
  std::vector<Tensor*> weights;
  for (Tensor* weight : {&inner.input_weights, &inner.hidden_weights, &inner.input_bias,
                         &inner.hidden_bias, &inner.projection}) {
    if (!weight->defined()) continue;
    weights.push_back(weight);
    inputs.push_back(*weight);
  }
  // It is called on the examples, and then on the graph's values.
  return exporter.apply(inputs, [&](TensorSpan given) {
    const Tensors start(given.begin(), given.begin() + std::ssize(state));
    const Tensor& sequence = given[state.size()];
    for (size_t i = 0; i < weights.size(); ++i) *weights[i] = given[state.size() + 1 + i];
    return tracer() == nullptr ? recurrent_layer(inner, sequence, start, {{}, is_reversed})
                               : trace_recurrent_loop(inner, sequence, start, is_reversed);
  });
}

}  // namespace upslope
