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
Expr gradient_in(Update& update, const StepOptions& options) {
  Expr gradient = options.maximizes ? -Expr::input(kGradient) : Expr::input(kGradient);
  if (options.weight_decay == 0 || options.decouples_decay) return gradient;
  return gradient + Expr::input(kParameter) * update.number(options.weight_decay);
}

// These two move a running average toward a value or its square, and return the new average.
Expr update_mean(Update& update, int operand, const Expr& value, double decay) {
  Expr mean = Expr::input(operand);
  update.assign(operand, mean + (value - mean) * update.number(1 - decay));
  return mean;
}

Expr update_mean_square(Update& update, int operand, const Expr& value, double decay) {
  Expr mean = Expr::input(operand);
  update.assign(operand, mean * update.number(decay) + value * value * update.number(1 - decay));
  return mean;
}

// Subtracts from the parameter, after any decoupled weight decay.
void descend(Update& update, const StepOptions& options, const Expr& change) {
  Expr kept = Expr::input(kParameter);
  if (options.decouples_decay) kept = kept * update.number(1 - options.rate * options.weight_decay);
  update.assign(kParameter, kept - change);
}

double bias_correction(double decay, double step) { return 1 - std::pow(decay, step); }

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

Update sgd_update(const StepOptions& options) {
  Update update(kFirstState + (options.beta1 != 0 ? 1 : 0));
  Expr direction = gradient_in(update, options);
  if (options.beta1 != 0) {
    const Expr velocity = Expr::input(kFirstState);
    const Expr momentum = update.number(options.beta1);
    const double share = options.step == 1 ? 1 : 1 - options.dampening;
    const Expr damped = options.dampening == 0 ? direction : direction * update.number(share);
    update.assign(kFirstState, velocity * momentum + damped);
    direction = options.is_nesterov ? direction + velocity * momentum : velocity;
  }
  descend(update, options, direction * update.number(options.rate));
  return update;
}

Update adagrad_update(const StepOptions& options) {
  Update update(kFirstState + 1);
  const Expr gradient = gradient_in(update, options);
  const Expr squares = Expr::input(kFirstState);
  update.assign(kFirstState, squares + gradient * gradient);
  const Expr scale = scalar::sqrt(squares) + update.number(options.epsilon);
  descend(update, options, gradient * update.number(options.rate) / scale);
  return update;
}

Update adadelta_update(const StepOptions& options) {
  Update update(kFirstState + 2);
  const Expr gradient = gradient_in(update, options);
  const Expr squares = update_mean_square(update, kFirstState, gradient, options.beta2);
  const Expr epsilon = update.number(options.epsilon);
  const Expr steps = Expr::input(kFirstState + 1);
  const Expr decay = update.number(options.beta2);
  // The step is gradient * sqrt(ratio), for the old mean of squared steps. That mean must change
  // before the parameter does, so the ratio is then worked out again from the new one.
  const Expr share = gradient * gradient * update.number(1 - options.beta2);
  update.assign(kFirstState + 1, steps * decay + share * (steps + epsilon) / (squares + epsilon));
  const Expr ratio =
      (steps + decay * epsilon) / scalar::maximum(decay * (squares + epsilon) + share, 1e-37);
  descend(update, options, gradient * scalar::sqrt(ratio) * update.number(options.rate));
  return update;
}

Update rmsprop_update(const StepOptions& options) {
  const int mean_operand = kFirstState + (options.beta1 != 0 ? 2 : 1);
  Update update(mean_operand + (options.is_centered ? 1 : 0));
  const Expr gradient = gradient_in(update, options);
  Expr variance = update_mean_square(update, kFirstState, gradient, options.beta2);
  if (options.is_centered) {
    const Expr mean = update_mean(update, mean_operand, gradient, options.beta2);
    variance = variance - mean * mean;
  }
  Expr direction = gradient / (scalar::sqrt(variance) + update.number(options.epsilon));
  if (options.beta1 != 0) {
    const Expr velocity = Expr::input(kFirstState + 1);
    update.assign(kFirstState + 1, velocity * update.number(options.beta1) + direction);
    direction = velocity;
  }
  descend(update, options, direction * update.number(options.rate));
  return update;
}

Update adam_update(const StepOptions& options) {
  Update update(kFirstState + (options.is_amsgrad ? 3 : 2));
  const Expr gradient = gradient_in(update, options);
  const Expr first = update_mean(update, kFirstState, gradient, options.beta1);
  Expr second = update_mean_square(update, kFirstState + 1, gradient, options.beta2);
  if (options.is_amsgrad) {
    update.assign(kFirstState + 2, scalar::maximum(Expr::input(kFirstState + 2), second));
    second = Expr::input(kFirstState + 2);
  }
  // The second moment's bias correction is folded into the rate and epsilon, to save an operation.
  const double root = std::sqrt(bias_correction(options.beta2, options.step));
  const Expr rate =
      update.number(options.rate * root / bias_correction(options.beta1, options.step));
  descend(update, options,
          first * rate / (scalar::sqrt(second) + update.number(options.epsilon * root)));
  return update;
}

Update adamax_update(const StepOptions& options) {
  Update update(kFirstState + 2);
  const Expr gradient = gradient_in(update, options);
  const Expr first = update_mean(update, kFirstState, gradient, options.beta1);
  const Expr largest = Expr::input(kFirstState + 1);
  const Expr decayed = largest * update.number(options.beta2);
  update.assign(kFirstState + 1,
                scalar::maximum(decayed, scalar::abs(gradient) + update.number(options.epsilon)));
  const Expr rate = update.number(options.rate / bias_correction(options.beta1, options.step));
  descend(update, options, first * rate / largest);
  return update;
}

Update nadam_update(const StepOptions& options) {
  Update update(kFirstState + 2);
  const Expr gradient = gradient_in(update, options);
  const Expr first = update_mean(update, kFirstState, gradient, options.beta1);
  const Expr second = update_mean_square(update, kFirstState + 1, gradient, options.beta2);
  const double root = std::sqrt(bias_correction(options.beta2, options.step));
  const double rate = options.rate * root;
  const Expr gradient_rate = update.number(rate * (1 - options.mu) / (1 - options.mu_product));
  const Expr first_rate =
      update.number(rate * options.next_mu / (1 - options.mu_product * options.next_mu));
  const Expr scale = scalar::sqrt(second) + update.number(options.epsilon * root);
  descend(update, options, (gradient * gradient_rate + first * first_rate) / scale);
  return update;
}

Update radam_update(const StepOptions& options) {
  Update update(kFirstState + 2);
  const Expr gradient = gradient_in(update, options);
  const Expr first = update_mean(update, kFirstState, gradient, options.beta1);
  const Expr second = update_mean_square(update, kFirstState + 1, gradient, options.beta2);
  // Rho is the length of the simple moving average that the second moment is like. While it is 5
  // or less the step is plain momentum; a number chooses that, so that one program serves all
  // steps.
  const double correction = bias_correction(options.beta2, options.step);
  const double limit = 2 / (1 - options.beta2) - 1;
  const double rho = limit - 2 * options.step * (1 - correction) / correction;
  const bool adapts = rho > 5;
  double rate = options.rate / bias_correction(options.beta1, options.step);
  if (adapts) {
    rate *=
        std::sqrt(correction * (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho));
  }
  const Expr root = scalar::sqrt(second) + update.number(options.epsilon);
  const Expr scale = scalar::where(update.number(adapts ? 1 : 0), root, 1);
  descend(update, options, first * update.number(rate) / scale);
  return update;
}

}  // namespace upslope
