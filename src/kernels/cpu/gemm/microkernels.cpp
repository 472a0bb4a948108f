#include "kernels/cpu/gemm/microkernels.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/problems.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/microkernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

template <typename T, int Rows, int Vectors>
HWY_INLINE void gemm(TileInput& input, const TileOutput& output) {
  constexpr int kRowBytes = Vectors * kLanes<T> * sizeof(T);
  prefetch_tile<Rows, kRowBytes, true>(output.out, output.out_stride);
  prefetch_tile<Rows, kRowBytes>(output.residual, output.residual_stride);
  Accumulators<T, Rows, Vectors> sums(0);
  input.prefetch = sums.template multiply<T>(
      input, input.kc, [](Vector<T> sum, const T* x, int64_t, const Vector<T>* weights) HWY_ATTR {
        return hn::MulAdd(splat(*x), *weights, sum);
      });
  write_tile(sums, output);
}

template <typename T, int Rows, int Vectors>
HWY_INLINE void strided_gemm(TileInput& input, const TileOutput& output) {
  prefetch_tile<Rows, Vectors * kLanes<T> * sizeof(T), true>(output.out, output.out_stride);
  Accumulators<T, Rows, Vectors> sums(0);
  const std::byte* weight_row = input.weights.data;
  const int64_t weight_k_stride = input.weights.k_stride;
  const int64_t input_k_stride = input.input_k_stride;
  const std::byte* prefetch = input.prefetch;
  const int64_t prefetch_step = input.prefetch_step;
  for (int64_t tap = 0; tap < input.taps; ++tap) {
    const std::byte* rows[Rows];
    UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
      rows[row] = input.rows[tap * input.table_stride + row];
    }
    int64_t offset = input.row_offset;
    const auto step = [&]() HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      Vector<T> weights[Vectors];
      UPSLOPE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        weights[vector] = load(at<T>(weight_row, 0) + vector * kLanes<T>);
      }
      UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
        const Vector<T> x = splat(*at<T>(rows[row], offset));
        UPSLOPE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
          sums.values[row][vector] = hn::MulAdd(x, weights[vector], sums.values[row][vector]);
        }
      }
      weight_row += weight_k_stride;
      offset += input_k_stride;
      __builtin_prefetch(prefetch, 0, 2);
      prefetch += prefetch_step;
    };
    int64_t left = input.kc;
    for (; kUnrollsK<T, Rows, Vectors> && left > 1; left -= 2) {
      step();
      step();
    }
    for (; left > 0; --left) step();
  }
  input.prefetch = prefetch;
  write_tile(sums, output);
}

template <TileOp Op, typename T, int Rows, int Vectors>
void multiply_tiles(const TileInput& first, const TileOutput& top) {
  TileInput input = first;
  TileOutput output = top;
  for (int64_t tile = 0; tile < first.tiles; ++tile, input.rows += Rows, output.move_down(Rows)) {
    if constexpr (Op == TileOp::gemm) {
      gemm<T, Rows, Vectors>(input, output);
    } else {
      strided_gemm<T, Rows, Vectors>(input, output);
    }
  }
}

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3

// For at most 24 columns, which would leave lanes empty or have too few sums to hide the latency. A
// vector holds eight columns at two k, and its neighbouring lanes are added at the end.
template <int Rows, int Halves>
void multiply_narrow_tiles(const TileInput& input, const TileOutput& top) {
  constexpr int kVectors = (Halves + 1) / 2;
  const auto lanes = hn::Iota(Tag<int32_t>(), 0);
  const auto zip = hn::Add(hn::ShiftRight<1>(lanes), hn::ShiftLeft<4>(hn::And(lanes, splat(1))));
  const auto pick = [](Vector<float> a, Vector<int32_t> indices, Vector<float> b) HWY_ATTR {
    return Vector<float>{_mm512_permutex2var_ps(a.raw, indices.raw, b.raw)};
  };
  const int64_t kc = input.kc;
  TileOutput output = top;
  for (int64_t tile = 0; tile < input.tiles; ++tile, output.move_down(Rows)) {
    prefetch_tile<Rows, Halves * 32, true>(output.out, output.out_stride);
    prefetch_tile<Rows, Halves * 32>(output.residual, output.residual_stride);
    Accumulators<float, Rows, Halves> pairs(0);
    WeightStrip strip = input.weights;
    for (int64_t tap = 0; tap < input.taps; ++tap) {
      const float* rows[Rows];
      UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
        rows[row] =
            at<float>(input.rows[tap * input.table_stride + tile * Rows + row], input.row_offset);
      }
      const auto step = [&]<int Count>(int64_t k) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        Vector<float> weights[Halves];
        UPSLOPE_UNROLL for (int half = 0; half < Halves; ++half) {
          const float* from = weights_of<float>(strip, half / 2);
          weights[half] = pick(load(from), hn::Add(zip, splat(half % 2 * 8)),
                               Count == 2 ? load(from + kPanelWidth) : splat(0.0F));
        }
        strip.data += Count * kPanelWidth * sizeof(float);
        UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
          double both = 0;
          std::memcpy(&both, rows[row] + k, Count * sizeof(float));
          const auto x = hn::BitCast(Tag<float>(), splat(both));
          UPSLOPE_UNROLL for (int half = 0; half < Halves; ++half) {
            pairs.values[row][half] = hn::MulAdd(x, weights[half], pairs.values[row][half]);
          }
        }
      };
      for (int64_t k = 0; k + 2 <= kc; k += 2) step.template operator()<2>(k);
      if (kc % 2 != 0) step.template operator()<1>(kc - 1);
    }
    Accumulators<float, Rows, kVectors> sums(0);
    sums.for_each([&](Vector<float>& sum, int row, int64_t column) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      const Vector<float> low = pairs.values[row][column / 8];
      const Vector<float> high = pairs.values[row][std::min<int64_t>(column / 8 + 1, Halves - 1)];
      const auto even = hn::Add(lanes, lanes);
      sum = hn::Add(pick(low, even, high), pick(low, hn::Add(even, splat(1)), high));
    });
    write_tile(sums, output);
  }
}

