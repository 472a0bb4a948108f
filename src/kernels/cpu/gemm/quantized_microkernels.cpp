#include <algorithm>
#include <bit>

#include "kernels/cpu/gemm/quantized_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/quantized_microkernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm/tiles-inl.h"
#include "kernels/cpu/simd/bytes-inl.h"
#include "kernels/cpu/simd/dot_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kColumns = kLanes<int32_t>;  // in one vector

// The microkernel. A depthwise filter has one weight for each tap and column, widened to a word, so
// the same loop serves it, with each column's own input byte in place of a broadcast word.
// `Step` is how many words one Dot::add takes: 1, or 2 to accumulate four products in int16.
template <typename Dot, bool IsDepthwise, int Step, int Rows, int Vectors>
void multiply(const TileInput& first, const TileOutput& top) {
  using Sum = Dot::Accumulator;
  TileInput input = first;
  TileOutput output = top;
  for (int64_t tile = 0; tile < first.tiles; ++tile, input.rows += Rows, output.move_down(Rows)) {
    prefetch_tile<Rows, Vectors * kColumns>(output.residual, output.residual_stride);
    Accumulators<Sum, Rows, Vectors> sums(0);
    // Starting from the partial sums, rather than adding them last, keeps bfloat16's rounding
    // the same however K is cut.
    if (output.base != nullptr) sums.load_from(output.base, output.base_stride);
    input.prefetch = sums.template multiply<int32_t, Step>(
        input, IsDepthwise ? 1 : input.kc,
        [](Vector<Sum> sum, const int32_t* x, int64_t column, const auto& weights) HWY_ATTR {
          if constexpr (IsDepthwise) {
            return Dot::add(sum, load_bytes(reinterpret_cast<const uint8_t*>(x) + column),
                            weights[0]);
          } else if constexpr (sizeof(weights) == sizeof(Int32s)) {  // one word
            return Dot::add(sum, splat_word(x), weights[0]);
          } else {
            return Dot::add(sum, splat_word(x), weights[0], splat_word(x + 1), weights[1]);
          }
        });
    sums.store_at(output.out, output.out_stride);
  }
}

template <typename Dot, int Rows, int Step = 1, bool IsDepthwise = false>
constexpr MicrokernelSet kKernels = make_set<int32_t, Rows>(
    []<int TileRows, int Vectors>() -> Microkernel {
      return &multiply<Dot, IsDepthwise, Step, TileRows, Vectors>;
    },
    Dot::kInputShift);

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4

// One k of a K block.
struct Word {
  uint32_t table;  // where its tap's row pointers start
  uint16_t k;      // within the tap
  uint16_t index;  // within the block
};

// For weights that use the full range. Even those are mostly small, so at most k the whole strip
// still allows int16 accumulation. This sorts the k by that, once for all its tiles.
template <int Rows, int Vectors>
void multiply_full_range(const TileInput& first, const TileOutput& top) {
  constexpr int64_t kMaxWords = 2048;
  const int64_t count = first.taps * first.kc;
  const auto exact = multiply<Int8Dot, false, 1, Rows, Vectors>;
  if (first.tiles == 1 || count > kMaxWords) return exact(first, top);
  const WeightStrip strip = first.weights;
  const auto load_weights = [&](int64_t index, Int32s(&weights)[Vectors]) HWY_ATTR {
    UPSLOPE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
      weights[vector] = load(weights_of<int32_t>(strip, vector) + index * kPanelWidth);
    }
  };

  // The safe ones fill it from the front, and the others from the back. Branches would mispredict.
  uint64_t words[kMaxWords];  // each a Word, but one store
  int64_t safe = 0;
  for (int64_t tap = 0, index = 0; tap < first.taps; ++tap) {
    for (int64_t k = 0; k < first.kc; ++k, ++index) {
      Int32s weights[Vectors];
      load_weights(index, weights);
      const uint64_t word = (tap * first.table_stride) | k << 32 | index << 48;
      words[safe] = words[count - 1 - (index - safe)] = word;
      safe += Int8DotViaInt16::is_safe(weights) ? 1 : 0;
    }
  }
  if (4 * safe < count) return exact(first, top);

  TileInput input = first;
  TileOutput output = top;
  for (int64_t tile = 0; tile < first.tiles; ++tile, input.rows += Rows, output.move_down(Rows)) {
    prefetch_tile<Rows, Vectors * kColumns>(output.residual, output.residual_stride);
    Accumulators<int32_t, Rows, Vectors> sums(0);
    if (output.base != nullptr) sums.load_from(output.base, output.base_stride);
    const auto add = [&]<typename Dot>(const uint64_t& bits) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      const auto word = std::bit_cast<Word>(bits);
      Int32s weights[Vectors];
      load_weights(word.index, weights);
      __builtin_prefetch(input.prefetch, 0, 2);
      input.prefetch += input.prefetch_step;
      const std::byte* const* rows = input.rows + word.table;
      const int64_t offset = input.row_offset + word.k * kWordBytes;
      sums.for_each([&](Int32s& sum, int row, int64_t column) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        sum = Dot::add(sum, splat_word(at<int32_t>(rows[row], offset)), weights[column / kColumns]);
      });
    };
    for (int64_t i = 0; i < safe; ++i) add.template operator()<Int8DotViaInt16>(words[i]);
    for (int64_t i = safe; i < count; ++i) add.template operator()<Int8Dot>(words[i]);
    sums.store_at(output.out, output.out_stride);
  }
}

