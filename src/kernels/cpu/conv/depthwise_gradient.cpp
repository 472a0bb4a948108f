#include <algorithm>

#include "kernels/cpu/conv/chunked_sum.h"
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/conv/window_gradients.h"
#include "kernels/cpu/gemm/row_source.h"

namespace upslope::cpu {

KernelPtr prepare_depthwise_gradient(const Window& window, GroupSize group,
                                     const Operands& operands) {
  // The pixels of one term stay in the cache while each vector of channels goes over them.
  constexpr int64_t kPixels = 32;
  const Layout& gradient = operands.inputs[1];
  const Layout& output = operands.outputs[0];
  Staging staging;
  const Layout input = with_adjacent_channels(operands.inputs[0], DType::float32, staging);
  staging.make_dense(1, gradient, DType::float32, channels_last_order(gradient.rank()));
  staging.make_output_dense(0, output, DType::float32, filter_gradient_order(output.rank()));
  const int64_t channels = gradient.sizes[1];
  const int64_t pixels = gradient.count() / channels;
  const int64_t taps = tap_count(window);
  const auto add = [=, elements = output.count(), &loops = depthwise_loops(group),
                    source = WindowRows(input, gradient.sizes, window, 1, 0)](const Launch& launch,
                                                                              const Chunk& chunk) {
    auto* const sums = reinterpret_cast<float*>(chunk.sums);
    const auto** table = reinterpret_cast<const std::byte**>(chunk.scratch);
    std::fill_n(sums, elements, 0.0F);
    for (int64_t first = chunk.begin * kPixels; first < chunk.end * kPixels; first += kPixels) {
      const int64_t count = std::min(kPixels, pixels - first);
      source.find_rows(launch.inputs[0].host(), nullptr, 0, first, count, table);
      loops.add_gradient({.pixels = table,
                          .taps = taps,
                          .count = count,
                          .group = group,
                          .channels = channels,
                          .gradient = launch.inputs[1].host<float>() + first * channels,
                          .sums = sums});
    }
  };
  return staging.around(
      prepare_chunked_sum({.elements = output.count(),
                           .terms = ceil_div(pixels, kPixels),
                           .scratch_bytes = taps * kPixels * int64_t{sizeof(void*)},
                           .sum_chunk = add}));
}

}  // namespace upslope::cpu
