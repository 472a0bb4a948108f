// ONNX's RNN, GRU and LSTM. Each direction is one GEMM of the whole input sequence by W, and then a
// loop over time whose body multiplies the hidden state by R.
//
// The body captures R, B and P whole and slices them itself. Those slices do not depend on the
// iteration, so the compiler folds them, and can then pack and quantize R like any other weight.
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/quantization.h"
#include "frontends/onnx/lower/shared.h"
#include "graph/control_flow.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/dispatch/fold_budget.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

// The inputs of all three operators, by ONNX's names. Only LSTM has the last two.
enum Input : uint8_t { kX, kW, kR, kB, kSequenceLengths, kInitialH, kInitialC, kPeepholes };
// DynamicQuantizeLSTM has these too, each followed by its zero point. Its W and R are transposed.
constexpr size_t kWScale = 8;
constexpr size_t kRScale = 10;

// One direction of an RNN, GRU or LSTM node.
class Layer {
 public:
  Layer(const Node& node, int64_t direction, const std::vector<std::string>& default_activations,
        bool is_quantized)
      : node_(node),
        direction_(direction),
        is_quantized_(is_quantized),
        activations_(node.has("activations") ? node.texts("activations") : default_activations),
        first_activation_(node.has("activations") ? direction * default_activations.size() : 0) {
    if (activations_.size() < first_activation_ + default_activations.size())
      fail("there are too few activations");
  }

  const Node& node() const { return node_; }
  // This direction's part of an input.
  Tensor weights(size_t input) const { return select(node_.input(input), 0, direction_); }
  Dim hidden_size() const { return node_.input(kR).dim(is_quantized_ ? 1 : 2); }

  // The part of `all` that belongs to `count` gates, from gate `first` on.
  Tensor gates(const Tensor& all, int64_t axis, int64_t first, int64_t count = 1) const {
    return narrow(all, axis, hidden_size() * first, hidden_size() * count);
  }

  // The half of B that is added to the product with W, or with R.
  Tensor bias_for(Input matrix) const {
    const Dim length = node_.input(kW).dim(is_quantized_ ? 2 : 1);
    return node_.has_input(kB) ? narrow(weights(kB), 0, matrix == kW ? Dim(0) : length, length)
                               : repeated(0, {length}, node_.input(kX).dtype());
  }

  // The whole input sequence times W, plus its bias.
  Tensor input_term(const Tensor& x) const {
    return (is_quantized_ ? quantized_product(x, kW, kWScale)
                          : matmul(x, transpose(weights(kW), 0, 1))) +
           bias_for(kW);
  }

  // The hidden state times R, plus its bias, for `count` gates from gate `first` on. Only an LSTM
  // is ever quantized, and it takes all its gates at once.
  Tensor recurrent_term(const Tensor& hidden, int64_t first, int64_t count) const {
    return (is_quantized_ ? quantized_product(hidden, kR, kRScale)
                          : matmul(hidden, transpose(gates(weights(kR), 0, first, count), 0, 1))) +
           gates(bias_for(kR), 0, first, count);
  }

  Tensor clipped(const Tensor& x) const {
    return node_.has("clip") ? clamp(x, -node_.real("clip"), node_.real("clip")) : x;
  }

  // Applies this direction's activation number `which`. Each activation that has parameters takes
  // the next entries of activation_alpha and activation_beta, so the earlier ones are replayed on a
  // dummy value to skip theirs.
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
  Tensor quantized_product(const Tensor& x, Input matrix, size_t scale) const {
    return quantized_matmul(quantize_dynamically(x),
                            {weights(matrix), weights(scale), weights(scale + 1)});
  }

  const Node& node_;
  int64_t direction_;
  bool is_quantized_;
  std::vector<std::string> activations_;
  size_t first_activation_;
};

// Computes one time step's next state. `input` is that step's x times W, plus its bias.
using Cell = Tensors (*)(const Layer& layer, const Tensor& input, const Tensors& state);

