// What one step of each cell computes, forward and backward, as assignments for the step loop.
// recurrent.cpp has the forward formulas in a form that is easier to read.
#include "ops/recurrent/step_loop.h"

namespace upslope::step_loop {
namespace {

using Kind = RecurrentCell::Kind;
using E = const Expr&;

constexpr Slot kHidden{kH};
constexpr Slot kCell{kC};
constexpr Slot kOldHidden{kMemo, kOldH};
constexpr Slot kOldCell{kMemo, kOldC};
// tanh(c) in an LSTM, the candidate in a GRU, and the result in an RNN.
constexpr Slot kActivated{kMemo, kActivation};

// Each lambda has its own type, so each gets its own static program.
template <typename Formula, typename... Slots>
Assignment assign(Slot target, const Formula& formula, Slots... operands) {
  static const ProgramPtr program = make_program<sizeof...(Slots)>("recurrence", formula);
  return {target, program, {operands...}};
}

Assignment copy(Slot target, Slot source) { return {target, identity_program(), {source}}; }
Assignment multiply(Slot target, Slot source) { return {target, nullptr, {source}}; }

constexpr auto kSum = [](E a, E b) { return a + b; };
constexpr auto kSigmoidOfSum = [](E a, E b) { return scalar::sigmoid(a + b); };
constexpr auto kTanhOfSum = [](E a, E b) { return scalar::tanh(a + b); };
// The gradient of x in a * f(x), from that of the product and y = f(x).
constexpr auto kThroughSigmoid = [](E gradient, E a, E y) { return gradient * a * (y * (1 - y)); };
constexpr auto kThroughTanh = [](E gradient, E a, E y) { return gradient * a * (1 - y * y); };

Slot gate(int64_t index) { return {kGates, index}; }
Slot gate_gradient(int64_t index) { return {kResult, index}; }

// Adds the input's term to some gates, and applies their activation.
template <typename Formula>
Assignment activate(const Formula& formula, int64_t first, int64_t count = 1) {
  const Slot gates{kGates, first, count};
  return assign(gates, formula, gates, Slot{kGiven, first, count});
}

std::vector<Assignment> forward_cell(Kind kind) {
  if (kind == Kind::lstm) {
    return {activate(kSigmoidOfSum, 0, 2),
            activate(kTanhOfSum, 2),
            activate(kSigmoidOfSum, 3),
            copy(kOldCell, kCell),
            assign(
                kCell, [](E i, E f, E g, E c) { return f * c + i * g; }, gate(0), gate(1), gate(2),
                kCell),
            assign(
                kActivated, [](E c) { return scalar::tanh(c); }, kCell),
            assign(kHidden, [](E o, E a) { return o * a; }, gate(3), kActivated)};
  }
  if (kind == Kind::gru) {
    const auto candidate = [](E x, E r, E h) { return scalar::tanh(x + r * h); };
    const auto update = [](E n, E z, E h) { return n + z * (h - n); };
    return {activate(kSigmoidOfSum, 0, 2),
            assign(kActivated, candidate, Slot{kGiven, 2}, gate(0), gate(2)),
            assign(kHidden, update, kActivated, gate(1), kHidden)};
  }
  const auto relu_of_sum = [](E a, E b) { return scalar::relu(a + b); };
  return {kind == Kind::relu ? assign(kHidden, relu_of_sum, gate(0), Slot{kGiven})
                             : assign(kHidden, kTanhOfSum, gate(0), Slot{kGiven}),
          copy(kActivated, kHidden)};
}

// Here kHidden and kCell hold gradients.
std::vector<Assignment> backward_cell(Kind kind, Slot all_gates) {
  const auto product = [](E a, E b) { return a * b; };
  if (kind == Kind::lstm) {
    const auto into_cell = [](E dc, E dh, E o, E a) { return dc + kThroughTanh(dh, o, a); };
    return {assign(kCell, into_cell, kCell, kHidden, gate(3), kActivated),
            assign(gate_gradient(0), kThroughSigmoid, kCell, gate(2), gate(0)),
            assign(gate_gradient(1), kThroughSigmoid, kCell, kOldCell, gate(1)),
            assign(gate_gradient(2), kThroughTanh, kCell, gate(0), gate(2)),
            assign(gate_gradient(3), kThroughSigmoid, kHidden, kActivated, gate(3)),
            assign(kCell, product, kCell, gate(1)),
            multiply(kHidden, all_gates)};
  }
  if (kind == Kind::gru) {
    const Slot candidate{kCandidate};
    const auto into_candidate = [](E dh, E z, E n) { return kThroughTanh(dh, 1 - z, n); };
    const auto into_update = [](E dh, E h, E n, E z) { return kThroughSigmoid(dh, h - n, z); };
    const auto into_hidden = [](E dh, E z, E rest) { return dh * z + rest; };
    return {assign(candidate, into_candidate, kHidden, gate(1), kActivated),
            assign(gate_gradient(0), kThroughSigmoid, candidate, gate(2), gate(0)),
            assign(gate_gradient(1), into_update, kHidden, kOldHidden, kActivated, gate(1)),
            assign(gate_gradient(2), product, candidate, gate(0)),
            multiply({kProduct}, all_gates),
            assign(kHidden, into_hidden, kHidden, gate(1), Slot{kProduct})};
  }
  const auto through_relu = [](E dh, E y) { return scalar::where(scalar::le(y, 0), 0, dh); };
  const auto through_tanh = [](E dh, E y) { return dh * (1 - y * y); };
  return {kind == Kind::relu ? assign(all_gates, through_relu, kHidden, kActivated)
                             : assign(all_gates, through_tanh, kHidden, kActivated),
          multiply(kHidden, all_gates)};
}

}  // namespace

std::vector<Assignment> forward_step(Kind kind) {
  std::vector<Assignment> step = forward_cell(kind);
  step.insert(step.begin(),
              {copy(kOldHidden, kHidden), multiply({kGates, 0, gate_count(kind)}, kHidden)});
  step.push_back(copy({kResult}, kHidden));
  return step;
}

std::vector<Assignment> backward_step(Kind kind) {
  std::vector<Assignment> step = backward_cell(kind, {kResult, 0, gate_count(kind)});
  step.insert(step.begin(), assign(kHidden, kSum, kHidden, Slot{kGiven}));
  return step;
}

}  // namespace upslope::step_loop