constexpr MicrokernelSet kNarrowSet = [] {
  MicrokernelSet set = make_set<float, MicrokernelSet::kMaxRows, 3>(
      []<int Rows, int Halves>() { return &multiply_narrow_tiles<Rows, Halves>; });
  set.lanes = 8;
  return set;
}();

#endif

template <TileOp Op, typename T, int Rows, int Vectors>
void channelwise(const TileInput& input, const TileOutput& output) {
  Accumulators<T, Rows, Vectors> sums(Op == TileOp::max ? kLowest<T> : 0);
  const int64_t last_lanes = output.columns - (Vectors - 1) * kLanes<T>;
  for (int64_t tap = 0; tap < input.taps; ++tap) {
    Vector<T> weights[Vectors];
    if constexpr (Op == TileOp::depthwise) {
      UPSLOPE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        weights[vector] = load(weights_of<T>(input.weights, vector) +
                               tap * (input.weights.k_stride / int64_t{sizeof(T)}));
      }
    }
    UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
      const T* pixel = at<T>(input.rows[tap * input.table_stride + row], input.row_offset);
      UPSLOPE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        const T* from = pixel + vector * kLanes<T>;
        const Vector<T> x = vector + 1 < Vectors ? load(from) : load_first(from, last_lanes);
        Vector<T>& sum = sums.values[row][vector];
        if constexpr (Op == TileOp::depthwise) sum = hn::MulAdd(x, weights[vector], sum);
        if constexpr (Op == TileOp::max) sum = maximum(sum, x);
        if constexpr (Op == TileOp::sum) sum = hn::Add(sum, x);
      }
    }
  }
  write_tile(sums, output);
}

template <TileOp Op, typename T, int Rows, int Vectors>
constexpr Microkernel variant() {
  if constexpr (Op == TileOp::gemm || Op == TileOp::strided_gemm) {
    return &multiply_tiles<Op, T, Rows, Vectors>;
  } else {
    return &channelwise<Op, T, Rows, Vectors>;
  }
}

template <TileOp Op, typename T, int Rows, int MaxVectors = kTileVectors>
constexpr MicrokernelSet kSet = make_set<T, Rows, MaxVectors>(
    []<int TileRows, int Vectors>() { return variant<Op, T, TileRows, Vectors>(); });

// Channelwise float64 is rare, so it gets half the rows, which halves its build time.
template <TileOp Op, int Rows, int DoubleRows = (Rows + 1) / 2>
const MicrokernelSet* set_for(DType dtype) {
  return dtype == DType::float32 ? &kSet<Op, float, Rows> : &kSet<Op, double, DoubleRows>;
}

}  // namespace

const MicrokernelSet* find_microkernels(TileOp op, DType dtype, int64_t m,
                                        [[maybe_unused]] int64_t n) {
  // With few rows, wider tiles hide the multiply-add's latency and read more panels at once.
  if (op == TileOp::gemm && dtype == DType::float32 && m <= 2)
    return &kSet<TileOp::gemm, float, 2, MicrokernelSet::kMaxVectors>;
#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3
  if (op == TileOp::gemm && dtype == DType::float32 && n <= 24) return &kNarrowSet;
#endif
  if (dtype == DType::uint8) return &kSet<TileOp::max, uint8_t, 2>;
  constexpr int kRows = MicrokernelSet::kMaxRows;
  if (op == TileOp::gemm) return set_for<TileOp::gemm, kRows, kRows>(dtype);
  if (op == TileOp::strided_gemm) return set_for<TileOp::strided_gemm, kRows, kRows>(dtype);
  if (op == TileOp::depthwise) return set_for<TileOp::depthwise, 4>(dtype);
  return op == TileOp::max ? set_for<TileOp::max, 2>(dtype) : set_for<TileOp::sum, 2>(dtype);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_microkernels);

const MicrokernelSet& microkernels(TileOp op, DType dtype, int64_t m, int64_t n) {
  return *HWY_DYNAMIC_DISPATCH(find_microkernels)(op, dtype, m, n);
}

}  // namespace upslope::cpu
#endif
