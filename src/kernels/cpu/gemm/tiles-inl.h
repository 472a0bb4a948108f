// The parts that microkernels are built from, compiled once for each SIMD target.
#if defined(UPSLOPE_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_TILES_INL_H
#undef UPSLOPE_TILES_INL_H
#else
#define UPSLOPE_TILES_INL_H
#endif

#include <utility>

#include "kernels/cpu/gemm/microkernels.h"
#include "kernels/cpu/simd/vector-inl.h"
#include "kernels/problems.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// nr, in vectors. Six rows of accumulators, a row of weights and one broadcast input then take 29
// of 32 registers, or 15 of 16.
inline constexpr int kTileVectors =
    HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 4 : 2;

template <typename T>
HWY_INLINE const T* at(const std::byte* data, int64_t bytes) {
  return reinterpret_cast<const T*>(data + bytes);
}

// Where the weights of a tile's `vector` start. A tile starts on a panel, or lies within one.
template <typename T>
HWY_INLINE const T* weights_of(const WeightStrip& strip, int vector) {
  const int64_t column = vector * kLanes<T>;
  return at<T>(strip.data, column / kPanelWidth * strip.panel_stride) + column % kPanelWidth;
}

// A line that another core holds would otherwise be fetched twice: to share, and then to own.
HWY_INLINE void prefetch_to_write(const std::byte* line) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

// Prefetches the lines that a tile will touch when it is stored, so that they arrive meanwhile.
template <int Rows, int Bytes, bool IsWritten = false>
HWY_INLINE void prefetch_tile(const std::byte* data, int64_t stride) {
  if (data == nullptr) return;
  UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
    UPSLOPE_UNROLL for (int byte = 0; byte < Bytes; byte += 64) {
      const std::byte* line = data + row * stride + byte;
      IsWritten ? prefetch_to_write(line) : __builtin_prefetch(line);
    }
  }
}

// The largest tiles of a CPU with 16 registers have so few multiply-adds for each k that the loop's
// own instructions cost 2% (on a Zen 3). Unrolled more than twice, GCC spills the accumulators.
template <typename W, int Rows, int Vectors>
inline constexpr bool kUnrollsK = std::is_same_v<W, float> && Rows >= 5 && Vectors == 2;

// A tile's accumulators. Every loop over them is unrolled, so that they stay in registers.
template <typename T, int Rows, int Vectors>
struct Accumulators {
  Vector<T> values[Rows][Vectors];

  template <typename Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
      UPSLOPE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        visit(values[row][vector], row, vector * kLanes<T>);
      }
    }
  }

  HWY_INLINE explicit Accumulators(T start) {
    for_each([&](Vector<T>& sum, int, int64_t) HWY_ATTR { sum = splat(start); });
  }

  // The K loop over packed weights, whose entries are of type W. It takes `Step` k at a time, and
  // any odd one alone. `multiply_add` returns an accumulator's new value, given its old one, the
  // input at this k in its row, its first column, and an array of its weights for each k taken.
  // Returns the address to prefetch next.
  template <typename W, int Step = 1, typename MultiplyAdd>
  HWY_INLINE const std::byte* multiply(const TileInput& input, int64_t kc,
                                       const MultiplyAdd& multiply_add) {
    const std::byte* prefetch = input.prefetch;
    const int64_t prefetch_step = input.prefetch_step;
    WeightStrip strip = input.weights;
    for (int64_t tap = 0; tap < input.taps; ++tap) {
      const W* rows[Rows];
      UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
        rows[row] = at<W>(input.rows[tap * input.table_stride + row], input.row_offset);
      }
      const auto step = [&]<int Count>(int64_t k) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        Vector<W> weights[Vectors][Count];
        UPSLOPE_UNROLL for (int i = 0; i < Count; ++i) {
          UPSLOPE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
            weights[vector][i] = load(weights_of<W>(strip, vector));
          }
          strip.data += kPanelWidth * sizeof(W);
          __builtin_prefetch(prefetch, 0, 2);
          prefetch += prefetch_step;
        }
        for_each([&](Vector<T>& sum, int row, int64_t column) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
          sum = multiply_add(sum, rows[row] + k, column, weights[column / kLanes<T>]);
        });
      };
      int64_t k = 0;
      if constexpr (kUnrollsK<W, Rows, Vectors>) {
        for (; k + 2 <= kc; k += 2) {
          step.template operator()<1>(k);
          step.template operator()<1>(k + 1);
        }
      }
      for (; k + Step <= kc; k += Step) step.template operator()<Step>(k);
      if (Step == 2 && kc % 2 != 0) step.template operator()<1>(kc - 1);
    }
    return prefetch;
  }

  HWY_INLINE void load_from(const std::byte* data, int64_t stride) {
    for_each([&](Vector<T>& sum, int row, int64_t column)
                 HWY_ATTR { sum = load(at<T>(data, row * stride) + column); });
  }

  HWY_INLINE void add(const std::byte* data, int64_t stride) {
    if (data == nullptr) return;
    for_each([&](Vector<T>& sum, int row, int64_t column)
                 HWY_ATTR { sum = hn::Add(sum, load(at<T>(data, row * stride) + column)); });
  }

  HWY_INLINE void store_at(std::byte* out, int64_t stride) {
    for_each([&](Vector<T>& sum, int row, int64_t column)
                 HWY_ATTR { store(sum, reinterpret_cast<T*>(out + row * stride) + column); });
  }
};

