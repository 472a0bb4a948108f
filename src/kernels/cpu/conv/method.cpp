// Costs are rough numbers of cycles for one pixel of one group. A vector multiply-add costs 1.
#include "kernels/cpu/conv/method.h"

#include <algorithm>

#include "core/dtype.h"
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/planar.h"
#include "kernels/cpu/conv/winograd.h"

namespace upslope::cpu {
namespace {

constexpr double kTransposition = 1;  // of one element
constexpr double kCopy = 0.3;
constexpr double kPointer = 2;  // to list one input pixel

double real(int64_t value) { return static_cast<double>(value); }

}  // namespace

ConvMethod choose_method(const ConvProblem& problem, const Layout& input, const Ints& output) {
  const GroupSize group = group_size(problem, input, output);
  const bool is_float32 = compute_type(input.dtype) == DType::float32;
  const ConvMethod by_channel = problem.groups > 1 && is_float32 && fits_in_lanes(group)
                                    ? ConvMethod::depthwise
                                    : ConvMethod::gemm;
  if (!can_be_planar(problem, input, output)) return by_channel;

  const int64_t lanes = std::max<int64_t>(depthwise_loops({}).lanes / (is_float32 ? 1 : 2), 1);
  const double taps = real(tap_count(problem.window));
  const double depth = taps * real(group.inputs);
  double inputs = real(group.inputs);  // the elements that each output pixel moves on by
  for (const int64_t stride : problem.window.strides) inputs *= real(stride);
  const bool is_planar = input.strides[1] != 1 || input.sizes[1] == 1;
  const bool is_interleaved = input.strides[1] == 1 || input.sizes[1] == 1;

  double channelwise = is_interleaved ? 0 : kTransposition * inputs;
  if (by_channel == ConvMethod::depthwise ||
      is_depthwise(problem.groups, input.sizes[1], output[1])) {
    const double vectors = real(ceil_div(output[1], lanes));
    channelwise += (vectors * (1.1 * depth + 4) + kPointer * taps + 5) / real(problem.groups);
  } else {
    const bool is_winograd =
        is_float32 && suits_winograd(problem, input, {input.dtype, output, {}});
    const double vectors = real(ceil_div(group.outputs, lanes));
    channelwise += (is_winograd ? 0.45 : 1.15) * vectors * depth + kPointer * taps + 12;
  }

  // With few output channels the unaligned loads set the pace. A channels-last network would have
  // to transpose the result back.
  const double width = real(output.back());
  const double vectors = real(ceil_div(output.back(), lanes)) / width;
  const double planar =
      vectors * depth * std::max(real(group.outputs), 1.7) +
      (kCopy + 8 / width + (is_planar ? 0 : kTransposition)) * (inputs + real(group.outputs));
  return planar < channelwise ? ConvMethod::planar : by_channel;
}

}  // namespace upslope::cpu
