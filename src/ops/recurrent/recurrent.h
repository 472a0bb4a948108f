// RNN, LSTM and GRU layers, with PyTorch's layout of weights.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// One direction of one layer. Its state is the hidden state, and for an LSTM then the cell state.
struct RecurrentCell {
  enum class Kind : uint8_t { tanh, relu, lstm, gru };

  Kind kind = Kind::tanh;
  // The rows hold an LSTM's gates in the order input, forget, cell, output, and a GRU's in the
  // order reset, update, candidate.
  Tensor input_weights;
  Tensor hidden_weights;
  // These three may be undefined. Each new hidden state is multiplied by the projection.
  Tensor input_bias;
  Tensor hidden_bias;
  Tensor projection;

  // The width of one gate.
  Dim size() const;
  // x times its weights, plus its bias. One call can serve all the steps.
  Tensor input_term(const Tensor& x) const;
  // One step, from its input_term() of [batch, gates].
  Tensors next_state(const Tensor& term, const Tensors& state) const;
};

int64_t gate_count(RecurrentCell::Kind kind);

// Sequences whose steps lie one after another along the first axis of a tensor. A step has a row
// for each sequence that has not ended by then, longest first.
struct Steps {
  Shape batch_sizes;
  bool is_reversed = false;  // they are taken from last to first
};

// Runs the cell over time, and returns the hidden state at each time and then the last state.
//
// x is [time, batch, width], and the parts of the state are [batch, size]. If `steps` has batch
// sizes, x is [rows, width] instead, and so is the first result.
Tensors recurrent_layer(const RecurrentCell& cell, const Tensor& x, const Tensors& state,
                        Steps steps);

// The same for x of [rows, width], unchecked, as a loop of ordinary operators.
Tensors unrolled_steps(const RecurrentCell& cell, const Tensor& x, const Tensors& state,
                       const Steps& steps);

}  // namespace upslope
