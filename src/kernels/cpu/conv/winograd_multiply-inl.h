// Step 2 of Winograd's method (winograd_loops.h), for floats and for pairs of int16, which lie in
// the same buffers. It is compiled once for each SIMD target.
#if defined(UPSLOPE_WINOGRAD_MULTIPLY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_WINOGRAD_MULTIPLY_INL_H
#undef UPSLOPE_WINOGRAD_MULTIPLY_INL_H
#else
#define UPSLOPE_WINOGRAD_MULTIPLY_INL_H
#endif

#include <algorithm>
#include <array>

#include "kernels/cpu/conv/winograd_loops.h"
#include "kernels/cpu/gemm/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

using Floats = Vector<float>;
inline constexpr int64_t kWidth = kLanes<float>;
inline constexpr int64_t kColumns = 2 * kWidth;
inline constexpr int kMaxRows = 3 * kTileVectors;

// How many of the 6 lines of a filter's points are transformed at once: as many as fit in 24 KiB of
// the L1 cache. The lines for a and -a, or b and -b, share most of their arithmetic.
inline constexpr int kHeldLines = kColumns <= 16 ? 2 : 1;
inline constexpr int kHeldPoints = kHeldLines * kPatchSide;
using FilterPoints = float[kChunk][kHeldPoints][kColumns];

// The microkernel of step 2. A row is a tile.
template <typename Arithmetic, int Rows, int Vectors>
void multiply_rows(const float* inputs, const float* filters, int64_t kc, bool adds, float* out) {
  Floats sums[Rows * Vectors];
  const auto place = [&](int i) { return out + i / Vectors * kColumns + i % Vectors * kWidth; };
  UPSLOPE_UNROLL for (int i = 0; i < Rows * Vectors; ++i) sums[i] =
      adds ? load(place(i)) : splat(0.0F);
#pragma GCC unroll 2
  for (int64_t k = 0; k < kc; ++k) {
    Floats weights[Vectors];
    UPSLOPE_UNROLL for (int i = 0; i < Vectors; ++i) weights[i] =
        load(filters + k * kHeldPoints * kColumns + i * kWidth);
    UPSLOPE_UNROLL for (int i = 0; i < Rows * Vectors; ++i) {
      sums[i] =
          Arithmetic::add(sums[i], splat(inputs[i / Vectors * kChunk + k]), weights[i % Vectors]);
    }
  }
  UPSLOPE_UNROLL for (int i = 0; i < Rows * Vectors; ++i) store(sums[i], place(i));
}

template <typename Arithmetic, int... Index>
constexpr auto row_multipliers(std::integer_sequence<int, Index...>) {
  return std::array{&multiply_rows<Arithmetic, Index / 2 + 1, Index % 2 + 1>...};
}

template <typename Arithmetic, int... Index>
constexpr auto filter_transforms(std::integer_sequence<int, Index...>) {
  return std::array{Arithmetic::template kTransform<Index * kHeldLines>...};
}

// `Arithmetic` has the multiply-add, the filters' transform, and how many entries that makes of
// each word of the packed filters.
template <typename Arithmetic>
void multiply(const TileBlock& block, const float* filters, const float* upcoming,
              int64_t columns) {
  static constexpr auto kMultipliers =
      row_multipliers<Arithmetic>(std::make_integer_sequence<int, 2 * kMaxRows>());
  static constexpr auto kTransforms =
      filter_transforms<Arithmetic>(std::make_integer_sequence<int, kPatchSide / kHeldLines>());
  const auto [tiles, channels, all_inputs, all_sums, ahead] = block;
  const int64_t groups = ceil_div(tiles, kMaxRows);
  const auto [group_rows, taller_groups] = std::div(tiles, groups);
  constexpr int64_t kEntry = kPanelWidth / Arithmetic::kEntriesPerWord;  // in the packed filters
  constexpr int64_t kQuarter = kChunk / 4 * kEntry;
  const int64_t tap = channels * kEntry;
  alignas(64) FilterPoints points;
  const float* inputs = all_inputs;
  for (int64_t start = 0; start < channels; start += kChunk) {
    const int64_t kc = std::min(kChunk, channels - start);
    const float* next = start + kChunk < channels ? filters + (start + kChunk) * kEntry : upcoming;
    for (int64_t point = 0; point < kPoints; ++point, inputs += point_stride(tiles, kChunk)) {
      if (point % kHeldPoints == 0) {
        kTransforms[point / kHeldPoints](filters + start * kEntry, channels, kc, columns, points);
      }
      // Each of the 36 points prefetches a quarter of one of the next chunk's 9 taps.
      for (int64_t panel = 0; panel * kPanelWidth < kColumns; ++panel) {
        const float* part = next + (panel * 9 + point / 4) * tap + point % 4 * kQuarter;
        UPSLOPE_UNROLL for (int k = 0; k < kQuarter; k += kPanelWidth)
            __builtin_prefetch(part + k, 0, 2);
      }
      float* sums = all_sums + point * point_stride(tiles, kColumns);
      for (int64_t group = 0, row = 0; group < groups; ++group) {
        const int64_t rows = group_rows + (group < taller_groups ? 1 : 0);
        kMultipliers[2 * rows - (columns > kWidth ? 1 : 2)](inputs + row * kChunk,
                                                            points[0][point % kHeldPoints], kc,
                                                            start > 0, sums + row * kColumns);
        row += rows;
      }
    }
  }
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
