// Winograd's method in integers. At the points 0, infinity, 1, -1, 2 and -2, the transformed pixels
// and filters fit in int16 if the denominators are left to the output's transform. That gives 576
// times each sum, modulo 2^32. 576 is 9 * 64, and 9 has an inverse, so the low 26 bits are exact.
//
// A word of the input or the filters has four channels. Its even bytes make one entry and its odd
// bytes another, which lies half a chunk further on.
#include "kernels/cpu/conv/winograd_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/winograd_integer_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/conv/winograd_multiply-inl.h"
#include "kernels/cpu/simd/dot_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_SSE4
namespace {

using Int16s = Vector<int16_t>;
constexpr int64_t kChunkWords = kChunk / 2;
constexpr auto kInverseOf9 = static_cast<int32_t>(0x38E38E39);

template <typename T>
HWY_INLINE Vector<T> load_as(const float* from) {
  return hn::BitCast(Tag<T>(), load(from));
}
HWY_INLINE void store_entries(Int16s entries, float* to) {
  store(hn::BitCast(Tag<float>(), entries), to);
}

template <int Factor, typename V>
HWY_INLINE V times(V x) {
  return hn::ShiftLeft<std::countr_zero(unsigned{Factor})>(x);
}

template <typename Write>
HWY_INLINE void pixels_to_points(const Int16s (&d)[kPatchSide], const Write& write) {
  const Int16s even = hn::Sub(d[4], d[2]);
  const Int16s odd = hn::Sub(d[3], d[1]);
  write(0, hn::Add(times<4>(hn::Sub(d[0], d[2])), even));
  write(1, hn::Sub(hn::Sub(d[5], d[3]), times<4>(odd)));
  const Int16s even_at_1 = hn::Sub(d[4], times<4>(d[2]));
  const Int16s odd_at_1 = hn::Sub(d[3], times<4>(d[1]));
  write(2, hn::Add(even_at_1, odd_at_1));
  write(3, hn::Sub(even_at_1, odd_at_1));
  write(4, hn::Add(even, times<2>(odd)));
  write(5, hn::Sub(even, times<2>(odd)));
}

template <int Point>
HWY_INLINE Int16s taps_at(const Int16s (&taps)[3]) {
  const auto& [first, second, third] = taps;
  if constexpr (Point == 0) return first;
  if constexpr (Point == 1) return third;
  const Int16s even = hn::Add(first, Point <= 3 ? third : times<4>(third));
  const Int16s odd = Point <= 3 ? second : hn::Add(second, second);
  return Point % 2 == 0 ? hn::Add(even, odd) : hn::Sub(even, odd);
}

// Gives 24 times the pixels. The denominators are 4, 1, -6, -6, 24 and 24.
template <typename Write>
HWY_INLINE void points_to_pixels(const Int32s (&m)[kPatchSide], const Write& write) {
  const Int32s even_at_1 = times<4>(hn::Add(m[2], m[3]));
  const Int32s odd_at_1 = times<4>(hn::Sub(m[2], m[3]));
  const Int32s even_at_2 = hn::Add(m[4], m[5]);
  const Int32s odd_at_2 = hn::Sub(m[4], m[5]);
  write(0, hn::Add(hn::Mul(m[0], splat(6)), hn::Sub(even_at_2, even_at_1)));
  write(1, hn::Sub(times<2>(odd_at_2), odd_at_1));
  write(2, hn::Sub(times<4>(even_at_2), even_at_1));
  write(3, hn::Add(hn::Mul(m[1], splat(24)), hn::Sub(times<8>(odd_at_2), odd_at_1)));
}

void transform_input(const TileBlock& block, int64_t tile, const std::byte* const* patch) {
  const int64_t stride = point_stride(block.tiles, kChunk);
  for (int64_t word = 0; word < block.channels / 2; word += kWidth) {
    Int16s half_done[2][kPatchSide][kPatchSide];
    for (int64_t y = 0; y < kPatchSide; ++y) {
      Int16s lines[2][kPatchSide];
      UPSLOPE_UNROLL for (int x = 0; x < kPatchSide; ++x) {
        const auto bytes = load_as<uint16_t>(at<float>(patch[y * kPatchSide + x], 0) + word);
        lines[0][x] = hn::BitCast(Tag<int16_t>(), hn::And(bytes, splat<uint16_t>(255)));
        lines[1][x] = hn::BitCast(Tag<int16_t>(), hn::ShiftRight<8>(bytes));
      }
      UPSLOPE_UNROLL for (int odd = 0; odd < 2; ++odd) {
        pixels_to_points(lines[odd],
                         [&](int x, Int16s point) HWY_ATTR { half_done[odd][x][y] = point; });
      }
    }
    for (int64_t odd = 0; odd < 2; ++odd) {
      float* to = block.inputs + tile * kChunk + word / kChunkWords * kPoints * stride +
                  odd * kChunkWords + word % kChunkWords;
      for (int64_t x = 0; x < kPatchSide; ++x, to += stride) {
        pixels_to_points(half_done[odd][x], [&](int y, Int16s point) HWY_ATTR {
          store_entries(point, to + y * kPatchSide * stride);
        });
      }
    }
  }
}

template <int Line>
void transform_filters(const float* filters, int64_t channels, int64_t, int64_t columns,
                       FilterPoints& to) {
  const int64_t tap = channels / 2 * kPanelWidth;
  const int64_t second = kWidth < kPanelWidth ? kWidth : columns > kWidth ? 9 * tap : 0;
  for (int64_t word = 0; word < kChunkWords; ++word) {
    UPSLOPE_UNROLL for (int part = 0; part < 4; ++part) {
      const int vector = part / 2;
      const int odd = part % 2;
      const auto widened = [&](int index) HWY_ATTR {
        const auto bytes =
            load_as<int16_t>(filters + vector * second + word * kPanelWidth + index * tap);
        return hn::ShiftRight<8>(odd ? bytes : hn::ShiftLeft<8>(bytes));
      };
      Int16s lines[kHeldLines][3];
      UPSLOPE_UNROLL for (int x = 0; x < 3; ++x) {
        const Int16s taps[] = {widened(x), widened(x + 3), widened(x + 6)};
        lines[0][x] = taps_at<Line>(taps);
        if constexpr (kHeldLines == 2) lines[kHeldLines - 1][x] = taps_at<Line + 1>(taps);
      }
      [&]<int... Point>(std::integer_sequence<int, Point...>) HWY_ATTR {
        (store_entries(taps_at<Point % kPatchSide>(lines[Point / kPatchSide]),
                       &to[odd * kChunkWords + word][Point][vector * kWidth]),
         ...);
      }(std::make_integer_sequence<int, kHeldPoints>());
    }
  }
}

template <typename Dot>
struct Arithmetic {
  static constexpr int64_t kEntriesPerWord = 2;
  template <int Line>
  static constexpr auto kTransform = &transform_filters<Line>;
  static HWY_INLINE Floats add(Floats sum, Floats x, Floats w) {
    const Tag<int32_t> words;
    return hn::BitCast(Tag<float>(), Dot::add(hn::BitCast(words, sum), hn::BitCast(words, x),
                                              hn::BitCast(words, w)));
  }
};

bool transform_output(const TileBlock& block, int64_t tile, const TileOutput& output,
                      int64_t line_pixels, int64_t height, int64_t width) {
  const int64_t stride = point_stride(block.tiles, kColumns);
  const int64_t out_stride = output.out_stride / int64_t{sizeof(int32_t)};
  for (int64_t column = 0; column < output.columns; column += kWidth) {
    const float* from = block.sums + tile * kColumns + column;
    Int32s half_done[kTileSide][kPatchSide];
    for (int64_t x = 0; x < kPatchSide; ++x, from += stride) {
      Int32s points[kPatchSide];
      UPSLOPE_UNROLL for (int y = 0; y < kPatchSide; ++y) points[y] =
          load_as<int32_t>(from + y * kPatchSide * stride);
      points_to_pixels(points, [&](int y, Int32s value) HWY_ATTR { half_done[y][x] = value; });
    }
    int32_t* to = reinterpret_cast<int32_t*>(output.out) + column;
    for (int64_t y = 0; y < height; ++y, to += line_pixels * out_stride) {
      points_to_pixels(half_done[y], [&](int x, Int32s value) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        if (x < width)
          store(hn::ShiftRight<6>(hn::Mul(value, splat(kInverseOf9))), to + x * out_stride);
      });
    }
  }
  return true;
}

template <typename Dot>
constexpr WinogradLoops kLoops{.columns = kColumns,
                               .transform_input = &transform_input,
                               .multiply = &multiply<Arithmetic<Dot>>,
                               .transform_output = &transform_output};

}  // namespace

const WinogradLoops* find_integer_winograd_loops() {
#if HWY_TARGET <= HWY_AVX2
  static const bool is_native = NativeInt16Product::is_present();
  if (is_native) return &kLoops<NativeInt16Product>;
#endif
  return &kLoops<Int16Product>;
}

#else

const WinogradLoops* find_integer_winograd_loops() { return nullptr; }

#endif

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_integer_winograd_loops);

const WinogradLoops* integer_winograd_loops() {
  return HWY_DYNAMIC_DISPATCH(find_integer_winograd_loops)();
}

}  // namespace upslope::cpu
#endif
