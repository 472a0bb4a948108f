// Optimisers' steps, with PyTorch's formulas. Each reads and writes a tensor's memory once.
#pragma once

#include <vector>

#include "kernels/program.h"
#include "ops/dispatch/call.h"

namespace upslope {

// For each parameter: itself, its gradient, and then its state. A 16-bit parameter's state should
// be float32: squared gradients underflow in float16, and running averages stall in bfloat16.
using ParameterStates = std::vector<std::vector<Tensor>>;

// One step, as assignments to a parameter and its state. Each sees those before it.
class Update {
 public:
  explicit Update(int operands) : operands_(operands) {}

  // An input rather than a constant, so that a GPU compiles the program once.
  Expr number(double value);
  void assign(int operand, const Expr& value) { formulas_.emplace_back(operand, value); }

  // Jitted code takes these as an input, so that a new rate needs no new trace.
  const std::vector<double>& numbers() const { return numbers_; }
  // `given_numbers` replaces them: a float64 matrix, with a row for each parameter.
  void apply(const ParameterStates& states, const Tensor& given_numbers = {}) const;

 private:
  void check(const std::vector<Tensor>& state) const;

  int operands_;
  std::vector<double> numbers_;
  std::vector<std::pair<int, Expr>> formulas_;
};

// Each optimiser reads the options that it has.
struct StepOptions {
  double rate = 0;
  double weight_decay = 0;
  bool decouples_decay = false;
  bool maximizes = false;
  double step = 1;  // counted from 1; SGD tells only the first from the others
  double epsilon = 0;
  double beta1 = 0;  // the decay of the gradient's average, or the momentum
  double beta2 = 0;  // the decay of the squared gradient's average
  double dampening = 0;
  bool is_nesterov = false;
  bool is_amsgrad = false;
  bool is_centered = false;
  // NAdam's momenta: this step's, the next one's, and the product of all up to this step's.
  double mu = 0;
  double next_mu = 0;
  double mu_product = 0;
};

// The comments list the state. A program depends on the flags, and on whether the weight decay, the
// dampening and the momentum of SGD or RMSprop are 0. The other options are among its numbers.
Update sgd_update(const StepOptions& options);       // with momentum, a velocity
Update adagrad_update(const StepOptions& options);   // the sum of squares
Update adadelta_update(const StepOptions& options);  // the mean squares of gradients and of steps
// The mean square; with momentum, a velocity; if centered, the mean.
Update rmsprop_update(const StepOptions& options);
Update adam_update(const StepOptions& options);  // two moments; with amsgrad, the second's maximum
Update adamax_update(const StepOptions& options);  // the mean, and the decaying maximum
Update nadam_update(const StepOptions& options);   // two moments
Update radam_update(const StepOptions& options);   // two moments

}  // namespace upslope
