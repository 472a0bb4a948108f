#include "kernels/cpu/conv/winograd_loops.h"

#include <algorithm>
#include <array>
#include <numbers>

#include "core/shape.h"
#include "kernels/problems.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/winograd_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/conv/winograd_multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

// The interpolation points are 0, infinity, a, -a, b and -b, in that order. With ab = 1, the
// rounding error is a third of that with the usual a = 1 and b = 2.
constexpr float kA = std::numbers::sqrt2_v<float>;
constexpr float kB = kA / 2;
constexpr float kA2 = 2;
constexpr float kB2 = 0.5;
// The reciprocals of the denominators of Lagrange interpolation, at a and -a, and at b and -b.
constexpr float kAtA = 1 / (2 * kA2 * (kA2 - kB2));
constexpr float kAtB = 1 / (2 * kB2 * (kB2 - kA2));

HWY_INLINE Floats plus(Floats x, float factor, Floats y) { return hn::MulAdd(splat(factor), y, x); }
HWY_INLINE Floats minus(Floats x, float factor, Floats y) {
  return hn::NegMulAdd(splat(factor), y, x);
}

// The input transform along one axis. It calls write(point, value).
template <typename Write>
HWY_INLINE void pixels_to_points(const Floats (&d)[kPatchSide], const Write& write) {
  write(0, minus(hn::Add(d[0], d[4]), kA2 + kB2, d[2]));
  write(1, minus(hn::Add(d[1], d[5]), kA2 + kB2, d[3]));
  write(2, plus(minus(d[4], kB2, d[2]), kA, minus(d[3], kB2, d[1])));
  write(3, minus(minus(d[4], kB2, d[2]), kA, minus(d[3], kB2, d[1])));
  write(4, plus(minus(d[4], kA2, d[2]), kB, minus(d[3], kA2, d[1])));
  write(5, minus(minus(d[4], kA2, d[2]), kB, minus(d[3], kA2, d[1])));
}

// The filter transform along one axis: the polynomial with the taps as coefficients, at one point.
template <int Point>
HWY_INLINE Floats taps_at(const Floats (&taps)[3]) {
  const auto& [first, second, third] = taps;
  if constexpr (Point == 0) return first;
  if constexpr (Point == 1) return third;
  const Floats even = plus(first, Point <= 3 ? kA2 : kB2, third);
  return Point % 2 == 0 ? plus(even, Point <= 3 ? kA : kB, second)
                        : minus(even, Point <= 3 ? kA : kB, second);
}

// The output transform along one axis. The denominators of Lagrange interpolation, which usually go
// in the filter transform, are applied here, where they cost least.
template <typename Write>
HWY_INLINE void points_to_pixels(const Floats (&m)[kPatchSide], const Write& write) {
  const Floats even_a = hn::Mul(hn::Add(m[2], m[3]), splat(kAtA));
  const Floats odd_a = hn::Mul(hn::Sub(m[2], m[3]), splat(kAtA * kA));
  const Floats even_b = hn::Mul(hn::Add(m[4], m[5]), splat(kAtB));
  const Floats odd_b = hn::Mul(hn::Sub(m[4], m[5]), splat(kAtB * kB));
  write(0, hn::Add(hn::Add(even_a, even_b), m[0]));
  write(1, hn::Add(odd_a, odd_b));
  write(2, plus(hn::Add(even_a, even_a), kB2, even_b));
  write(3, plus(plus(m[1], kA2, odd_a), kB2, odd_b));
}

// The transpose of points_to_pixels, without its denominators.
template <typename Write>
HWY_INLINE void gradients_to_points(const Floats (&g)[kTileSide], const Write& write) {
  write(0, g[0]);
  write(1, g[3]);
  write(2, plus(plus(g[0], kA2, g[2]), kA, plus(g[1], kA2, g[3])));
  write(3, minus(plus(g[0], kA2, g[2]), kA, plus(g[1], kA2, g[3])));
  write(4, plus(plus(g[0], kB2, g[2]), kB, plus(g[1], kB2, g[3])));
  write(5, minus(plus(g[0], kB2, g[2]), kB, plus(g[1], kB2, g[3])));
}

