#include "ops/optimizers.h"

#include <algorithm>
#include <cmath>

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "core/threads.h"
#include "kernels/cpu/elementwise/assignments.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/rearrange.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

enum Operand : uint8_t { kParameter, kGradient, kFirstState };

// The inputs after the first `operands` are single numbers.
void assign_in_one_pass(std::span<const cpu::Assignment> assignments, const Tensors& inputs,
                        int64_t operands, DType compute) {
  cpu::DTypes dtypes;
  cpu::Tiles tiles;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    dtypes.push_back(inputs[i].dtype());
    tiles.push_back({address_of(inputs[i]).host(), 0, i < operands ? 1 : 0});
  }
  const int64_t count = inputs[0].numel();
  const BlockingScope blocking(count >= kLongCallElements);
  cpu::run_assignments(assignments, compute, dtypes, tiles, count);
}

// The gradient, negated to maximize, plus the L2 penalty.
Expr gradient_in(Update& update, bool maximizes, double weight_decay) {
  Expr gradient = maximizes ? -Expr::input(kGradient) : Expr::input(kGradient);
  if (weight_decay == 0) return gradient;
  return gradient + Expr::input(kParameter) * update.number(weight_decay);
}

}  // namespace

Expr Update::number(double value) {
  numbers_.push_back(value);
  return Expr::input(operands_ + static_cast<int>(numbers_.size()) - 1);
}

void Update::apply(const ParameterStates& states, const Tensor& given_numbers) const {
  const Tensors numbers(numbers_.begin(), numbers_.end());
  std::vector<cpu::Assignment> assignments;
  assignments.reserve(formulas_.size());
  const int input_count = operands_ + static_cast<int>(numbers_.size());
  for (const auto& [target, value] : formulas_)
    assignments.push_back({target, make_program("step", input_count, value)});
  for (int64_t row = 0; row < std::ssize(states); ++row) {
    const std::vector<Tensor>& state = states[row];
    check(state);
    const DType compute = compute_type(state[0].dtype());
    Tensors inputs(state.begin(), state.end());
    if (given_numbers.defined()) {
      const Tensor own = cast(select(given_numbers, 0, row), compute);
      for (const Tensor& number : unbind(to_device(own, device_of(state[0])), 0))
        inputs.push_back(number);
    } else {
      inputs.append(numbers.begin(), numbers.end());
    }
    const bool is_one_pass =
        std::ranges::all_of(state,
                            [](const Tensor& tensor) {
                              return tensor.is_contiguous() && is_cpu(device_of(tensor));
                            }) &&
        jit_tracer() == nullptr;
    if (is_one_pass) assign_in_one_pass(assignments, inputs, operands_, compute);
    for (const auto& [target, program] : assignments) {
      if (!is_one_pass) evaluate_into(state[target], program, compute, inputs);
      state[target].impl().storage->note_write();
    }
  }
}

void Update::check(const std::vector<Tensor>& state) const {
  if (std::ssize(state) != operands_) fail("step: the optimiser's state is incomplete");
  const Tensor& parameter = state[kParameter];
  for (int i = 0; i < operands_; ++i) {
    const DType dtype = state[i].dtype();
    const bool suits = dtype == parameter.dtype() ||
                       (i >= kFirstState && dtype == compute_type(parameter.dtype()));
    if (!suits || !is_floating(dtype) || state[i].sizes() != parameter.sizes()) {
      fail("step: a parameter is {} {}, but its {} is {} {}", parameter.dtype(), parameter.shape(),
           i < kFirstState ? "gradient" : "state", dtype, state[i].shape());
    }
  }
  for (const auto& [target, value] : formulas_) {
    if (state[target].impl().storage->is_read_only || layout_of(state[target]).repeats_elements())
      fail("step: a parameter is read-only or expanded; make it from a clone");
  }
}

Update sgd_update(const SgdOptions& options) {
  Update update(kFirstState + (options.momentum != 0 ? 1 : 0));
  Expr direction = gradient_in(update, options.maximizes, options.weight_decay);
  if (options.momentum != 0) {
    const Expr velocity = Expr::input(kFirstState);
    const Expr momentum = update.number(options.momentum);
    const Expr damped =
        options.dampening == 0 ? direction : direction * update.number(1 - options.dampening);
    update.assign(kFirstState, options.is_first ? direction : velocity * momentum + damped);
    direction = options.is_nesterov ? direction + velocity * momentum : velocity;
  }
  update.assign(kParameter, Expr::input(kParameter) - direction * update.number(options.rate));
  return update;
}

Update adam_update(const AdamOptions& options) {
  Update update(kFirstState + (options.is_amsgrad ? 3 : 2));
  const Expr gradient =
      gradient_in(update, options.maximizes, options.decouples_decay ? 0 : options.weight_decay);
  const Expr first = Expr::input(kFirstState);
  Expr second = Expr::input(kFirstState + 1);
  update.assign(kFirstState, first + (gradient - first) * update.number(1 - options.beta1));
  update.assign(kFirstState + 1, second * update.number(options.beta2) +
                                     gradient * gradient * update.number(1 - options.beta2));
  if (options.is_amsgrad) {
    update.assign(kFirstState + 2, scalar::maximum(Expr::input(kFirstState + 2), second));
    second = Expr::input(kFirstState + 2);
  }
  Expr kept = Expr::input(kParameter);
  if (options.decouples_decay) kept = kept * update.number(1 - options.rate * options.weight_decay);
  // The second moment's bias correction is folded into the rate and epsilon, to save an operation.
  const double root = std::sqrt(1 - std::pow(options.beta2, options.step));
  const Expr rate =
      update.number(options.rate * root / (1 - std::pow(options.beta1, options.step)));
  update.assign(
      kParameter,
      kept - first * rate / (scalar::sqrt(second) + update.number(options.epsilon * root)));
  return update;
}

}  // namespace upslope
