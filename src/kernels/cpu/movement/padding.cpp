#include "kernels/cpu/movement/padding.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/movement/bytes.h"
#include "kernels/cpu/reduce/rows.h"

namespace upslope::cpu {
namespace {

// The element that the padding copies to a position beyond the ends of an axis.
int64_t folded(int64_t position, int64_t size, PadMode mode) {
  if (mode == PadMode::edge) return std::clamp<int64_t>(position, 0, size - 1);
  const int64_t period = mode == PadMode::wrap ? size : std::max<int64_t>(2 * size - 2, 1);
  const int64_t phase = (position % period + period) % period;
  return mode == PadMode::wrap ? phase : std::min(phase, period - phase);
}

struct PaddedAxis {
  int64_t size = 1;  // of the input
  int64_t before = 0;
  int64_t from_stride = 0;
  int64_t to_stride = 0;
  std::vector<int64_t> borders;  // the input's offset for each position of the padding

  int64_t padded_size() const { return size + std::ssize(borders); }
  int64_t offset_at(int64_t position) const {
    if (position < before) return borders[position];
    return position < before + size ? (position - before) * from_stride : borders[position - size];
  }
};

// From the outermost in the output's memory. Neighbours that have no padding are joined.
std::vector<PaddedAxis> padded_axes(const Layout& input, const Layout& output, const Ints& before,
                                    PadMode mode) {
  std::vector<PaddedAxis> axes;
  for (const int64_t index : axis_order(output)) {
    if (output.sizes[index] == 1) continue;
    PaddedAxis axis{input.sizes[index], before[index], input.strides[index], output.strides[index]};
    for (int64_t i = 0; i < output.sizes[index] - axis.size; ++i) {
      const int64_t position = i - axis.before + (i < axis.before ? 0 : axis.size);
      axis.borders.push_back(folded(position, axis.size, mode) * axis.from_stride);
    }
    if (!axes.empty() && axes.back().borders.empty() && axis.borders.empty() &&
        axes.back().from_stride == axis.from_stride * axis.size) {
      axis.size *= axes.back().size;
      axes.pop_back();
    }
    axes.push_back(std::move(axis));
  }
  return axes;
}

// Fills the positions from `first` to `end` of the first axis, of two or more. Each position of the
// last axis holds a dense run of elements, such as a channels-last pixel.
template <typename T>
void pad_axes(std::span<const PaddedAxis> axes, int64_t run, const T* from, T* to, int64_t first,
              int64_t end) {
  const PaddedAxis& outer = axes[0];
  if (axes.size() > 2) {
    for (int64_t i = first; i < end; ++i) {
      pad_axes(axes.subspan(1), run, from + outer.offset_at(i), to + i * outer.to_stride, 0,
               axes[1].padded_size());
    }
    return;
  }
  const int64_t size = axes[1].size;
  const int64_t before = axes[1].before;
  const int64_t stride = axes[1].from_stride;
  const std::span<const int64_t> borders = axes[1].borders;
  for (int64_t i = first; i < end; ++i) {
    const T* const in = from + outer.offset_at(i);
    T* const out = to + i * outer.to_stride;
    const auto copy = [&](int64_t position, int64_t offset) {
      if (run == 1) {
        out[position] = in[offset];
      } else {
        copy_bytes(out + position * run, in + offset, run * sizeof(T));
      }
    };
    if (stride == run) {
      copy_bytes(out + before * run, in, size * run * sizeof(T));
    } else {
      for (int64_t j = 0; j < size; ++j) copy(before + j, j * stride);
    }
    for (int64_t j = 0; j < before; ++j) copy(j, borders[j]);
    for (int64_t j = before; j < std::ssize(borders); ++j) copy(size + j, borders[j]);
  }
}

}  // namespace

KernelPtr prepare_edge_padding(const Operands& operands, const Ints& before, PadMode mode) {
  const Layout& output = operands.outputs[0];
  std::vector<PaddedAxis> axes = padded_axes(operands.inputs[0], output, before, mode);
  int64_t run = 1;
  if (axes.size() > 1 && axes.back().borders.empty() && axes.back().from_stride == 1) {
    run = axes.back().size;
    axes.pop_back();
  }
  while (axes.size() < 2) axes.insert(axes.begin(), PaddedAxis{});
  const int64_t slabs = axes[0].padded_size();
  const int64_t per_task = ceil_div(kTaskElements, output.count() / slabs);
  return for_bits_of(output.dtype, [&]<typename T>(T) {
    return kernel_of([=, axes = std::move(axes)](const Launch& launch) {
      parallel_for(ceil_div(slabs, per_task), [&](int64_t task, int) {
        pad_axes<T>(axes, run, launch.inputs[0].host<T>(), launch.outputs[0].host<T>(),
                    task * per_task, std::min(slabs, (task + 1) * per_task));
      });
    });
  });
}

KernelPtr prepare_triangle(const Operands& operands, bool keeps_upper) {
  const Layout& output = operands.outputs[0];
  const int64_t height = output.sizes[output.rank() - 2];
  const int64_t width = output.sizes.back();
  const int64_t rows = output.count() / width;
  const auto item = static_cast<int64_t>(item_size(output.dtype));
  const int64_t per_task = ceil_div(kTaskElements, width);
  // Short rows are copied together and then cleared, and long ones copied only where they are kept.
  const bool copies_all = width * item <= 256;
  return kernel_of([=](const Launch& launch) {
    const int64_t diagonal = std::clamp(*launch.inputs[1].host<int64_t>(), -height, width);
    parallel_for(ceil_div(rows, per_task), [&](int64_t task, int) {
      const int64_t first = task * per_task;
      const int64_t count = std::min(per_task, rows - first);
      const std::byte* from = launch.inputs[0].host() + first * width * item;
      std::byte* to = launch.outputs[0].host() + first * width * item;
      if (copies_all) std::memcpy(to, from, count * width * item);
      // Neighbouring spans, as in a tall matrix, are cleared by one call.
      std::span<std::byte> pending(to, 0);
      const auto clear = [&](std::byte* start, size_t bytes) {
        if (bytes == 0) return;
        const bool is_next = start == pending.data() + pending.size();
        if (!is_next) std::memset(pending.data(), 0, pending.size());
        pending = {is_next ? pending.data() : start, is_next ? pending.size() + bytes : bytes};
      };
      for (int64_t i = 0, row = first % height; i < count; ++i) {
        const int64_t cut = std::clamp<int64_t>(row + diagonal + (keeps_upper ? 0 : 1), 0, width);
        const int64_t left = cut * item;
        const int64_t right = (width - cut) * item;
        clear(keeps_upper ? to : to + left, keeps_upper ? left : right);
        const int64_t start = keeps_upper ? left : 0;
        if (!copies_all) std::memcpy(to + start, from + start, keeps_upper ? right : left);
        from += width * item;
        to += width * item;
        row = row + 1 == height ? 0 : row + 1;
      }
      std::memset(pending.data(), 0, pending.size());
    });
  });
}

}  // namespace upslope::cpu
