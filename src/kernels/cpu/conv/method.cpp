// Costs are for one output pixel of one group, in units of a vector multiply-add. They were fitted
// to the times of random shapes on a Zen 4, with AVX-512 and with AVX2.
#include "kernels/cpu/conv/method.h"

#include <algorithm>

#include "core/dtype.h"
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/planar.h"
#include "kernels/cpu/conv/winograd.h"

namespace upslope::cpu {
namespace {

// Of one element. It takes longer once the tensor and its copy outgrow the L2 cache.
double transposition_cost(const Layout& input) { return input.count() <= 128 * 1024 ? 0.8 : 2; }

struct Costs {
  int64_t lanes;
  int64_t groups;
  GroupSize group;
  double taps;
  double depth;   // multiply-adds for each output
  double inputs;  // the elements that each output pixel moves on by

  double gemm(bool is_winograd) const {
    return (is_winograd ? 0.5 : 0.9) * ceil_div(group.outputs, lanes) * depth + 3 * taps + 13;
  }

  double depthwise() const {
    const int64_t channels = groups * group.outputs;
    const double per_tap = group.outputs > 1 && group.outputs < lanes ? 1.8 : 1;  // for a shuffle
    // Only AVX-512 loads a part of a vector quickly.
    const double ragged = channels % lanes != 0 && lanes < kPanelWidth ? 12 * depth : 0;
    return (ceil_div(channels, lanes) * (per_tap * depth + 6) + ragged + taps + 15) / groups;
  }

  double planar(const Window& window, int64_t width) const {
    // With one output channel the unaligned loads set the pace, unless rows share them.
    const size_t down = window.size.size() - 2;
    const bool shares_loads = window.size.size() > 1 && window.size[down] > 2 &&
                              window.strides[down] == window.dilations[down];
    const double per_tap = std::max<double>(group.outputs, shares_loads ? 1.3 : 2);
    const double products = ceil_div(width, lanes) * depth * per_tap;
    // In a volume, an input is copied for each layer of the output that reads it.
    const double layers = window.size.size() == 3 ? 1.0 * window.size[0] / window.strides[0] : 1;
    const double rows = 13 * inputs * layers + 3 * group.outputs;
    return (products + rows) / width + 0.3 * (inputs * layers + group.outputs);
  }
};

}  // namespace

ConvMethod choose_method(const ConvProblem& problem, const Layout& input, const Ints& output) {
  const GroupSize group = group_size(problem, input, output);
  const bool is_float32 = compute_type(input.dtype) == DType::float32;
  const bool is_in_lanes = problem.groups > 1 && is_float32 && fits_in_lanes(group);
  const ConvMethod by_channel = is_in_lanes ? ConvMethod::depthwise : ConvMethod::gemm;
  if (!can_be_planar(problem, input, output)) return by_channel;

  const Window& window = problem.window;
  const auto taps = static_cast<double>(tap_count(window));
  Costs costs{.lanes = std::max<int64_t>(depthwise_loops({}).lanes / (is_float32 ? 1 : 2), 1),
              .groups = problem.groups,
              .group = group,
              .taps = taps,
              .depth = taps * group.inputs,
              .inputs = static_cast<double>(group.inputs)};
  for (const int64_t stride : window.strides) costs.inputs *= stride;
  double planar = costs.planar(window, output.back());
  double other =
      is_in_lanes || is_depthwise(problem.groups, input.sizes[1], output[1])
          ? costs.depthwise()
          : costs.gemm(is_float32 && suits_winograd(problem, input, {input.dtype, output, {}}));
  // After a channels-last input, the next layer probably wants a channels-last output too.
  if (input.sizes[1] > 1 && input.strides[1] == 1)
    planar += transposition_cost(input) * (costs.inputs + group.outputs);
  if (input.sizes[1] > 1 && input.strides[1] != 1)
    other += transposition_cost(input) * costs.inputs;
  return planar < other ? ConvMethod::planar : by_channel;
}

}  // namespace upslope::cpu