Tensors rnn_cell(const Layer& layer, const Tensor& input, const Tensors& state) {
  return {layer.apply(0, layer.clipped(input + layer.recurrent_term(state[0], 0, 1)))};
}

// The gates are in the order update, reset, hidden.
Tensors gru_cell(const Layer& layer, const Tensor& input, const Tensors& state) {
  const Tensor& hidden = state[0];
  Tensor update;
  Tensor candidate_term;
  if (layer.node().flag("linear_before_reset")) {
    // One GEMM serves all three gates, and the rest fuses into one program.
    const Tensor terms = layer.recurrent_term(hidden, 0, 3);
    const auto gate = [&](int64_t index) {
      return layer.apply(
          0, layer.clipped(layer.gates(input, 1, index) + layer.gates(terms, 1, index)));
    };
    update = gate(0);
    candidate_term = gate(1) * layer.gates(terms, 1, 2);
  } else {
    const Tensor sums = layer.gates(input, 1, 0, 2) + layer.recurrent_term(hidden, 0, 2);
    const auto gate = [&](int64_t index) {
      return layer.apply(0, layer.clipped(layer.gates(sums, 1, index)));
    };
    update = gate(0);
    candidate_term = layer.recurrent_term(gate(1) * hidden, 2, 1);
  }
  const Tensor candidate = layer.apply(1, layer.clipped(layer.gates(input, 1, 2) + candidate_term));
  return {candidate + update * (hidden - candidate)};
}

// The gates are in the order input, output, forget, cell.
Tensors lstm_cell(const Layer& layer, const Tensor& input, const Tensors& state) {
  const Tensor sums = input + layer.recurrent_term(state[0], 0, 4);
  const auto gate = [&](int64_t index, const Tensor& cell) {
    Tensor sum = layer.gates(sums, 1, index);
    if (layer.node().has_input(kPeepholes))
      sum = sum + layer.gates(layer.weights(kPeepholes), 0, index) * cell;
    return layer.apply(0, layer.clipped(sum));
  };
  const Tensor input_gate = gate(0, state[1]);
  const Tensor forget_gate = layer.node().flag("input_forget") ? 1 - input_gate : gate(2, state[1]);
  const Tensor cell =
      forget_gate * state[1] + input_gate * layer.apply(1, layer.clipped(layer.gates(sums, 1, 3)));
  return {gate(1, cell) * layer.apply(2, cell), cell};
}

// The input up to the end of its longest sequence, after which there is nothing to compute.
struct Sequences {
  Tensor x;
  Tensor is_live;  // [time, batch, 1]; undefined if every sequence surely lasts to the end of `x`
};

Sequences live_part(const Tensor& x, const Tensor& lengths) {
  if (!lengths.defined()) return {.x = x};
  const Tensor ends = reshape(cast(lengths, DType::int64), {x.dim(1)});
  // The zero is the longest of an empty batch, and of negative lengths.
  const Dim longest = min(read_sizes(amax(pad_axis(ends, 0, 1, 0)))[0], x.dim(0));
  Sequences live{.x = longest == x.dim(0) ? x : narrow(x, 0, 0, longest)};
  if (x.dim(1) != 1 && !surely_all(ge(ends, size_tensor(longest))))
    live.is_live = lt(positions_along(longest, 0, 3), unsqueeze(ends, 1));
  return live;
}

