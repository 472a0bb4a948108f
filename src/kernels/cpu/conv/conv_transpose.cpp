// Write an output position as stride * q + r, and call r its phase. The outputs of one phase are a
// plain convolution over q, with just those taps that reach them. So this kernel runs a convolution
// for each phase, on views of the input, the weights and the output.
#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "core/dtype.h"
#include "core/threads.h"
#include "kernels/cpu/conv/conv.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/planar_loops.h"
#include "kernels/cpu/conv/window_gradients.h"
#include "kernels/cpu/movement/copy_list.h"

namespace upslope::cpu {
namespace {

struct Phase {
  ConvProblem problem;
  Operands operands;
  // Where the views start, in elements.
  int64_t input = 0;
  int64_t weights = 0;
  int64_t output = 0;
};

// Narrows the phase to the outputs with that remainder along one spatial axis.
Phase narrowed(Phase phase, size_t i, int64_t remainder) {
  Window& window = phase.problem.window;
  Layout& input = phase.operands.inputs[0];
  Layout& weights = phase.operands.inputs[1];
  Layout& output = phase.operands.outputs[0];
  const size_t axis = i + 2;
  const int64_t stride = std::exchange(window.strides[i], 1);
  phase.output += remainder * output.strides[axis];
  output.sizes[axis] = ceil_div(output.sizes[axis] - remainder, stride);
  output.strides[axis] *= stride;

  // Through a tap, output q reads input q + shift. The last tap reads the earliest, and so comes
  // first.
  int64_t taps = 0;
  int64_t first_shift = 0;
  for (int64_t tap = window.size[i]; tap-- > 0;) {
    const auto [shift, rest] =
        std::div(remainder + window.pads_before[i] - tap * window.dilations[i], stride);
    if (rest != 0 || shift >= input.sizes[axis] || shift + output.sizes[axis] <= 0) continue;
    if (taps++ > 0) continue;
    first_shift = shift;
    phase.weights += tap * weights.strides[axis];
  }
  const int64_t common = std::gcd(stride, window.dilations[i]);
  window.size[i] = weights.sizes[axis] = taps;
  weights.strides[axis] *= -stride / common;
  window.dilations[i] = taps > 1 ? window.dilations[i] / common : 1;
  window.pads_before[i] = std::max<int64_t>(-first_shift, 0);
  input.sizes[axis] -= std::max<int64_t>(first_shift, 0);
  phase.input += std::max<int64_t>(first_shift, 0) * input.strides[axis];
  return phase;
}

std::vector<Phase> phases_of(const ConvProblem& problem, const Operands& operands) {
  std::vector<Phase> phases{{problem, operands}};
  for (size_t i = 0; i < problem.window.size.size(); ++i) {
    const int64_t count = std::min(problem.window.strides[i], operands.outputs[0].sizes[i + 2]);
    for (const Phase& phase : std::exchange(phases, {})) {
      for (int64_t r = 0; r < count; ++r) phases.push_back(narrowed(phase, i, r));
    }
  }
  return phases;
}

// Channels-first phases would each write a part of every cache line. So they are computed into
// images of their own, which are then interleaved. `output` is row-major.
void stage_phases(std::vector<Phase>& phases, const Layout& output, const Ints& strides,
                  Staging& staging) {
  const Layout image =
      contiguous_layout(output.dtype, phases[0].operands.outputs[0].sizes);  // the largest
  for (int64_t index = 0; index < std::ssize(phases); ++index) {
    phases[index].operands.outputs[0].strides = image.strides;
    phases[index].output = index * image.count();
  }
  const auto item = static_cast<int64_t>(item_size(output.dtype));
  const int64_t width = output.sizes.back();
  const int64_t across = std::min(strides.back(), width);
  const int64_t lines = output.count() / width;
  const int64_t per_task = ceil_div(kTaskElements, width);
  const auto line_start = [=, size = image.count()](int64_t line) {
    int64_t start = 0;
    int64_t phase_stride = across * size;
    for (int64_t axis = output.rank() - 2; axis >= 2; --axis) {
      const auto [position, phase] = std::div(line % output.sizes[axis], strides[axis - 2]);
      start += position * image.strides[axis] + phase * phase_stride;
      phase_stride *= std::min(strides[axis - 2], output.sizes[axis]);
      line /= output.sizes[axis];
    }
    return start + line * image.strides[1];
  };
  const auto run = [=, size = image.count(),
                    interleave = planar_loops(output.dtype).interleave](const Launch& launch) {
    parallel_for(ceil_div(lines, per_task), [&](int64_t task, int) {
      for (int64_t line = task * per_task; line < std::min(lines, (task + 1) * per_task); ++line) {
        interleave(launch.inputs[0].host() + line_start(line) * item, size, across,
                   launch.outputs[0].host() + line * width * item, width);
      }
    });
  };
  staging.convert_output(0, phases.size() * image.bytes(), kernel_of(run));
}

// For a phase that no tap reaches.
KernelPtr prepare_bias_alone(const Operands& operands) {
  auto copy = std::make_unique<CopyList>();
  const Layout& output = operands.outputs[0];
  if (operands.inputs.size() < 3) {
    copy->add_zeros(output, 0);
  } else {
    Layout bias{operands.inputs[2].dtype, output.sizes, Ints(output.sizes.size(), 0)};
    bias.strides[1] = operands.inputs[2].strides[0];
    copy->add(2, bias, 0, output, 0);
  }
  return copy;
}

// From [in, out / groups, window...] to [out, in / groups, window...]. With several phases, a copy
// keeps each from reading all the weights' cache lines.
Layout as_conv_weights(const Layout& weights, const ConvProblem& problem, Staging& staging) {
  Layout swapped = weights;
  std::swap(swapped.sizes[0], swapped.sizes[1]);
  std::swap(swapped.strides[0], swapped.strides[1]);
  if (problem.groups == 1 && std::ranges::max(problem.window.strides) == 1) return swapped;
  swapped.sizes[1] /= problem.groups;
  Layout from = swapped;
  from.sizes.insert(0, problem.groups);
  from.strides.insert(0, swapped.sizes[1] * swapped.strides[1]);
  swapped.sizes[0] *= problem.groups;
  const DType dtype = compute_type(weights.dtype);
  Layout staged = dense_layout(dtype, swapped.sizes, filter_gradient_order(weights.rank()));
  Layout to{dtype, from.sizes, staged.strides};
  to.strides.insert(0, from.sizes[1]);
  staging.copy_input(1, from, to);
  return staged;
}

}  // namespace

Ints conv_transpose_order(const ConvProblem& problem, const Layout& input, Ints output) {
  ConvProblem typical = problem;
  Window& window = typical.window;
  for (size_t i = 0; i < window.size.size(); ++i) {
    window.size[i] = ceil_div(window.size[i], window.strides[i]);
    output[i + 2] = ceil_div(output[i + 2], std::exchange(window.strides[i], 1));
  }
  return conv_order(typical, input, output);
}

KernelPtr prepare_conv_transpose(const ConvProblem& problem, const Operands& given) {
  Staging staging;
  Operands operands = given;
  Layout& input = operands.inputs[0];
  operands.inputs[1] = as_conv_weights(given.inputs[1], problem, staging);
  // The input is rearranged once for all the phases.
  const Ints order = conv_transpose_order(problem, input, given.outputs[0].sizes);
  if (std::ranges::max(problem.window.strides) > 1) {
    staging.make_dense(0, input, compute_type(input.dtype), order);
    input = dense_layout(compute_type(input.dtype), input.sizes, order);
  }

  std::vector<Phase> phases = phases_of(problem, operands);
  const Layout& output = operands.outputs[0];
  if (problem.window.strides.back() > 1 && output.is_contiguous() && order.back() != 1 &&
      output.dtype == input.dtype)
    stage_phases(phases, output, problem.window.strides, staging);

  struct Step {
    KernelPtr kernel;
    std::array<int64_t, 3> starts;  // the bytes to the input's, the weights' and the output's views
  };
  std::vector<Step> steps;
  size_t scratch_bytes = 0;
  const auto bytes = [](int64_t elements, const Layout& layout) {
    return elements * static_cast<int64_t>(item_size(layout.dtype));
  };
  for (const Phase& phase : phases) {
    steps.push_back({tap_count(phase.problem.window) == 0
                         ? prepare_bias_alone(phase.operands)
                         : prepare_conv(phase.problem, phase.operands),
                     {bytes(phase.input, input), bytes(phase.weights, operands.inputs[1]),
                      bytes(phase.output, phase.operands.outputs[0])}});
    scratch_bytes = std::max(scratch_bytes, steps.back().kernel->scratch_bytes());
  }
  auto run = [steps = std::move(steps)](const Launch& launch) {
    for (const auto& [kernel, starts] : steps) {
      Addresses inputs{launch.inputs[0] + starts[0], launch.inputs[1] + starts[1]};
      inputs.append(launch.inputs.begin() + 2, launch.inputs.end());
      const Address output = launch.outputs[0] + starts[2];
      kernel->run({inputs, {&output, 1}, launch.scratch, launch.stream});
    }
  };
  return staging.around(kernel_of(std::move(run), scratch_bytes));
}

}  // namespace upslope::cpu
