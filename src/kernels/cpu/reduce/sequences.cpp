#include "kernels/cpu/reduce/sequences.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

#include "kernels/cpu/reduce/rows.h"

namespace upslope::cpu {
namespace {

template <typename Prepare>
KernelPtr for_compute_type(DType dtype, const Prepare& prepare) {
  if (dtype == DType::float32) return prepare(float{});
  if (dtype == DType::float64) return prepare(double{});
  return dtype == DType::int64 ? prepare(int64_t{}) : prepare(uint64_t{});
}

template <typename T>
void sort_positions(const T* values, std::span<int64_t> positions, int64_t count, bool descending) {
  const auto is_less = [](T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  const auto comes_first = [&](int64_t a, int64_t b) {
    const T first = values[descending ? b : a];
    const T second = values[descending ? a : b];
    return is_less(first, second) || (!is_less(second, first) && a < b);
  };
  std::nth_element(positions.begin(), positions.begin() + count, positions.end(), comes_first);
  std::sort(positions.begin(), positions.begin() + count, comes_first);
}

double log_add_exp(double a, double b) {
  if (a == b) return a + std::numbers::ln2;  // equal infinities have no difference
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

// Floats add up in float64, so that the error does not grow along the row; integers wrap.
template <typename T>
void scan_row(const T* from, T* to, int64_t length, ScanKind kind) {
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;
  auto total = static_cast<Wide>(to[0] = from[0]);
  for (int64_t i = 1; i < length; ++i) {
    const auto next = static_cast<Wide>(from[i]);
    total = kind == ScanKind::sum    ? total + next
            : kind == ScanKind::prod ? total * next
                                     : static_cast<Wide>(log_add_exp(total, next));
    to[i] = static_cast<T>(total);
  }
}

// A box is its lower corner, then its upper one.
float overlap_of(const float* a, const float* b) {
  const auto shared = [&](int axis) {
    return std::max(std::min(a[axis + 2], b[axis + 2]) - std::max(a[axis], b[axis]), 0.0F);
  };
  const auto area = [](const float* box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const float both = shared(0) * shared(1);
  return both > 0 ? both / (area(a) + area(b) - both) : 0;
}

}  // namespace

KernelPtr prepare_argsort(const Operands& operands, bool descending) {
  const int64_t length = operands.inputs[0].sizes.back();
  const int64_t count = operands.outputs[0].sizes.back();
  const int64_t rows = operands.outputs[0].count() / count;
  // A whole row is sorted where it ends up. Otherwise each row or each thread has scratch.
  const int64_t buffers = count == length ? 0 : std::min<int64_t>(rows, max_threads());
  return for_compute_type(operands.inputs[0].dtype, [&]<typename T>(T) {
    const auto run = [=](const Launch& launch) {
      for_each_row(rows, length, [&](int64_t row, int slot) {
        int64_t* result = launch.outputs[0].host<int64_t>() + row * count;
        const int64_t buffer = buffers == rows ? row : slot;
        const std::span positions(
            buffers == 0 ? result : launch.scratch.host<int64_t>() + buffer * length, length);
        std::iota(positions.begin(), positions.end(), 0);
        sort_positions(launch.inputs[0].host<T>() + row * length, positions, count, descending);
        if (buffers > 0) std::copy_n(positions.begin(), count, result);
      });
    };
    return kernel_of(run, buffers * length * sizeof(int64_t));
  });
}

KernelPtr prepare_scan(const Operands& operands, ScanKind kind) {
  const int64_t length = operands.inputs[0].sizes.back();
  const int64_t rows = operands.inputs[0].count() / length;
  return for_compute_type(operands.inputs[0].dtype, [&]<typename T>(T) {
    return kernel_of([=](const Launch& launch) {
      for_each_row(rows, length, [&](int64_t row, int) {
        scan_row(launch.inputs[0].host<T>() + row * length,
                 launch.outputs[0].host<T>() + row * length, length, kind);
      });
    });
  });
}

KernelPtr prepare_nonzero(const Operands& operands) {
  const int64_t length = operands.inputs[0].count();
  const int64_t count = operands.outputs[0].count();
  return kernel_of([=](const Launch& launch) {
    const uint8_t* mask = launch.inputs[0].host<uint8_t>();
    auto* positions = launch.outputs[0].host<int64_t>();
    int64_t found = 0;
    for (int64_t start = 0; start < length && found < count; start += sizeof(uint64_t)) {
      const int64_t end = std::min<int64_t>(length, start + sizeof(uint64_t));
      uint64_t word = 1;
      if (end - start == sizeof(word)) std::memcpy(&word, mask + start, sizeof(word));
      if (word == 0) continue;
      // A branch on each element would be mispredicted half the time.
      for (int64_t i = start; i < end && found < count; ++i) {
        positions[found] = i;
        found += mask[i] != 0 ? 1 : 0;
      }
    }
    std::fill(positions + found, positions + count, 0);
  });
}

KernelPtr prepare_nms(const Operands& operands) {
  return kernel_of([sizes = operands.outputs[0].sizes](const Launch& launch) {
    const int64_t count = sizes[2];
    const int64_t max_kept = *launch.inputs[2].host<int64_t>();
    const float max_iou = *launch.inputs[3].host<float>();
    const float min_score = *launch.inputs[4].host<float>();
    for_each_row(sizes[0] * sizes[1], count, [&](int64_t row, int) {
      const float* boxes = launch.inputs[0].host<float>() + row / sizes[1] * count * 4;
      const float* scores = launch.inputs[1].host<float>() + row * count;
      int64_t* chosen = launch.outputs[0].host<int64_t>() + row * count;
      int64_t candidates = 0;
      for (int64_t box = 0; box < count; ++box) {
        if (scores[box] > min_score) chosen[candidates++] = box;
      }
      sort_positions(scores, std::span(chosen, candidates), candidates, true);
      int64_t kept = 0;
      for (int64_t next = 0; next < candidates && kept < max_kept; ++next) {
        const auto hides = [&](int64_t box) {
          return overlap_of(boxes + 4 * box, boxes + 4 * chosen[next]) > max_iou;
        };
        if (std::none_of(chosen, chosen + kept, hides)) chosen[kept++] = chosen[next];
      }
      std::fill(chosen + kept, chosen + count, -1);
    });
  });
}

}  // namespace upslope::cpu
