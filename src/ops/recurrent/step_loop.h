// A CPU kernel that repeats a few assignments for each step of some sequences, in place.
#pragma once

#include "ops/recurrent/recurrent.h"

namespace upslope::step_loop {

// The operands: the inputs, and then the outputs. Forward has five inputs, and backward seven.
// Each from kGiven on is a matrix, with a row for each sequence or else for each step of each.
enum Buffer : uint8_t {
  kPanels,  // the packed weights of the step's GEMM
  kBias,
  kGiven,   // the input's term; in backward, the output's gradient
  kStartH,  // the first values of kH and kC. Only an LSTM's cell state has any columns
  kStartC,
  kGates,  // what forward keeps: the gates, and the blocks that `Memo` lists
  kMemo,
  kH,  // the present state, or its gradient. The rows of sequences that have ended stay as they are
  kC,
  kResult,     // the output; in backward, the gradient of the hidden state's product
  kCandidate,  // the gradient of a GRU's candidate before its tanh
  kProduct,    // a GRU's temporary
};
enum Memo : uint8_t { kOldH, kActivation, kOldC };

// `count` blocks of a buffer's columns, each as wide as the hidden state.
struct Slot {
  Buffer buffer;
  int64_t first = 0;
  int64_t count = 1;
};

// With no program, it multiplies its one operand by the weights, and adds the bias.
struct Assignment {
  Slot target;
  ProgramPtr program;
  std::vector<Slot> operands;
};

// The two steps of a cell.
std::vector<Assignment> forward_step(RecurrentCell::Kind kind);
std::vector<Assignment> backward_step(RecurrentCell::Kind kind);

Attrs attributes_of(RecurrentCell::Kind kind, const Steps& steps);

// Returns the inputs and then the outputs. Unless `keeps` is set, each step overwrites the kGates
// and kMemo of the last.
Tensors run(RecurrentCell::Kind kind, const Steps& steps, Tensors inputs, bool keeps);

}  // namespace upslope::step_loop
