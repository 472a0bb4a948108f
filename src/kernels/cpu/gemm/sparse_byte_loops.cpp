// The loops of sparse.h for uint8 by int8. Four channels in a word are seldom all zero, so the
// zeros are skipped byte by byte. A K block's weights are first transposed to a row of bytes for
// each k. The rows of any four non-zeros can then be interleaved into words, with two shuffles for
// each dot product.
#include "kernels/cpu/gemm/sparse_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/sparse_byte_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm/tiles-inl.h"
#include "kernels/cpu/simd/dot_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3
namespace {

using Bytes = Vector<uint8_t>;
constexpr int64_t kBytes = kLanes<uint8_t>;  // and so the columns in a vector of weights
constexpr int64_t kHalves = kSparseVectors / kWordBytes;
constexpr int64_t kRowBytes = kHalves * kBytes;  // of the transposed weights
static_assert(kBytes == kBlockColumns);

HWY_INLINE uint64_t nonzeros_in(Bytes x) { return _mm512_test_epi8_mask(x.raw, x.raw); }

int64_t count_nonzeros(const std::byte* values, int64_t words) {
  int64_t found = 0;
  for (int64_t k = 0; k < words * kWordBytes; k += kBytes)
    found +=
        _mm_popcnt_u64(nonzeros_in(load_first(at<uint8_t>(values, k), words * kWordBytes - k)));
  return found;
}

// A K block's copy. Each row's lists are padded with zeros to whole words.
struct Lists {
  HWY_INLINE explicit Lists(const RowBlock& rows)
      : words(reinterpret_cast<int32_t*>(rows.copy)),
        values(reinterpret_cast<uint8_t*>(words + rows.m)),
        offsets(reinterpret_cast<uint16_t*>(
            values + rows.m * rows.k_block.taps * rows.k_block.kc * kWordBytes + kBytes)) {}

  int32_t* words;     // how many each row has
  uint8_t* values;    // the non-zeros
  uint16_t* offsets;  // where the weights of each one lie
};

// The instruction is AVX512-VBMI2's, which the compiler's target lacks.
HWY_INLINE void store_compressed(Bytes x, uint64_t mask, uint8_t* to) {
  asm("vpcompressb %0, %0%{%1%}" : "+v"(x.raw) : "Yk"(mask));
  store(x, to);
}

// Each non-zero's k is first listed as a byte, and then all are widened in place, from the end.
void list_rows(const RowBlock& rows, const std::byte* const* table, int64_t) {
  const auto [first_tap, taps, first_k, kc] = rows.k_block;
  const int64_t m = rows.m;
  const int64_t length = kc * kWordBytes;
  const auto [words, values, offsets] = Lists(rows);
  auto* const places = reinterpret_cast<uint8_t*>(offsets);
  const Bytes first_places = hn::Iota(Tag<uint8_t>(), 0);
  int64_t count = 0;
  for (int64_t row = 0; row < m; ++row) {
    const int64_t start = count;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const uint8_t* from = at<uint8_t>(table[tap * m + row], first_k * kWordBytes);
      Bytes own_places = hn::Add(first_places, splat(static_cast<uint8_t>(tap * length)));
      for_each_vector<uint8_t>(
          length, [&](int64_t k, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
            const Bytes x = lanes == kBytes ? load(from + k) : load_first(from + k, lanes);
            __builtin_prefetch(from + length + k, 0, 2);
            const uint64_t mask = nonzeros_in(x);
            store_compressed(x, mask, values + count);
            store_compressed(own_places, mask, places + count);
            count += _mm_popcnt_u64(mask);
            own_places = hn::Add(own_places, splat<uint8_t>(kBytes));
          });
    }
    std::fill_n(values + count, kWordBytes, 0);
    std::fill_n(places + count, kWordBytes, 0);
    count = round_up(count, kWordBytes);
    words[row] = static_cast<int32_t>((count - start) / kWordBytes);
  }
  const Tag<uint16_t> wide;
  for (int64_t i = round_up(count, kLanes<uint16_t>); (i -= kLanes<uint16_t>) >= 0;) {
    const auto k = hn::PromoteTo(wide, hn::LoadU(hn::Rebind<uint8_t, Tag<uint16_t>>(), places + i));
    store(hn::Mul(k, splat<uint16_t>(kRowBytes)), offsets + i);
  }
}

// Within each 16 bytes, result i has the i-th quarter of the lanes of all four, side by side. The
// lanes are of type T, and `Pair` is twice as wide.
template <typename T, typename Pair>
HWY_INLINE void interleave(Int32s (&v)[4]) {
  const auto both = []<typename Lane>(Lane, Int32s a, Int32s b) HWY_ATTR {
    const Tag<Lane> lanes;
    const auto x = hn::BitCast(lanes, a);
    const auto y = hn::BitCast(lanes, b);
    return std::array{hn::BitCast(Tag<int32_t>(), hn::InterleaveLower(lanes, x, y)),
                      hn::BitCast(Tag<int32_t>(), hn::InterleaveUpper(lanes, x, y))};
  };
  const auto first = both(T{}, v[0], v[1]);
  const auto second = both(T{}, v[2], v[3]);
  UPSLOPE_UNROLL for (int i = 0; i < 2; ++i) {
    const auto quarters = both(Pair{}, first[i], second[i]);
    v[2 * i] = quarters[0];
    v[2 * i + 1] = quarters[1];
  }
}