// The transpose of taps_at, with those denominators.
template <typename Write>
HWY_INLINE void points_to_taps(const Floats (&m)[kPatchSide], const Write& write) {
  const Floats even_a = hn::Mul(hn::Add(m[2], m[3]), splat(kAtA));
  const Floats even_b = hn::Mul(hn::Add(m[4], m[5]), splat(kAtB));
  write(0, hn::Add(hn::Add(even_a, even_b), m[0]));
  write(1, plus(hn::Mul(hn::Sub(m[2], m[3]), splat(kAtA * kA)), kAtB * kB, hn::Sub(m[4], m[5])));
  write(2, plus(plus(m[1], kA2, even_a), kB2, even_b));
}

template <bool Prefetches>
void transform_patch(const TileBlock& block, int64_t tile, const std::byte* const* patch) {
  const int64_t stride = point_stride(block.tiles, kChunk);
  const int64_t ahead = block.ahead;
  float* const inputs = block.inputs + tile * kChunk;
  for_each_vector<float>(
      block.channels, [&](int64_t channel, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        Floats half_done[kPatchSide][kPatchSide];
        for (int64_t y = 0; y < kPatchSide; ++y) {
          Floats line[kPatchSide];
          UPSLOPE_UNROLL for (int x = 0; x < kPatchSide; ++x) {
            line[x] = load_first(at<float>(patch[y * kPatchSide + x], 0) + channel, lanes);
            // Patches overlap, so 4 x 4 pixels of each cover them all.
            if (Prefetches && y >= 2 && x >= 1 && x <= kTileSide)
              __builtin_prefetch(at<float>(patch[y * kPatchSide + x], ahead) + channel, 0, 2);
          }
          pixels_to_points(line, [&](int x, Floats point) HWY_ATTR { half_done[x][y] = point; });
        }
        float* to = inputs + channel / kChunk * kPoints * stride + channel % kChunk;
        for (int64_t x = 0; x < kPatchSide; ++x, to += stride) {
          pixels_to_points(half_done[x], [&](int y, Floats point) HWY_ATTR {
            store(point, to + y * kPatchSide * stride);
          });
        }
      });
}

void transform_input(const TileBlock& block, int64_t tile, const std::byte* const* patch) {
  (block.ahead != 0 ? transform_patch<true> : transform_patch<false>)(block, tile, patch);
}

// Transforms the filters of `kc` input channels, for the lines of points from `Line` on. It is done
// on every run: stored, the points would be four times as many bytes to fetch, and processes could
// not share them as they share the file's weights.
template <int Line>
void transform_filters(const float* filters, int64_t channels, int64_t kc, int64_t columns,
                       FilterPoints& to) {
  const int64_t tap = channels * kPanelWidth;
  // The second vector of columns is in the same panel, or in the next if there is one.
  const int64_t second = kWidth < kPanelWidth ? kWidth : columns > kWidth ? 9 * tap : 0;
  for (int64_t k = 0; k < kc; ++k) {
    // The taps may share a cache set, so each line of memory is read whole at once.
    Floats lines[2][kHeldLines][3];
    UPSLOPE_UNROLL for (int x = 0; x < 3; ++x) {
      UPSLOPE_UNROLL for (int vector = 0; vector < 2; ++vector) {
        const float* from = filters + vector * second + k * kPanelWidth;
        const Floats taps[] = {load(from + x * tap), load(from + (x + 3) * tap),
                               load(from + (x + 6) * tap)};
        lines[vector][0][x] = taps_at<Line>(taps);
        if constexpr (kHeldLines == 2) lines[vector][1][x] = taps_at<Line + 1>(taps);
      }
    }
    UPSLOPE_UNROLL for (int vector = 0; vector < 2; ++vector) {
      [&]<int... Point>(std::integer_sequence<int, Point...>) HWY_ATTR {
        (store(taps_at<Point % kPatchSide>(lines[vector][Point / kPatchSide]),
               &to[k][Point][vector * kWidth]),
         ...);
      }(std::make_integer_sequence<int, kHeldPoints>());
    }
  }
}

struct Arithmetic {
  static constexpr int64_t kEntriesPerWord = 1;
  template <int Line>
  static constexpr auto kTransform = &transform_filters<Line>;
  static HWY_INLINE Floats add(Floats sum, Floats x, Floats w) { return hn::MulAdd(x, w, sum); }
};

