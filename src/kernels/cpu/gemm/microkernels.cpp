#include "kernels/cpu/gemm/microkernels.h"

#include <algorithm>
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

const MicrokernelSet* find_microkernels(TileOp op, DType dtype, int64_t m) {
  // With few rows, wider tiles hide the multiply-add's latency and read more panels at once.
  if (op == TileOp::gemm && dtype == DType::float32 && m <= 2)
    return &kSet<TileOp::gemm, float, 2, MicrokernelSet::kMaxVectors>;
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

const MicrokernelSet& microkernels(TileOp op, DType dtype, int64_t m) {
  return *HWY_DYNAMIC_DISPATCH(find_microkernels)(op, dtype, m);
}

}  // namespace upslope::cpu
#endif