// A block has at most three shorter tiles.
constexpr MicrokernelSet kFullRangeKernels =
    make_set<int32_t, 4>([]<int Rows, int Vectors>() -> Microkernel {
      if constexpr (Rows == 4) return &multiply_full_range<Rows, Vectors>;
      return &multiply<Int8Dot, false, 1, Rows, Vectors>;
    });

#else

constexpr const MicrokernelSet& kFullRangeKernels = kKernels<Int8Dot, 4>;

#endif

#if UPSLOPE_NEON

// i8mm's usmmla multiplies two rows by two columns, over two words: the work of two sdot.
template <int Rows, int Vectors>
void multiply_squares(const TileInput& input, const TileOutput& top) {
  constexpr int kPairs = (Rows + 1) / 2;
  const Tag<int32_t> words;
  const Tag<int64_t> halves;
  TileOutput output = top;
  const std::byte* prefetch = input.prefetch;
  for (int64_t tile = 0; tile < input.tiles; ++tile, output.move_down(Rows)) {
    prefetch_tile<Rows, Vectors * kColumns>(output.residual, output.residual_stride);
    Accumulators<int32_t, kPairs, 2 * Vectors> squares(0);
    WeightStrip strip = input.weights;
    for (int64_t tap = 0; tap < input.taps; ++tap) {
      const int32_t* rows[2 * kPairs];
      UPSLOPE_UNROLL for (int row = 0; row < 2 * kPairs; ++row) {
        const int64_t entry = tap * input.table_stride + tile * Rows + std::min(row, Rows - 1);
        rows[row] = at<int32_t>(input.rows[entry], input.row_offset);
      }
      const auto step = [&]<int Count>(int64_t k) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        int64x2_t x[kPairs];
        UPSLOPE_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
          int64_t both[2] = {};
          std::memcpy(&both[0], rows[2 * pair] + k, Count * kWordBytes);
          std::memcpy(&both[1], rows[2 * pair + 1] + k, Count * kWordBytes);
          x[pair] = vcombine_s64(vdup_n_s64(both[0]), vdup_n_s64(both[1]));
        }
        UPSLOPE_UNROLL for (int i = 0; i < 2 * Vectors; ++i) {
          const int32_t* from = weights_of<int32_t>(strip, i / 2);
          const Int32s second = Count == 2 ? load(from + kPanelWidth) : splat(0);
          const Int32s weights = i % 2 == 0 ? hn::InterleaveLower(words, load(from), second)
                                            : hn::InterleaveUpper(words, load(from), second);
          UPSLOPE_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
            asm(".arch armv8.2-a+dotprod+crypto+i8mm\nusmmla %0.4s, %1.16b, %2.16b"
                : "+w"(squares.values[pair][i].raw)
                : "w"(x[pair]), "w"(weights.raw));
          }
        }
        strip.data += Count * kPanelWidth * kWordBytes;
        __builtin_prefetch(prefetch, 0, 2);
        prefetch += Count * input.prefetch_step;
      };
      for (int64_t k = 0; k + 2 <= input.kc; k += 2) step.template operator()<2>(k);
      if (input.kc % 2 != 0) step.template operator()<1>(input.kc - 1);
    }
    Accumulators<int32_t, Rows, Vectors> sums(0);
    sums.for_each([&](Int32s& sum, int row, int64_t column) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      const auto left = hn::BitCast(halves, squares.values[row / 2][column / 2]);
      const auto right = hn::BitCast(halves, squares.values[row / 2][column / 2 + 1]);
      sum = hn::BitCast(words, row % 2 == 0 ? hn::InterleaveLower(halves, left, right)
                                            : hn::InterleaveUpper(halves, left, right));
    });
    sums.add(output.base, output.base_stride);
    sums.store_at(output.out, output.out_stride);
  }
}

constexpr MicrokernelSet kSquareKernels = make_set<int32_t, 6>(
    []<int Rows, int Vectors>() -> Microkernel { return &multiply_squares<Rows, Vectors>; });

#endif

// The microkernels that use `Native`, if this target and CPU have it. Their tiles have `Rows` rows.
template <typename Native, int Rows, bool IsDepthwise = false>
const MicrokernelSet* native_or(const MicrokernelSet& fallback) {
  if constexpr (requires { Native::is_present(); }) {
    static const bool is_present = Native::is_present();
    if (is_present) return &kKernels<Native, Rows, 1, IsDepthwise>;
  }
  return &fallback;
}

}  // namespace

// Without a native instruction the operands need more registers, and so the tiles have fewer rows.
const MicrokernelSet* find_quantized_microkernels(TileOp op, DType input, int64_t int16_products) {
  if (input == DType::bfloat16) return native_or<NativeBf16Dot, 6>(kKernels<Bf16Dot, 4>);
  if (op == TileOp::depthwise)
    return native_or<NativeInt16Product, 3, true>(kKernels<Int16Product, 3, 1, true>);
#if UPSLOPE_NEON
  constexpr uint64_t kI8mm = 1 << 13;  // HWCAP2_I8MM, which glibc 2.28 does not name
  static const bool has_i8mm = (getauxval(AT_HWCAP2) & kI8mm) != 0;
  if (has_i8mm) return &kSquareKernels;
#endif
  return native_or<NativeInt8Dot, 6>(int16_products == 4
                                         ? kKernels<Int8DotViaInt16, 4, kMaxInt16Words>
                                     : int16_products == 2 ? kKernels<Int8DotViaInt16, 4>
                                                           : kFullRangeKernels);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_quantized_microkernels);

const MicrokernelSet& quantized_microkernels(TileOp op, DType input, int64_t int16_products) {
  return *HWY_DYNAMIC_DISPATCH(find_quantized_microkernels)(op, input, int16_products);
}

}  // namespace upslope::cpu
#endif
