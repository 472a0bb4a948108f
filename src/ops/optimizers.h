// Optimisers' steps, with PyTorch's formulas. Each reads and writes a tensor's memory once.
#pragma once

#include <vector>

#include "ops/dispatch/call.h"

namespace upslope {

// For each parameter: itself, its gradient, and then its state. A 16-bit parameter's state should
// be float32: squared gradients underflow in float16, and running averages stall in bfloat16.
using ParameterStates = std::vector<std::vector<Tensor>>;

// The steps below return the numbers in their formulas, which follow from the options. Jitted code
// takes those as an input, so that a new rate needs no new trace: it asks for them with no states,
// and passes `numbers`, a float64 matrix with such a row for each parameter, to use in their place.

struct SgdOptions {
  double rate = 0;
  double momentum = 0;  // if not 0, the state is a velocity
  double dampening = 0;
  double weight_decay = 0;
  bool is_nesterov = false;
  bool maximizes = false;
  bool is_first = false;
};
std::vector<double> sgd_step(const ParameterStates& states, const SgdOptions& options,
                             const Tensor& numbers = {});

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
std::vector<double> adam_step(const ParameterStates& states, const AdamOptions& options,
                              const Tensor& numbers = {});

}  // namespace upslope