// The general case, kept out of line: a tile whose last vector is only partly inside the output.
template <typename T>
HWY_NOINLINE void write_ragged_tile(const T* sums, int rows, int vectors, const TileOutput& given) {
  const TileOutput to = given;  // a copy, so that the compiler knows that no store changes it
  // Without a clamp the bounds are infinite, which an integer type cannot hold.
  const Vector<T> low = splat<T>(to.clamps ? to.low : 0);
  const Vector<T> high = splat<T>(to.clamps ? to.high : 0);
  for_each_vector<T>(to.columns, [&](int64_t column, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    for (int row = 0; row < rows; ++row) {
      Vector<T> value = load(sums + row * vectors * kLanes<T> + column);
      if (to.base != nullptr) {
        value = hn::Add(value, load_first(at<T>(to.base, row * to.base_stride) + column, lanes));
      }
      if (to.residual != nullptr) {
        const T* residual = at<T>(to.residual, row * to.residual_stride);
        value = hn::Add(value, load_first(residual + column, lanes));
      }
      if (to.clamps) value = at_most(at_least(value, low), high);
      store_first(value, reinterpret_cast<T*>(to.out + row * to.out_stride) + column, lanes);
    }
  });
}

template <typename T, int Rows, int Vectors>
HWY_INLINE void write_tile(Accumulators<T, Rows, Vectors>& sums, const TileOutput& to) {
  if (to.columns != Vectors * kLanes<T>) {
    T spilled[Rows * Vectors * kLanes<T>];
    sums.store_at(reinterpret_cast<std::byte*>(spilled), sizeof(spilled) / Rows);
    return write_ragged_tile<T>(spilled, Rows, Vectors, to);
  }
  sums.add(to.base, to.base_stride);
  sums.add(to.residual, to.residual_stride);
  if (to.clamps) {
    const Vector<T> low = splat<T>(to.low);
    const Vector<T> high = splat<T>(to.high);
    sums.for_each([&](Vector<T>& sum, int, int64_t)
                      HWY_ATTR { sum = at_most(at_least(sum, low), high); });
  }
  sums.store_at(to.out, to.out_stride);
}

// Applies a TileOutput to one vector at a time, for float32 loops that have no rectangular tile of
// accumulators. Its `base` must be a bias, which the caller adds.
class RowWriter {
 public:
  HWY_INLINE explicit RowWriter(const TileOutput& to)
      : to_(to),
        low_(splat(to.clamps ? static_cast<float>(to.low) : kLowest<float>)),
        high_(splat(to.clamps ? static_cast<float>(to.high) : kHighest<float>)) {}

  HWY_INLINE Vector<float> bias(int64_t column, int64_t lanes) const {
    return to_.base == nullptr ? splat(0.0F) : load_first(at<float>(to_.base, 0) + column, lanes);
  }

  HWY_INLINE void write(Vector<float> biased, int64_t row, int64_t column, int64_t lanes) const {
    if (to_.residual != nullptr) {
      biased = hn::Add(
          biased, load_first(at<float>(to_.residual, row * to_.residual_stride) + column, lanes));
    }
    std::byte* const out = to_.out + row * to_.out_stride + column * sizeof(float);
    prefetch_to_write(out + kRowsAhead * to_.out_stride);
    store_first(at_most(at_least(biased, low_), high_), reinterpret_cast<float*>(out), lanes);
  }

 private:
  static constexpr int64_t kRowsAhead = 8;

  TileOutput to_;  // a copy, so that the compiler knows that no store changes it
  Vector<float> low_;
  Vector<float> high_;
};

// `pick` is a template over a tile's rows and vectors, which returns that microkernel.
template <typename T, int Rows, int Vectors = kTileVectors, typename Pick>
constexpr MicrokernelSet make_set(Pick pick, int32_t input_shift = 0) {
  return [&]<int... Index>(std::integer_sequence<int, Index...>) {
    MicrokernelSet set{.mr = Rows,
                       .nr = Vectors * kLanes<T>,
                       .lanes = kLanes<T>,
                       .input_shift = input_shift,
                       .variants = {}};
    ((set.variants[Index / Vectors][Index % Vectors] =
          pick.template operator()<Index / Vectors + 1, Index % Vectors + 1>()),
     ...);
    return set;
  }(std::make_integer_sequence<int, Rows * Vectors>());
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
