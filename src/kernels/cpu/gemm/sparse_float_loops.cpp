#include <algorithm>
#include <array>
#include <bit>

#include "kernels/cpu/gemm/sparse_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/sparse_float_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX2
namespace {

using Floats = Vector<float>;
constexpr int64_t kWidth = kLanes<float>;
constexpr int64_t kRowBytes = kPanelWidth * sizeof(float);  // of a panel

HWY_INLINE auto is_nonzero(Floats x) { return hn::Not(hn::Eq(x, splat(0.0F))); }  // as NaN is

int64_t count_nonzeros(const std::byte* values, int64_t count) {
  int64_t found = 0;
  for_each_vector<float>(count, [&](int64_t k, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    found += hn::CountTrue(Tag<float>(), is_nonzero(load_first(at<float>(values, 0) + k, lanes)));
  });
  return found;
}

// Moves the non-zeros to the front, and returns a bit for each. Highway 1.0.3's Compress takes
// several times as long on AVX2, and on AVX-512 its form waits for the last result on AMD's CPUs.
HWY_INLINE uint64_t compress(Floats& x) {
#if HWY_TARGET <= HWY_AVX3
  const auto mask = is_nonzero(x).raw;
  x.raw = _mm512_mask_compress_ps(x.raw, mask, x.raw);
#else
  static constexpr auto kOrders = [] {
    std::array<std::array<uint8_t, kWidth>, 1 << kWidth> orders{};
    for (size_t bits = 0; bits < orders.size(); ++bits) {
      for (size_t rest = bits, i = 0; rest != 0; rest &= rest - 1)
        orders[bits][i++] = std::countr_zero(rest);
    }
    return orders;
  }();
  const unsigned mask = _mm256_movemask_ps(is_nonzero(x).raw);
  x.raw = _mm256_permutevar8x32_ps(x.raw, _mm256_cvtepu8_epi32(_mm_loadu_si64(&kOrders[mask])));
#endif
  return mask;
}

HWY_INLINE int64_t mask_count(const RowBlock& rows, int64_t chunk) {
  return rows.m * rows.k_block.taps * ceil_div(rows.k_block.kc, chunk);
}

void list_rows(const RowBlock& rows, const std::byte* const* table, int64_t chunk) {
  const auto [first_tap, taps, first_k, kc] = rows.k_block;
  const int64_t m = rows.m;
  auto* masks = reinterpret_cast<uint64_t*>(rows.copy);
  auto* values = reinterpret_cast<float*>(masks + mask_count(rows, chunk));
  for (int64_t tap = 0; tap < taps; ++tap, table += m) {
    for (int64_t start = 0; start < kc; start += chunk) {
      const int64_t count = std::min(chunk, kc - start);
      for (int64_t row = 0; row < m; ++row) {
        const float* from = at<float>(table[row], 0) + first_k + start;
        for (int64_t k = 0; k < count; k += kPanelWidth) __builtin_prefetch(from + chunk + k, 0, 2);
        uint64_t mask = 0;
        for_each_vector<float>(count, [&](int64_t k, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
          Floats x = load_first(from + k, lanes);
          const uint64_t bits = compress(x);
          store(x, values);
          values += _mm_popcnt_u64(bits);
          mask |= bits << k;
        });
        *masks++ = mask;
      }
    }
  }
}

template <int Vectors>
class SparseRow {
 public:
  HWY_INLINE explicit SparseRow(const WeightStrip& weights) {
    UPSLOPE_UNROLL for (int i = 0; i < kPanels; ++i) {
      panels_[i] = weights.data + i * weights.panel_stride;
      asm("" : "+r"(panels_[i]));  // or else GCC adds the stride again for each load
    }
  }

  // Adds the products of the k in `mask`, whose values `next` gives in turn.
  template <typename Next>
  HWY_INLINE void add(Accumulators<float, 1, Vectors>& sums, uint64_t mask,
                      const Next& next) const {
    for (; mask != 0; mask &= mask - 1) {
      const int64_t offset = _tzcnt_u64(mask) * kRowBytes;
      const Floats x = splat(next());
      UPSLOPE_UNROLL for (int i = 0; i < Vectors; ++i) {
        const float* weights = at<float>(panels_[i * kWidth / kPanelWidth], offset);
        sums.values[0][i] =
            hn::MulAdd(x, load(weights + i * kWidth % kPanelWidth), sums.values[0][i]);
      }
    }
  }

