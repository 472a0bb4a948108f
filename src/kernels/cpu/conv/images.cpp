#include "kernels/cpu/conv/images.h"

#include <functional>
#include <numeric>

#include "kernels/cpu/movement/copy_list.h"

namespace upslope::cpu {

int64_t tap_count(const Window& window) {
  return std::accumulate(window.size.begin(), window.size.end(), int64_t{1}, std::multiplies());
}

Layout channels_last(DType dtype, const Ints& sizes) {
  return dense_layout(dtype, sizes, channels_last_order(static_cast<int64_t>(sizes.size())));
}

Layout with_adjacent_channels(const Layout& input, DType compute, Staging& staging) {
  if (input.dtype == compute && (input.strides[1] == 1 || input.sizes[1] <= 1)) return input;
  return staging.copy_input(0, input, channels_last(compute, input.sizes));
}

std::optional<LineWindow> line_window_of(const Window& window, const Layout& input,
                                         const Layout& output, int64_t weight_count) {
  if (input.rank() != 4 || input.dtype != DType::float32 || !is_channels_last(input))
    return std::nullopt;
  const auto lines_of = [](const Layout& images) {
    const Ints& sizes = images.sizes;
    return ImageLines{sizes[0], sizes[2], sizes[1] * sizes[3] * int64_t{sizeof(float)}};
  };
  return LineWindow{.input = lines_of(input),
                    .output = lines_of(output),
                    .stride = window.strides[0],
                    .reach = (window.size[0] - 1) * window.dilations[0] + 1,
                    .pad = window.pads_before[0],
                    .weight_bytes = weight_count * int64_t{sizeof(float)}};
}

Layout stage_with_padding(const Layout& input, const Ints& output_sizes, Window& window,
                          DType compute, Staging& staging, const Padding& padding) {
  Ints sizes = input.sizes;
  sizes[1] = round_up(sizes[1], padding.channel_unit);
  int64_t offset = 0;
  for (size_t i = 0; i < window.size.size(); ++i) {
    const int64_t reach = (output_sizes[i + 2] - 1) * window.strides[i] +
                          (window.size[i] - 1) * window.dilations[i] + 1;
    sizes[i + 2] = std::max(reach, window.pads_before[i] + input.sizes[i + 2]);
  }
  Layout padded = channels_last(compute, sizes);
  for (size_t i = 0; i < window.size.size(); ++i) {
    offset += std::exchange(window.pads_before[i], 0) * padded.strides[i + 2];
  }
  auto copy = std::make_unique<CopyList>();
  if (sizes != input.sizes && padding.value_input)
    copy->add(*padding.value_input, {compute, {}, {}}, 0, padded, 0);
  if (sizes != input.sizes && !padding.value_input) copy->add_zeros(padded, 0);
  copy->add(0, input, 0, {compute, input.sizes, padded.strides}, offset);
  // The last group of channels may be read in whole words.
  staging.convert_input(0, padded.bytes() + kAlignment, std::move(copy));
  return padded;
}

}  // namespace upslope::cpu