bool transform_output(const TileBlock& block, int64_t tile, const TileOutput& output,
                      int64_t line_pixels, int64_t height, int64_t width) {
  const RowWriter writer(output);
  const int64_t stride = point_stride(block.tiles, kColumns);
  Floats total = splat(0.0F);  // not finite if any result is not
  for_each_vector<float>(
      output.columns, [&](int64_t column, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        const float* from = block.sums + tile * kColumns + column;
        Floats half_done[kTileSide][kPatchSide];
        for (int64_t x = 0; x < kPatchSide; ++x, from += stride) {
          Floats points[kPatchSide];
          UPSLOPE_UNROLL for (int y = 0; y < kPatchSide; ++y) points[y] =
              load(from + y * kPatchSide * stride);
          points_to_pixels(points, [&](int y, Floats value) HWY_ATTR { half_done[y][x] = value; });
        }
        const Floats bias = writer.bias(column, lanes);
        for (int64_t y = 0; y < height; ++y) {
          Floats line_total = splat(0.0F);
          points_to_pixels(half_done[y], [&](int x, Floats value) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
            if (x >= width) return;
            line_total = hn::Add(line_total, value);
            writer.write(hn::Add(value, bias), y * line_pixels + x, column, lanes);
          });
          total = hn::Add(total, line_total);
        }
      });
  return hn::AllTrue(Tag<float>(), hn::Lt(hn::Abs(total), splat(kHighest<float>)));
}

void transform_gradient(const std::byte* const* pixels, int64_t columns, float* points,
                        int64_t stride, int64_t ahead) {
  for_each_vector<float>(
      columns, [&](int64_t column, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        Floats half_done[kPatchSide][kTileSide];
        for (int64_t y = 0; y < kTileSide; ++y) {
          Floats line[kTileSide];
          UPSLOPE_UNROLL for (int x = 0; x < kTileSide; ++x) {
            line[x] = load_first(at<float>(pixels[y * kTileSide + x], 0) + column, lanes);
            __builtin_prefetch(at<float>(pixels[y * kTileSide + x], ahead) + column, 0, 2);
          }
          gradients_to_points(line, [&](int x, Floats point) HWY_ATTR { half_done[x][y] = point; });
        }
        float* to = points + column;
        for (int64_t x = 0; x < kPatchSide; ++x, to += stride) {
          gradients_to_points(half_done[x], [&](int y, Floats point) HWY_ATTR {
            store(point, to + y * kPatchSide * stride);
          });
        }
      });
}

bool transform_sums(const float* points, int64_t stride, int64_t columns, float* taps,
                    int64_t tap_stride) {
  Floats total = splat(0.0F);  // not finite if any result is not
  for (int64_t column = 0; column < columns; column += kWidth) {
    Floats half_done[3][kPatchSide];
    for (int64_t x = 0; x < kPatchSide; ++x) {
      Floats line[kPatchSide];
      UPSLOPE_UNROLL for (int y = 0; y < kPatchSide; ++y) line[y] =
          load(points + (y * kPatchSide + x) * stride + column);
      points_to_taps(line, [&](int y, Floats value) HWY_ATTR { half_done[y][x] = value; });
    }
    for (int64_t y = 0; y < 3; ++y) {
      points_to_taps(half_done[y], [&](int x, Floats value) HWY_ATTR {
        total = hn::Add(total, value);
        store_first(value, taps + (3 * y + x) * tap_stride + column,
                    std::min(kWidth, columns - column));
      });
    }
  }
  return hn::AllTrue(Tag<float>(), hn::Lt(hn::Abs(total), splat(kHighest<float>)));
}

}  // namespace

const WinogradLoops* find_winograd_loops() {
  static constexpr WinogradLoops kLoops{.columns = kColumns,
                                        .transform_input = &transform_input,
                                        .multiply = &multiply<Arithmetic>,
                                        .transform_output = &transform_output,
                                        .transform_gradient = &transform_gradient,
                                        .transform_sums = &transform_sums};
  return &kLoops;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_winograd_loops);

const WinogradLoops& winograd_loops() { return *HWY_DYNAMIC_DISPATCH(find_winograd_loops)(); }

}  // namespace upslope::cpu
#endif
