#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "graph/control_flow.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

// One direction of an RNN, GRU or LSTM node.
class Layer {
 public:
  Layer(const Node& node, int64_t direction, const std::vector<std::string>& usual_activations)
      : node_(node),
        direction_(direction),
        activations_(node.has("activations") ? node.texts("activations") : usual_activations),
        first_activation_(node.has("activations") ? direction * usual_activations.size() : 0) {
    if (activations_.size() < first_activation_ + usual_activations.size())
      fail("there are too few activations");
  }

  const Node& node() const { return node_; }
  // This direction's part of an input.
  Tensor weights(size_t index) const { return select(node_.input(index), 0, direction_); }
  Dim width() const { return node_.input(2).dim(2); }

  Tensor gates(const Tensor& all, int64_t axis, int64_t first, int64_t count = 1) const {
    return narrow(all, axis, width() * first, width() * count);
  }

  // The bias of the input's product, 0, or of the state's, 1.
  Tensor bias(int64_t which) const {
    const Dim length = node_.input(1).dim(1);
    return node_.has_input(3) ? narrow(weights(3), 0, length * which, length)
                              : repeated(0, {length}, node_.input(0).dtype());
  }

  Tensor from_state(const Tensor& state, int64_t first, int64_t count) const {
    return matmul(state, transpose(gates(weights(2), 0, first, count), 0, 1)) +
           gates(bias(1), 0, first, count);
  }

  Tensor clipped(const Tensor& x) const {
    return node_.has("clip") ? clamp(x, -node_.real("clip"), node_.real("clip")) : x;
  }

  // The activations that have parameters take them from two lists, in turn.
  Tensor apply(size_t which, const Tensor& x) const {
    std::map<std::string, size_t> taken;
    const auto next = [&](const char* name, double fallback) -> double {
      const std::string list = std::string("activation_") + name;
      const std::vector<float> values = node_.has(list) ? node_.reals(list) : std::vector<float>();
      const size_t index = taken[name]++;
      return index < values.size() ? values[index] : fallback;
    };
    for (size_t earlier = 0; earlier < first_activation_ + which; ++earlier)
      activate(activations_[earlier], 0.0, next);
    return activate(activations_[first_activation_ + which], x, next);
  }

 private:
  const Node& node_;
  int64_t direction_;
  std::vector<std::string> activations_;
  size_t first_activation_;
};

// From the input's product with its weights, and the state, to the next state.
using Cell = Tensors (*)(const Layer& layer, const Tensor& input, const Tensors& state);

Tensors rnn_cell(const Layer& layer, const Tensor& input, const Tensors& state) {
  return {layer.apply(0, layer.clipped(input + layer.from_state(state[0], 0, 1)))};
}

Tensors gru_cell(const Layer& layer, const Tensor& input, const Tensors& state) {
  const Tensor& hidden = state[0];
  const Tensor both =
      layer.apply(0, layer.clipped(layer.gates(input, 1, 0, 2) + layer.from_state(hidden, 0, 2)));
  const Tensor update = layer.gates(both, 1, 0);
  const Tensor reset = layer.gates(both, 1, 1);
  const Tensor recalled = layer.node().flag("linear_before_reset")
                              ? reset * layer.from_state(hidden, 2, 1)
                              : layer.from_state(reset * hidden, 2, 1);
  return {(1 - update) * layer.apply(1, layer.clipped(layer.gates(input, 1, 2) + recalled)) +
          update * hidden};
}

// The gates are in the order input, output, forget, cell.
Tensors lstm_cell(const Layer& layer, const Tensor& input, const Tensors& state) {
  const Tensor sums = input + layer.from_state(state[0], 0, 4);
  const auto gate = [&](int64_t index, const Tensor& memory) {
    Tensor sum = layer.gates(sums, 1, index);
    if (layer.node().has_input(7)) sum = sum + layer.gates(layer.weights(7), 0, index) * memory;
    return layer.apply(0, layer.clipped(sum));
  };
  const Tensor admitted = gate(0, state[1]);
  const Tensor kept = layer.node().flag("input_forget") ? 1 - admitted : gate(2, state[1]);
  const Tensor memory =
      kept * state[1] + admitted * layer.apply(1, layer.clipped(layer.gates(sums, 1, 3)));
  return {gate(1, memory) * layer.apply(2, memory), memory};
}

// Returns the hidden state at each time, and then the last state.
Tensors run_direction(const Layer& layer, Cell cell, const Tensor& x, const Tensors& start,
                      bool is_reversed) {
  const Tensor inputs = matmul(x, transpose(layer.weights(1), 0, 1)) + layer.bias(0);
  const Tensor lengths = layer.node().optional_input(4);
  const auto step = [&](const Tensor& iteration, const LoopState& state) {
    const Tensor time = is_reversed ? size_tensor(x.dim(0) - 1) - iteration : iteration;
    Tensors next = cell(layer, index_select(inputs, 0, time), state.carried);
    for (size_t i = 0; i < next.size(); ++i) next[i] = reshape(next[i], state.carried[i].shape());
    if (!lengths.defined()) return LoopState{true, next, {next[0]}};
    const Tensor is_live = lt(time, reshape(lengths, {x.dim(1), 1}));
    const Tensor output = where(is_live, next[0], 0);
    for (size_t i = 0; i < next.size(); ++i) next[i] = where(is_live, next[i], state.carried[i]);
    return LoopState{true, next, {output}};
  };
  LoopState end = trace_counted_loop(x.dim(0), start, step);
  end.carried.insert(0, is_reversed ? flip(end.stacked[0], 0) : end.stacked[0]);
  return end.carried;
}

Lowering recurrent(Cell cell, size_t states, const std::vector<std::string>& activations) {
  return [=](const Node& node) {
    node.ignore({"hidden_size", "activation_alpha", "activation_beta"});
    const bool is_batch_first = node.flag("layout");
    const auto swapped = [&](const Tensor& t) { return is_batch_first ? transpose(t, 0, 1) : t; };
    const Tensor x = swapped(node.input(0));
    if (x.rank() != 3) fail("the input {} must have 3 axes", x.shape());
    const std::string way = node.choice("direction", {"forward", "reverse", "bidirectional"});
    std::vector<std::vector<Tensor>> results(1 + states);
    for (int64_t direction = 0; direction < (way == "bidirectional" ? 2 : 1); ++direction) {
      const Layer layer(node, direction, activations);
      const Shape shape{x.dim(1), layer.width()};
      Tensors start;
      for (size_t index = 5; index < 5 + states; ++index) {
        start.push_back(node.has_input(index)
                            ? reshape(select(swapped(node.input(index)), 0, direction), shape)
                            : repeated(0, shape, x.dtype()));
      }
      const Tensors parts =
          run_direction(layer, cell, x, start, way == "reverse" || direction == 1);
      for (size_t i = 0; i < parts.size(); ++i) results[i].push_back(parts[i]);
    }
    Outputs outputs{{movedim(stack(results[0], 1), 2, is_batch_first ? 0 : 2)}};
    for (size_t i = 1; i < results.size(); ++i) outputs.push_back({swapped(stack(results[i]))});
    return outputs;
  };
}

}  // namespace

void add_recurrent_lowerings(Lowerings& table) {
  table["GRU"] = recurrent(gru_cell, 1, {"Sigmoid", "Tanh"});
  table["LSTM"] = recurrent(lstm_cell, 2, {"Sigmoid", "Tanh", "Tanh"});
  table["RNN"] = recurrent(rnn_cell, 1, {"Tanh"});
}

}  // namespace upslope::onnx