// Returns the hidden state at each time, and then the last state.
Tensors run_direction(const Layer& layer, Cell cell, const Sequences& sequences,
                      const Tensors& start, bool is_reversed) {
  // The loop reads its inputs in order, which takes no copy.
  const auto ordered = [&](const Tensor& t) { return is_reversed && t.defined() ? flip(t, 0) : t; };
  const Tensor inputs = layer.input_term(ordered(sequences.x));
  const Tensor masks = ordered(sequences.is_live);
  const auto step = [&](const Tensor& iteration, const LoopState& state) {
    Tensors next = cell(layer, index_select(inputs, 0, iteration), state.carried);
    for (size_t i = 0; i < next.size(); ++i) next[i] = reshape(next[i], state.carried[i].shape());
    if (masks.defined()) {
      const Tensor is_live = index_select(masks, 0, iteration);
      for (size_t i = 0; i < next.size(); ++i) next[i] = where(is_live, next[i], state.carried[i]);
    }
    return LoopState{.carried = next, .stacked = {next[0]}};
  };
  LoopState end = trace_counted_loop(inputs.dim(0), start, step);
  // Past the end of its sequence, a sample has kept its state, and outputs zeros.
  const Tensor outputs = masks.defined() ? where(masks, end.stacked[0], 0) : end.stacked[0];
  end.carried.insert(0, ordered(outputs));
  return end.carried;
}

// Adds zeros after the last time step, up to `length` of them in all.
Tensor padded_in_time(const Tensor& y, Dim length) {
  if (y.dim(0) == length) return y;
  Shape shape = y.shape();
  shape[0] = length;
  return insert(repeated(0, shape, y.dtype()), y, Shape(y.rank(), 0), Shape(y.rank(), 1));
}

// One direction needs no copy.
Tensor stacked(const std::vector<Tensor>& directions, int64_t axis) {
  return directions.size() == 1 ? unsqueeze(directions[0], axis) : stack(directions, axis);
}

Lowering recurrent(Cell cell, size_t state_count, const std::vector<std::string>& activations,
                   bool is_quantized = false) {
  return [=](const Node& node) {
    node.ignore({"hidden_size", "activation_alpha", "activation_beta"});
    if (node.opset() < 7) node.ignore({"output_sequence"});  // whether Y may be left out
    const bool is_batch_first = node.flag("layout");
    // Swaps the batch axis with the one before it where the layout asks for that.
    const auto swapped = [&](const Tensor& t) { return is_batch_first ? transpose(t, 0, 1) : t; };
    const Tensor x = swapped(node.input(kX));
    if (x.rank() != 3) fail("the input {} must have 3 axes", x.shape());
    const std::string directions =
        node.choice("direction", {"forward", "reverse", "bidirectional"});
    const Sequences sequences = live_part(x, node.optional_input(kSequenceLengths));
    std::vector<std::vector<Tensor>> results(1 + state_count);
    for (int64_t direction = 0; direction < (directions == "bidirectional" ? 2 : 1); ++direction) {
      const Layer layer(node, direction, activations, is_quantized);
      const Shape shape{x.dim(1), layer.hidden_size()};
      Tensors start;
      for (size_t index = kInitialH; index < kInitialH + state_count; ++index) {
        start.push_back(node.has_input(index)
                            ? reshape(select(swapped(node.input(index)), 0, direction), shape)
                            : repeated(0, shape, x.dtype()));
      }
      const Tensors parts =
          run_direction(layer, cell, sequences, start, directions == "reverse" || direction == 1);
      for (size_t i = 0; i < parts.size(); ++i) results[i].push_back(parts[i]);
    }
    const Tensor y = padded_in_time(stacked(results[0], 1), x.dim(0));
    Outputs outputs{{movedim(y, 2, is_batch_first ? 0 : 2)}};
    for (size_t i = 1; i < results.size(); ++i)
      outputs.push_back({swapped(stacked(results[i], 0))});
    return outputs;
  };
}

}  // namespace

Lowering dynamically_quantized_lstm() {
  return recurrent(lstm_cell, 2, {"Sigmoid", "Tanh", "Tanh"}, /*is_quantized=*/true);
}

void add_recurrent_lowerings(Lowerings& table) {
  table["GRU"] = recurrent(gru_cell, 1, {"Sigmoid", "Tanh"});
  table["LSTM"] = recurrent(lstm_cell, 2, {"Sigmoid", "Tanh", "Tanh"});
  table["RNN"] = recurrent(rnn_cell, 1, {"Tanh"});
}

}  // namespace upslope::onnx
