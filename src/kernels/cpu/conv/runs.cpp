#include "kernels/cpu/conv/runs.h"

#include <algorithm>
#include <vector>

namespace upslope::cpu {
namespace {

int64_t run_bytes(const AxisFilter& filter) {
  return round_up(filter.outputs * int64_t{sizeof(Run)}, kAlignment);
}

int64_t weight_bytes(const AxisFilter& filter) {
  const auto item = static_cast<int64_t>(filter.weight_type ? item_size(*filter.weight_type) : 0);
  return round_up(filter.outputs * filter.max_count * item, kAlignment);
}

// `start` may be any number.
Run clamped_run(int64_t start, int64_t taps, int64_t size) {
  const int64_t first = std::clamp<int64_t>(start, 0, size - 1);
  return {first, std::clamp<int64_t>(std::min(start, size) + taps, 1, size) - first};
}

// Taps that are clamped to the same element share one weight.
template <typename T>
void merge_weights(const T* given, const Layout& layout, const int64_t* starts,
                   int64_t start_stride, const Run* runs, T* merged) {
  const int64_t taps = layout.sizes[1];
  const int64_t row_stride = layout.strides[0];
  const int64_t tap_stride = layout.strides[1];
  for (int64_t j = 0, count = layout.sizes[0]; j < count;
       ++j, given += row_stride, merged += taps) {
    const Run run = runs[j];
    if (run.count == taps) {
      for (int64_t tap = 0; tap < taps; ++tap) merged[tap] = given[tap * tap_stride];
      continue;
    }
    const int64_t shift = std::clamp(starts[j * start_stride], -taps, run.start) - run.start;
    std::fill_n(merged, run.count, T{-0.0});
    for (int64_t tap = 0; tap < taps; ++tap) {
      merged[std::clamp<int64_t>(tap + shift, 0, run.count - 1)] += given[tap * tap_stride];
    }
  }
}

// For each input, the span of the outputs that read it.
void find_readers(std::span<const Run> runs, std::span<Run> readers) {
  std::ranges::fill(readers, Run{});
  for (int64_t output = 0; output < std::ssize(runs); ++output) {
    for (Run& reader : readers.subspan(runs[output].start, runs[output].count)) {
      if (reader.count == 0) reader.start = output;
      reader.count = output + 1 - reader.start;
    }
  }
}

}  // namespace

AxisFilters window_filters(const Window& window, const Ints& input, const Ints& output) {
  AxisFilters filters;
  for (int64_t i = 0; i < std::ssize(window.size); ++i) {
    const auto list = [size = input[i + 2], count = output[i + 2], taps = window.size[i],
                       stride = window.strides[i], step = window.dilations[i],
                       pad = window.pads_before[i]](const Launch&, Run* runs, std::byte*) {
      const auto clip = [&](int64_t j) {
        const int64_t start = j * stride - pad;
        const int64_t first = ceil_div(std::max<int64_t>(-start, 0), step);
        const int64_t end = std::min(taps, ceil_div(std::max<int64_t>(size - start, 0), step));
        runs[j] = first < end ? Run{start + first * step, end - first} : Run{};
        return runs[j].count < taps;
      };
      int64_t begin = 0;
      int64_t end = count;
      while (begin < end && clip(begin)) ++begin;
      while (begin < end && clip(end - 1)) --end;
      Run whole{begin * stride - pad, taps};
      for (const int64_t advance = stride; begin < end; whole.start += advance)
        runs[begin++] = whole;
    };
    filters.push_back({.axis = i + 2,
                       .inputs = input[i + 2],
                       .outputs = output[i + 2],
                       .max_count = std::clamp<int64_t>(input[i + 2], 1, window.size[i]),
                       .step = window.dilations[i],
                       .stride = window.size[i] <= input[i + 2] ? window.strides[i] : 0,
                       .list = list});
  }
  return filters;
}

AxisFilters adaptive_filters(const Ints& input, const Ints& output) {
  AxisFilters filters;
  for (int64_t axis = 2; axis < std::ssize(input); ++axis) {
    const int64_t size = input[axis];
    const int64_t count = output[axis];
    const auto list = [=](const Launch&, Run* runs, std::byte*) {
      for (int64_t j = 0; j < count; ++j) {
        const int64_t start = j * size / count;
        runs[j] = {start, ceil_div((j + 1) * size, count) - start};
      }
    };
    filters.push_back({.axis = axis,
                       .inputs = size,
                       .outputs = count,
                       .max_count = ceil_div(size, count) + 1,
                       .list = list});
  }
  return filters;
}

AxisFilter sampling_filter(int64_t axis, int64_t size, const Operands& operands, size_t starts,
                           std::optional<size_t> weights) {
  const int64_t count = operands.inputs[starts].sizes[0];
  const int64_t taps = weights ? operands.inputs[*weights].sizes[1] : 1;
  const auto list = [=, stride = operands.inputs[starts].strides[0],
                     layout = operands.inputs[weights.value_or(starts)]](
                        const Launch& launch, Run* runs, std::byte* merged) {
    const int64_t* const firsts = launch.inputs[starts].host<int64_t>();
    for (int64_t j = 0; j < count; ++j) runs[j] = clamped_run(firsts[j * stride], taps, size);
    if (!weights) return;
    const auto merge = [&]<typename T>(T* to) {
      merge_weights(launch.inputs[*weights].host<T>(), layout, firsts, stride, runs, to);
    };
    layout.dtype == DType::float32 ? merge(reinterpret_cast<float*>(merged))
                                   : merge(reinterpret_cast<double*>(merged));
  };
  return {.axis = axis,
          .inputs = size,
          .outputs = count,
          .max_count = taps,
          .weight_type = weights ? std::optional(operands.inputs[*weights].dtype) : std::nullopt,
          .list = list};
}

AxisFilter transposed(const AxisFilter& filter, int64_t max_count) {
  const auto list = [=](const Launch& launch, Run* readers, std::byte* moved) {
    std::vector<Run> runs(filter.outputs);
    std::vector<std::byte> weights(weight_bytes(filter));
    filter.list(launch, runs.data(), weights.data());
    find_readers(runs, {readers, static_cast<size_t>(filter.inputs)});
    if (!filter.weight_type) return;
    const auto move = [&]<typename T>(T* to) {
      std::fill_n(to, filter.inputs * max_count, 0);
      const T* from = reinterpret_cast<const T*>(weights.data());
      for (int64_t j = 0; j < filter.outputs; ++j, from += filter.max_count) {
        for (int64_t tap = 0, i = runs[j].start; tap < runs[j].count; ++tap, ++i) {
          to[i * max_count + j - readers[i].start] = from[tap];
        }
      }
    };
    filter.weight_type == DType::float32 ? move(reinterpret_cast<float*>(moved))
                                         : move(reinterpret_cast<double*>(moved));
  };
  return {.axis = filter.axis,
          .inputs = filter.outputs,
          .outputs = filter.inputs,
          .max_count = max_count,
          .weight_type = filter.weight_type,
          .list = list};
}

int64_t max_readers(std::span<const int64_t> starts, int64_t taps, int64_t size) {
  std::vector<Run> runs(starts.size());
  for (size_t j = 0; j < runs.size(); ++j) runs[j] = clamped_run(starts[j], taps, size);
  std::vector<Run> readers(size);
  find_readers(runs, readers);
  return std::max<int64_t>(std::ranges::max(readers, {}, &Run::count).count, 1);
}

size_t table_bytes(const AxisFilters& filters) {
  size_t bytes = 0;
  for (const AxisFilter& filter : filters) bytes += run_bytes(filter) + weight_bytes(filter);
  return bytes;
}

SmallVector<RunTable, 3> list_runs(const AxisFilters& filters, const Launch& launch) {
  SmallVector<RunTable, 3> tables;
  std::byte* next = launch.scratch.host();
  for (const AxisFilter& filter : filters) {
    auto* const runs = reinterpret_cast<Run*>(next);
    std::byte* const weights = filter.weight_type ? next + run_bytes(filter) : nullptr;
    filter.list(launch, runs, weights);
    tables.push_back({runs, weights});
    next += run_bytes(filter) + weight_bytes(filter);
  }
  return tables;
}

}  // namespace upslope::cpu
