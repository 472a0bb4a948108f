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

struct SgdOptions {
  double rate = 0;
  double momentum = 0;  // if not 0, the state is a velocity
  double dampening = 0;
  double weight_decay = 0;
  bool is_nesterov = false;
  bool maximizes = false;
  bool is_first = false;
};
Update sgd_update(const SgdOptions& options);

struct AdamOptions {
  double rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
  bool decouples_decay = false;
  bool is_amsgrad = false;  // the state is two moments, and then the second's maximum
  bool maximizes = false;
  double step = 1;
};
Update adam_update(const AdamOptions& options);

}  // namespace upslope
