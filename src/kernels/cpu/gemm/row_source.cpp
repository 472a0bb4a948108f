#include "kernels/cpu/gemm/row_source.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/movement/tile_copy.h"

namespace upslope::cpu {

WindowRows::WindowRows(const Layout& input, const Ints& output_sizes, const Window& window,
                       int64_t groups, double padding_value) {
  const auto item = static_cast<int64_t>(item_size(input.dtype));
  const int64_t channels = input.sizes[1] / groups;
  image_bytes_ = input.strides[0] * item;
  group_bytes_ = channels * item;
  const size_t spatial = window.size.size();
  for (size_t i = 0; i < spatial; ++i) {
    axes_.at(axes_.size() - spatial + i) = {.input_size = input.sizes[i + 2],
                                            .output_size = output_sizes[i + 2],
                                            .taps = window.size[i],
                                            .stride = window.strides[i],
                                            .dilation = window.dilations[i],
                                            .pad = window.pads_before[i],
                                            .bytes = input.strides[i + 2] * item};
  }
  // Under a 1 x 1 window, lines that are adjacent in memory merge into one: fewer, longer runs.
  auto& [_, height, width] = axes_;
  const auto is_plain = [](const Axis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.pad == 0 &&
           axis.input_size == axis.output_size;
  };
  if (is_plain(height) && is_plain(width) && height.bytes == width.input_size * width.bytes) {
    width.input_size = width.output_size *= std::exchange(height, {}).input_size;
  }
  padding_.resize(group_bytes_);
  tile_copy(DType::float64, input.dtype)({reinterpret_cast<std::byte*>(&padding_value), 0, 0},
                                         {padding_.data(), 0, 1}, 1, channels);
}

bool WindowRows::has_padding() const {
  return std::ranges::any_of(axes_, [](const Axis& axis) {
    return axis.pad > 0 || !axis.contains(axis.position(axis.output_size - 1, axis.taps - 1));
  });
}

void WindowRows::find_taps(const std::byte* input, int64_t row, const std::byte** table,
                           int64_t max_lines) const {
  const auto [depth, height, width] = axes_;
  const int64_t lines = std::min(height.taps, max_lines);
  const auto [line, x] = std::div(row, width.output_size);
  const auto [plane, y] = std::div(line, height.output_size);
  const auto [image, z] = std::div(plane, depth.output_size);
  int64_t begin = 0;
  int64_t end = width.taps;
  while (begin < end && !width.contains(width.position(x, begin))) ++begin;
  while (begin < end && !width.contains(width.position(x, end - 1))) --end;
  const std::byte* const outside = padding();
  for (int64_t tap_z = 0; tap_z < depth.taps; ++tap_z) {
    for (int64_t tap_y = 0; tap_y < lines; ++tap_y, table += width.taps) {
      const int64_t input_z = depth.position(z, tap_z);
      const int64_t input_y = height.position(y, tap_y);
      const bool is_inside = depth.contains(input_z) && height.contains(input_y);
      if (!is_inside || end - begin < width.taps) std::fill_n(table, width.taps, outside);
      int64_t offset = image * image_bytes_ + input_z * depth.bytes + input_y * height.bytes +
                       width.position(x, begin) * width.bytes;
      for (int64_t tap = begin; is_inside && tap < end;
           ++tap, offset += width.dilation * width.bytes) {
        table[tap] = input + offset;
      }
    }
  }
}

void WindowRows::find_rows(const std::byte* input, const std::byte* padding, int64_t group,
                           int64_t first, int64_t count, const std::byte** table) const {
  if (padding == nullptr) padding = padding_.data();
  const auto [depth, height, width] = axes_;
  // One run at a time: the rows that lie in one line of the output.
  for (int64_t done = 0; done < count;) {
    const int64_t x = (first + done) % width.output_size;
    const int64_t line = (first + done) / width.output_size;
    const int64_t y = line % height.output_size;
    const int64_t z = line / height.output_size % depth.output_size;
    const int64_t image = line / height.output_size / depth.output_size;
    const int64_t run = std::min(count - done, width.output_size - x);

    const std::byte** entries = table + done;
    for (int64_t tap_z = 0; tap_z < depth.taps; ++tap_z) {
      for (int64_t tap_y = 0; tap_y < height.taps; ++tap_y) {
        const int64_t input_z = depth.position(z, tap_z);
        const int64_t input_y = height.position(y, tap_y);
        const bool is_inside = depth.contains(input_z) && height.contains(input_y);
        const int64_t line_offset = image * image_bytes_ + group * group_bytes_ +
                                    input_z * depth.bytes + input_y * height.bytes;
        for (int64_t tap_x = 0; tap_x < width.taps; ++tap_x, entries += count) {
          // Padding lies only at the two ends of a run.
          int64_t begin = 0;
          int64_t end = is_inside ? run : 0;
          while (begin < end && !width.contains(width.position(x + begin, tap_x))) ++begin;
          while (begin < end && !width.contains(width.position(x + end - 1, tap_x))) --end;
          std::fill(entries, entries + begin, padding);
          int64_t offset = line_offset + width.position(x + begin, tap_x) * width.bytes;
          for (int64_t i = begin; i < end; ++i, offset += width.stride * width.bytes) {
            entries[i] = input + offset;
          }
          std::fill(entries + end, entries + run, padding);
        }
      }
    }
    done += run;
  }
}

}  // namespace upslope::cpu