// Interleaving the bytes of four neighbouring rows gives the packed words again.
HWY_INLINE void transpose_weights(const WeightStrip& weights, int64_t words, int64_t half,
                                  uint8_t* to) {
  alignas(16) static constexpr uint8_t kOrder[] = {0, 4, 8,  12, 1, 5, 9,  13,
                                                   2, 6, 10, 14, 3, 7, 11, 15};
  const Bytes order = hn::LoadDup128(Tag<uint8_t>(), kOrder);
  const uint8_t* panels[4];
  for (int64_t i = 0; i < 4; ++i) {
    panels[i] = at<uint8_t>(weights.data,
                            std::min(4 * half + i, weights.panels - 1) * weights.panel_stride);
  }
  for (int64_t word = 0; word < words; ++word) {
    Int32s v[4];
    UPSLOPE_UNROLL for (int i = 0; i < 4; ++i) {
      v[i] =
          hn::BitCast(Tag<int32_t>(), hn::TableLookupBytes(load(panels[i] + word * kBytes), order));
    }
    interleave<uint32_t, uint64_t>(v);
    UPSLOPE_UNROLL for (int i = 0; i < 4; ++i) {
      store(hn::BitCast(Tag<uint8_t>(), v[i]), to + (4 * word + i) * kRowBytes + half * kBytes);
    }
  }
}

template <int Halves>
void multiply_strip(const RowBlock& rows, const Strip& strip) {
  constexpr int64_t kSumBytes = kBlockColumns * kWordBytes;
  const int64_t m = rows.m;
  const int64_t block_words = rows.k_block.taps * rows.k_block.kc;
  alignas(kAlignment) uint8_t weights[kMaxSparseChunk * kWordBytes * kRowBytes];
  for (int half = 0; half < Halves; ++half)
    transpose_weights(strip.weights, block_words, half, weights);

  ChunkPrefetcher prefetcher(strip.next, block_words, m);
  const TileOutput output = strip.output;
  const bool is_first = rows.k_index == 0;
  std::byte* const buffer = rows.buffer;
  Lists from(rows);
  for (int64_t row = 0; row < m; ++row) {
    Accumulators<int32_t, Halves, 4> sums(0);
    if (!is_first) sums.load_from(buffer + row * kSumBytes, m * kSumBytes);
    prefetcher.advance();
    if (output.residual != nullptr)
      prefetch_tile<1, Halves * kBytes>(output.residual + row * output.residual_stride, 0);
    for (int32_t left = from.words[row]; left > 0; --left) {
      const Int32s x = splat_word(from.values);
      uint64_t offsets = 0;
      std::memcpy(&offsets, from.offsets, sizeof(offsets));
      UPSLOPE_UNROLL for (int half = 0; half < Halves; ++half) {
        Int32s v[4];
        UPSLOPE_UNROLL for (int i = 0; i < 4; ++i) {
          v[i] = hn::BitCast(Tag<int32_t>(),
                             load(weights + (offsets >> 16 * i & 0xFFFF) + half * kBytes));
          asm("" : "+v"(v[i].raw));  // or else GCC loads it for each of its two shuffles
        }
        interleave<uint8_t, uint16_t>(v);
        UPSLOPE_UNROLL for (int i = 0; i < 4; ++i) {
          sums.values[half][i] = NativeInt8Dot::add(sums.values[half][i], x, v[i]);
        }
      }
      from.values += kWordBytes;
      from.offsets += kWordBytes;
    }
    sums.store_at(buffer + row * kSumBytes, m * kSumBytes);
  }
}

void multiply(const RowBlock& rows, const Strip& strip, int64_t) {
  (strip.output.columns > kBytes ? multiply_strip<2> : multiply_strip<1>)(rows, strip);
}

}  // namespace

// Intel's CPUs have one pipe for such shuffles, where AMD's have up to four.
const SparseLoops* find_sparse_byte_loops() {
  static constexpr SparseLoops kLoops{.lanes = kLanes<int32_t>,
                                      .count_nonzeros = &count_nonzeros,
                                      .list_rows = &list_rows,
                                      .multiply = &multiply};
  static const bool is_fast = NativeInt8Dot::is_present() && __builtin_cpu_is("amd") &&
                              __builtin_cpu_supports("avx512vbmi2");
  return is_fast ? &kLoops : nullptr;
}

#else

const SparseLoops* find_sparse_byte_loops() { return nullptr; }

#endif

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_sparse_byte_loops);

const SparseLoops* sparse_byte_loops() { return HWY_DYNAMIC_DISPATCH(find_sparse_byte_loops)(); }

}  // namespace upslope::cpu
#endif
