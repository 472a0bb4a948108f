// Each step of a scan waits for the one before, so several rows are scanned at once.
#include "kernels/cpu/reduce/scan.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/threads.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/loop_nest.h"

#ifndef UPSLOPE_SCAN_ONCE
#define UPSLOPE_SCAN_ONCE
namespace upslope::cpu {
namespace {

struct ScanLoop {
  int64_t size;
  int64_t from;  // the strides
  int64_t to;
};

// Some groups of neighbouring rows.
struct ScanBlock {
  const void* from;
  void* to;
  ScanLoop groups;
  ScanLoop rows;
  ScanLoop steps;
};

using BlockScan = void (*)(ScanBlock block);

constexpr int64_t kMaxDenseRows = 1024;  // their totals stay in the first-level cache

// Floats add up in float64, so that the error does not grow along the row; integers wrap.
template <typename T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

template <ScanKind Kind, typename Wide>
[[gnu::always_inline]] inline Wide combine(Wide a, Wide b) {
  if constexpr (Kind == ScanKind::logsumexp) {
    if (a == b) return a + std::numbers::ln2;  // equal infinities have no difference
    return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
  } else {
    return Kind == ScanKind::sum ? a + b : a * b;
  }
}

}  // namespace
}  // namespace upslope::cpu
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/scan.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// For rows that lie side by side in memory, which makes each step a vector loop.
template <typename T, ScanKind Kind>
void scan_dense(ScanBlock block) {
  Total<T> totals[kMaxDenseRows];
  for (int64_t group = 0; group < block.groups.size; ++group) {
    const T* from = static_cast<const T*>(block.from) + group * block.groups.from;
    T* to = static_cast<T*>(block.to) + group * block.groups.to;
#pragma GCC ivdep
    for (int64_t row = 0; row < block.rows.size; ++row) totals[row] = to[row] = from[row];
    for (int64_t step = 1; step < block.steps.size; ++step) {
      from += block.steps.from;
      to += block.steps.to;
#pragma GCC ivdep
      for (int64_t row = 0; row < block.rows.size; ++row) {
        totals[row] = combine<Kind, Total<T>>(totals[row], from[row]);
        to[row] = static_cast<T>(totals[row]);
      }
    }
  }
}

template <ScanKind Kind>
BlockScan dense_scan_of(DType dtype) {
  if (dtype == DType::float32) return scan_dense<float, Kind>;
  return dtype == DType::float64 ? scan_dense<double, Kind> : scan_dense<uint64_t, Kind>;
}

BlockScan dense_scan(DType dtype, ScanKind kind) {
  return kind == ScanKind::sum ? dense_scan_of<ScanKind::sum>(dtype)
                               : dense_scan_of<ScanKind::prod>(dtype);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(dense_scan);

namespace {

template <int Rows, ScanKind Kind, typename T>
[[gnu::always_inline]] inline void scan_together(const T* from, T* to, ScanLoop rows,
                                                 ScanLoop steps) {
  Total<T> totals[Rows];
  for (int row = 0; row < Rows; ++row) totals[row] = to[row * rows.to] = from[row * rows.from];
  for (int64_t step = 1; step < steps.size; ++step) {
    from += steps.from;
    to += steps.to;
    // All are loaded first: rows a multiple of 4 KiB apart would each wait for the last one's
    // store.
    for (int row = 0; row < Rows; ++row)
      totals[row] = combine<Kind, Total<T>>(totals[row], from[row * rows.from]);
    for (int row = 0; row < Rows; ++row) to[row * rows.to] = static_cast<T>(totals[row]);
  }
}

template <typename T, ScanKind Kind>
void scan_strided(ScanBlock block) {
  const auto& [from, to, groups, rows, steps] = block;
  for (int64_t group = 0; group < groups.size; ++group) {
    for (int64_t row = 0; row < rows.size; row += 4) {
      const T* in = static_cast<const T*>(from) + group * groups.from + row * rows.from;
      T* out = static_cast<T*>(to) + group * groups.to + row * rows.to;
      const int64_t left = rows.size - row;
      if (left >= 4) scan_together<4, Kind>(in, out, rows, steps);
      if (left == 3) scan_together<3, Kind>(in, out, rows, steps);
      if (left == 2) scan_together<2, Kind>(in, out, rows, steps);
      if (left == 1) scan_together<1, Kind>(in, out, rows, steps);
    }
  }
}

template <typename T>
BlockScan strided_scan_of(ScanKind kind) {
  if constexpr (std::is_floating_point_v<T>) {
    if (kind == ScanKind::logsumexp) return scan_strided<T, ScanKind::logsumexp>;
  }
  return kind == ScanKind::sum ? scan_strided<T, ScanKind::sum> : scan_strided<T, ScanKind::prod>;
}

BlockScan strided_scan(DType dtype, ScanKind kind) {
  if (dtype == DType::float32) return strided_scan_of<float>(kind);
  return dtype == DType::float64 ? strided_scan_of<double>(kind) : strided_scan_of<uint64_t>(kind);
}

ScanLoop scan_loop(const LoopAxis& axis) { return {axis.size, axis.strides[0], axis.strides[1]}; }

}  // namespace

KernelPtr prepare_scan(const Operands& operands, ScanKind kind) {
  const Layout& input = operands.inputs[0];
  const Layout& output = operands.outputs[0];
  Ints others = axis_order(output);
  others.erase(std::ranges::find(others, output.rank() - 1) - others.begin());
  LoopNest outer(Layouts{input, output}, others);
  const ScanLoop steps{output.sizes.back(), input.strides.back(), output.strides.back()};
  const ScanLoop rows = scan_loop(outer.take_innermost());
  const ScanLoop groups = scan_loop(outer.take_innermost());

  const bool is_dense =
      rows.from == 1 && rows.to == 1 && rows.size >= 8 && kind != ScanKind::logsumexp;
  const BlockScan scan = is_dense ? HWY_DYNAMIC_DISPATCH(dense_scan)(output.dtype, kind)
                                  : strided_scan(output.dtype, kind);
  const int64_t per_task = ceil_div(kTaskElements, steps.size);
  const int64_t width = std::min(rows.size, is_dense ? kMaxDenseRows : round_up(per_task, 4));
  const int64_t height = ceil_div(per_task, width);
  const int64_t across = ceil_div(rows.size, width);
  const int64_t down = ceil_div(groups.size, height);
  const auto item = static_cast<int64_t>(item_size(output.dtype));
  return kernel_of([=](const Launch& launch) {
    parallel_for(outer.iterations() * down * across, [&](int64_t task, int) {
      const int64_t row = task % across * width;
      const int64_t group = task / across % down * height;
      int64_t offsets[] = {group * groups.from + row * rows.from,
                           group * groups.to + row * rows.to};
      outer.add_offsets(task / across / down, offsets);
      scan({(launch.inputs[0] + offsets[0] * item).host(),
            (launch.outputs[0] + offsets[1] * item).host(),
            {std::min(height, groups.size - group), groups.from, groups.to},
            {std::min(width, rows.size - row), rows.from, rows.to},
            steps});
    });
  });
}

}  // namespace upslope::cpu
#endif
