#include "ops/sampling/rejection.h"

#include <algorithm>
#include <limits>

#include "core/dtype.h"
#include "core/error.h"
#include "core/threads.h"
#include "kernels/cpu/samplers.h"
#include "ops/checks.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/random.h"
#include "ops/special/functions.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

template <typename... Arguments>
void map_elements(double (*function)(Arguments...), const Launch& launch, int64_t count) {
  constexpr int64_t kTaskElements = 1024;
  parallel_for(ceil_div(count, kTaskElements), [&](int64_t task, int) {
    for (int64_t i = task * kTaskElements; i < std::min(count, (task + 1) * kTaskElements); ++i) {
      launch.outputs[0].host<double>()[i] = [&]<size_t... Input>(std::index_sequence<Input...>) {
        return function(launch.inputs[Input].host<Arguments>()[i]...);
      }(std::index_sequence_for<Arguments...>());
    }
  });
}

// An operator that calls `Function` on each element of its inputs, which have one shape and the
// types of its parameters. No file holds it.
template <auto Function>
Op scalar_function_op(std::string_view name, size_t inputs) noexcept {
  return {.name = name,
          .min_inputs = inputs,
          .shape_rule = [](std::span<const TensorType> types,
                           const Attrs&) { return TensorTypes{{DType::float64, types[0].shape}}; },
          .kernel =
              [](const Operands& operands, const Attrs&) {
                return kernel_of([count = operands.outputs[0].count()](const Launch& launch) {
                  map_elements(Function, launch, count);
                });
              },
          .needs_contiguous_inputs = true};
}

const Op kPoissonOp = scalar_function_op<cpu::draw_poisson>("poisson", 2);
const Op kBinomialOp = scalar_function_op<cpu::draw_binomial>("binomial", 3);

// Calls the operator with a new random key for each element of the broadcast parameters.
Tensor draw_with(const Op& op, const Tensors& parameters) {
  using Keys = std::numeric_limits<int64_t>;
  if (eager_tracer() != nullptr) fail("{} random numbers cannot be exported", op.name);
  Shape shape;
  for (const Tensor& parameter : parameters)
    shape = broadcast_shapes(op.name, shape, parameter.shape());
  Tensors inputs{draw_integers("draw", Keys::min(), Keys::max(), shape, DType::int64)};
  Device* const gpu = find_gpu(parameters);
  for (const Tensor& parameter : parameters) {
    const Tensor wide = cast(parameter, DType::float64);
    inputs.push_back(
        expand(gpu != nullptr && wide.rank() == 0 ? to_device(wide, *gpu) : wide, shape));
  }
  return call_one(op, inputs);
}

void check_not_negative(const Tensor& x, const char* name) {
  check_range(x, 0, std::numeric_limits<double>::max(),
              [=] { return fmt::format("{} must be finite and at least 0, not {{}}", name); });
}

}  // namespace

const Op kLogGammaDrawOp = scalar_function_op<cpu::draw_log_gamma>("gamma", 2);
const Op kGammaSlopeOp = scalar_function_op<cpu::log_gamma_slope>("gamma_slope", 3);

Tensor poisson(const Tensor& rate) {
  const GradMode unrecorded(false);
  check_not_negative(rate, "poisson: each rate");
  return cast(draw_with(kPoissonOp, {rate}), floating_type(result_type({&rate, 1})));
}

Tensor binomial(const Tensor& count, const Tensor& probability) {
  const GradMode unrecorded(false);
  check_not_negative(count, "binomial: each count");
  check_range(count - floor(count), 0, 0, []() -> std::string {
    return "binomial: each count must be whole, but one has the fraction {}";
  });
  check_range(probability, 0, 1, []() -> std::string {
    return "binomial: each probability must be from 0 to 1, not {}";
  });
  const Tensors parameters{count, probability};
  return cast(draw_with(kBinomialOp, parameters), floating_type(result_type(parameters)));
}

Tensor log_gamma_draws(const Tensor& shape) {
  check_not_negative(shape, "gamma: each concentration");
  return draw_with(kLogGammaDrawOp, {shape});
}

Tensor log_gamma_draw_slope(const Tensor& shape, const Tensor& draws) {
  return call_one(kGammaSlopeOp, {shape, digamma(shape + 1), draws});
}

}  // namespace upslope