  // Zero times an infinite or NaN weight is NaN, so then no zero may be skipped. The check also
  // brings the chunk into the L1 cache.
  HWY_INLINE bool is_finite(uint64_t all) const {
    Accumulators<float, 1, Vectors> sums(0);
    add(sums, all, [] { return 0.0F; });
    Floats total = splat(0.0F);
    sums.for_each([&](Floats& sum, int, int64_t) HWY_ATTR { total = hn::Add(total, sum); });
    return hn::AllFalse(Tag<float>(), hn::IsNaN(total));
  }

 private:
  static constexpr int kPanels = (Vectors * kWidth + kPanelWidth - 1) / kPanelWidth;

  const std::byte* panels_[kPanels];
};

template <int Vectors>
void multiply_strip(const RowBlock& rows, const Strip& strip, int64_t chunk) {
  constexpr int kSumBytes = Vectors * kWidth * sizeof(float);
  constexpr int64_t kRowsAhead = 2;
  const auto [first_tap, taps, first_k, kc] = rows.k_block;
  const int64_t m = rows.m;
  const auto* masks = reinterpret_cast<const uint64_t*>(rows.copy);
  const auto* values = reinterpret_cast<const float*>(masks + mask_count(rows, chunk));
  WeightStrip weights = strip.weights;
  for (int64_t done = 0; done < taps * kc;) {
    const int64_t count = std::min(chunk, kc - done % kc);
    const bool is_first = done == 0;
    done += count;
    const bool is_last = done == taps * kc;
    const SparseRow<Vectors> multiplier(weights);
    weights.data += count * kRowBytes;
    ChunkPrefetcher prefetcher(is_last ? strip.next : weights, chunk, m);
    const uint64_t all = ~uint64_t{0} >> (64 - count);
    const bool is_finite = multiplier.is_finite(all);

    TileOutput output = strip.output;
    std::byte* partial = rows.buffer;
    for (int64_t row = 0; row < m; ++row, partial += kSumBytes) {
      const uint64_t mask = *masks++;
      Accumulators<float, 1, Vectors> sums(0);
      if (!is_first) sums.load_from(partial, 0);
      prefetcher.advance();
      if (is_last) {
        prefetch_tile<1, kSumBytes, true>(output.out + kRowsAhead * output.out_stride, 0);
        if (output.residual != nullptr)
          prefetch_tile<1, kSumBytes>(output.residual + kRowsAhead * output.residual_stride, 0);
      }
      multiplier.add(sums, mask, [&] { return *values++; });
      if (!is_finite) multiplier.add(sums, all & ~mask, [] { return 0.0F; });
      if (is_last) {
        write_tile(sums, output);
        output.move_down(1);
      } else {
        sums.store_at(partial, 0);
      }
    }
  }
}

template <int... Index>
constexpr auto strip_multipliers(std::integer_sequence<int, Index...>) {
  return std::array{&multiply_strip<Index + 1>...};
}

void multiply(const RowBlock& rows, const Strip& strip, int64_t chunk) {
  static constexpr auto kMultipliers =
      strip_multipliers(std::make_integer_sequence<int, kSparseVectors>());
  kMultipliers[(strip.output.columns - 1) / kWidth](rows, strip, chunk);
}

}  // namespace

const SparseLoops* find_sparse_float_loops() {
  static constexpr SparseLoops kLoops{.lanes = kWidth,
                                      .count_nonzeros = &count_nonzeros,
                                      .list_rows = &list_rows,
                                      .multiply = &multiply};
  return &kLoops;
}

#else

const SparseLoops* find_sparse_float_loops() { return nullptr; }

#endif

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_sparse_float_loops);

const SparseLoops* sparse_float_loops() { return HWY_DYNAMIC_DISPATCH(find_sparse_float_loops)(); }

}  // namespace upslope::cpu
#endif
