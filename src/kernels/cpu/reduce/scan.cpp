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

constexpr int64_t kFewestDenseRows = 8;  // the widest vector of totals
constexpr int64_t kMaxDenseRows = 2048;  // their totals stay in the first-level cache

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

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// For a vector or more of rows that lie side by side in memory. The last vector may overlap.
template <typename T, ScanKind Kind>
void scan_dense(ScanBlock block) {
  constexpr int64_t kStep = kLanes<Total<T>>;
  const hn::Rebind<T, Tag<Total<T>>> narrow;
  const auto& [first_from, first_to, groups, rows, steps] = block;
  HWY_ALIGN Total<T> totals[kMaxDenseRows];
  for (int64_t group = 0; group < groups.size; ++group) {
    for (int64_t step = 0; step < steps.size; ++step) {
      const T* from = static_cast<const T*>(first_from) + group * groups.from + step * steps.from;
      T* to = static_cast<T*>(first_to) + group * groups.to + step * steps.to;
      for (int64_t next = 0, count = rows.size; next < count; next += kStep) {
        const int64_t row = std::min(next, count - kStep);
        Vector<Total<T>> total;
        if constexpr (std::is_same_v<T, float>) {
          total = hn::PromoteTo(Tag<double>(), hn::LoadU(narrow, from + row));
        } else {
          total = load(from + row);
        }
        if constexpr (Kind == ScanKind::sum) {
          if (step > 0) total = hn::Add(load(totals + next), total);
        } else {
          if (step > 0) total = hn::Mul(load(totals + next), total);
        }
        store(total, totals + next);
        if constexpr (std::is_same_v<T, float>) {
          hn::StoreU(hn::DemoteTo(narrow, total), narrow, to + row);
        } else {
          store(total, to + row);
        }
      }
    }
  }
}

// Null if there is none.
BlockScan dense_scan(DType dtype, ScanKind kind) {
  constexpr ScanKind kSum = ScanKind::sum;
  constexpr ScanKind kProd = ScanKind::prod;
  // Without vectors, Highway's DemoteTo saturates where a cast would give infinity.
  if (kind == ScanKind::logsumexp || HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128)
    return nullptr;
  if (!is_floating(dtype)) return kind == kSum ? scan_dense<uint64_t, kSum> : nullptr;
  if (dtype == DType::float32)
    return kind == kSum ? scan_dense<float, kSum> : scan_dense<float, kProd>;
  return kind == kSum ? scan_dense<double, kSum> : scan_dense<double, kProd>;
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
  // Rows that follow one another in memory are taken from four places far apart, which the CPU can
  // prefetch as four streams. Rows that share cache lines are taken with their neighbours.
  const int64_t fours = rows.size / 4;
  const bool are_spread = rows.to > steps.to;
  const int64_t gap = are_spread ? fours : 1;
  for (int64_t group = 0; group < groups.size; ++group) {
    const T* in = static_cast<const T*>(from) + group * groups.from;
    T* out = static_cast<T*>(to) + group * groups.to;
    for (int64_t i = 0; i < fours; ++i) {
      const int64_t row = are_spread ? i : 4 * i;
      scan_together<4, Kind>(in + row * rows.from, out + row * rows.to,
                             {4, gap * rows.from, gap * rows.to}, steps);
    }
    in += 4 * fours * rows.from;
    out += 4 * fours * rows.to;
    if (rows.size % 4 == 3) scan_together<3, Kind>(in, out, rows, steps);
    if (rows.size % 4 == 2) scan_together<2, Kind>(in, out, rows, steps);
    if (rows.size % 4 == 1) scan_together<1, Kind>(in, out, rows, steps);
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
  if (output.sizes.back() == 1)
    return std::make_unique<ElementwiseKernel>(make_copy(input, output));
  Ints others = axis_order(output);
  others.erase(std::ranges::find(others, output.rank() - 1) - others.begin());
  LoopNest outer(Layouts{input, output}, others);
  const ScanLoop steps{output.sizes.back(), input.strides.back(), output.strides.back()};
  const ScanLoop rows = scan_loop(outer.take_innermost());
  const ScanLoop groups = scan_loop(outer.take_innermost());

  const bool is_dense = rows.from == 1 && rows.to == 1 && rows.size >= kFewestDenseRows;
  const BlockScan dense = is_dense ? HWY_DYNAMIC_DISPATCH(dense_scan)(output.dtype, kind) : nullptr;
  const BlockScan scan = dense != nullptr ? dense : strided_scan(output.dtype, kind);
  const int64_t per_task = ceil_div(kTaskElements, steps.size);
  // The blocks across are of about one width, so that the last is not narrower than a vector.
  const int64_t across =
      ceil_div(rows.size, dense != nullptr ? kMaxDenseRows : round_up(per_task, 4));
  const int64_t width = ceil_div(rows.size, across);
  const int64_t height = ceil_div(per_task, width);
  const int64_t down = ceil_div(groups.size, height);
  const auto item = static_cast<int64_t>(item_size(output.dtype));
  return kernel_of([=](const Launch& launch) {
    parallel_for(outer.iterations() * down * across, [&](int64_t task, int) {
      const auto start_of = [&](int64_t block) {
        return block * (rows.size / across) + std::min(block, rows.size % across);
      };
      const int64_t row = start_of(task % across);
      const int64_t group = task / across % down * height;
      int64_t offsets[] = {group * groups.from + row * rows.from,
                           group * groups.to + row * rows.to};
      outer.add_offsets(task / across / down, offsets);
      scan({(launch.inputs[0] + offsets[0] * item).host(),
            (launch.outputs[0] + offsets[1] * item).host(),
            {std::min(height, groups.size - group), groups.from, groups.to},
            {start_of(task % across + 1) - row, rows.from, rows.to},
            steps});
    });
  });
}

}  // namespace upslope::cpu
#endif
