#include "kernels/cpu/gemm/block_loops.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/block_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm/tiles-inl.h"
#include "kernels/cpu/simd/bytes-inl.h"
#include "kernels/cpu/simd/dot_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

using Floats = Vector<float>;
constexpr int64_t kColumns = kLanes<float>;  // in one vector
// One row streams its weights from memory. This is far enough ahead to hide the wait for them.
constexpr int64_t kPrefetchBytes = 2048;

// The scales or zero points of one block, for one vector of a strip's columns.
HWY_INLINE Floats load_factors(const BlockFactors& factors, int64_t blocks, int64_t block,
                               int64_t vector) {
  const int64_t column = vector * kColumns;
  const int64_t index =
      (column / kPanelWidth * blocks + block) * kPanelWidth + column % kPanelWidth;
  const std::byte* const from = factors.data + index * factors.item_bytes;
  __builtin_prefetch(from + kPrefetchBytes / 4);
  if (factors.item_bytes == sizeof(float)) return load(at<float>(from, 0));
  const auto halves = hn::LoadU(hn::Rebind<uint16_t, Tag<float>>(), at<uint16_t>(from, 0));
  return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(hn::PromoteTo(Tag<uint32_t>(), halves)));
}

HWY_INLINE Floats load_zero_points(const BlockScales& of, int64_t block, int64_t vector) {
  if (of.zero_points.data == nullptr) return splat(of.zero_point);
  return load_factors(of.zero_points, of.blocks, block, vector);
}

// A word of 4-bit codes has two parts: its bytes' low halves, and their high halves.
template <int Bits>
HWY_INLINE Int32s part_of(Int32s words, int part) {
  if constexpr (Bits == 8) return words;
  return hn::And(part == 0 ? words : hn::ShiftRight<4>(words), splat(0x0F0F0F0F));
}

// Each struct is one way to sum the products of a group. `add` takes a word of codes in each lane,
// and a row's elements for the same k. `total` is the sum of (code - kShift) * x.
template <typename Dot, int Bits>
struct Int32Sum {
  using Element = int8_t;
  static constexpr int kBits = Bits;
  static constexpr int kShift = Dot::kInputShift;

  HWY_INLINE Int32Sum() : sum(splat(0)) {}
  HWY_INLINE void add(Int32s words, int part, const int8_t* x) {
    sum = Dot::add(sum, part_of<Bits>(words, part), splat_word(x));
  }
  HWY_INLINE Floats total() const { return hn::ConvertTo(Tag<float>(), sum); }

  Int32s sum;
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4

// A group of 32 puts 16 products in each int16, and 16 * 15 * 127 is less than 2^15.
struct Int16Sum {
  using Element = int8_t;
  static constexpr int kBits = 4;
  static constexpr int kShift = 0;

  HWY_INLINE Int16Sum() : sum(splat<int16_t>(0)) {}
  HWY_INLINE void add(Int32s words, int part, const int8_t* x) {
    sum = hn::Add(sum, Int8DotViaInt16::pairs(part_of<4>(words, part), splat_word(x)));
    asm("" : "+v"(sum.raw));  // or GCC computes all the products first, and spills them
  }
  HWY_INLINE Floats total() const {
    return hn::ConvertTo(Tag<float>(), Int8DotViaInt16::widen_and_add(splat(0), sum));
  }

  Vector<int16_t> sum;
};

#else

using Int16Sum = Int32Sum<Int8Dot, 4>;

#endif

// A code is masked where it lies in its half of the word, which saves a shift. So each place has a
// sum of its own, which is a power of two too large.
template <int Bits>
struct FloatSum {
  using Element = float;
  static constexpr int kBits = Bits;
  static constexpr int kShift = 0;

  HWY_INLINE FloatSum() : sums{splat(0.0F), splat(0.0F), splat(0.0F), splat(0.0F)} {}
  HWY_INLINE void add(Int32s words, int part, const float* x) {
    UPSLOPE_UNROLL for (int byte = 0; byte < 4; ++byte) {
      const int place = byte % 2 * 2 + part;
      const Int32s code = hn::And(byte < 2 ? words : hn::ShiftRight<16>(words),
                                  splat(((1 << Bits) - 1) << 4 * place));
      sums[place] = hn::MulAdd(hn::ConvertTo(Tag<float>(), code), splat(x[byte]), sums[place]);
    }
  }
  HWY_INLINE Floats total() const {
    const Floats low = hn::MulAdd(sums[2], splat(0x1p-8F), sums[0]);
    if constexpr (Bits == 8) return low;
    return hn::MulAdd(hn::MulAdd(sums[3], splat(0x1p-8F), sums[1]), splat(0x1p-4F), low);
  }

  Floats sums[4];
};

template <typename Sum, int Rows, int Vectors>
HWY_INLINE void multiply_tile(const TileInput& input, const TileOutput& output) {
  using Element = Sum::Element;
  constexpr int kParts = 8 / Sum::kBits;
  const BlockScales scales = *input.weights.scales;
  const int64_t group_size = group_size_for(scales.block_size);
  WeightStrip strip = input.weights;
  const std::byte* rows[Rows];
  UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) rows[row] = input.rows[row];
  prefetch_tile<Rows, Vectors * kColumns * 4, true>(output.out, output.out_stride);

  Accumulators<float, Rows, Vectors> results(0);
  int64_t offset = 0;  // in each row
  for (int64_t block = 0; block < scales.blocks; ++block) {
    for (int64_t done = 0; done < scales.block_size; done += group_size) {
      const int64_t header = std::exchange(offset, offset + sizeof(GroupHeader));
      Sum sums[Rows][Vectors];
      for (int64_t k = 0; k < group_size; k += kBlockUnit) {
        UPSLOPE_UNROLL for (int word = 0; word < kBlockUnit / 4 / kParts; ++word) {
          UPSLOPE_UNROLL for (int part = 0; part < kParts; ++part) {
            UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
              UPSLOPE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
                sums[row][vector].add(load(weights_of<int32_t>(strip, vector)), part,
                                      at<Element>(rows[row], offset));
              }
            }
            offset += 4 * sizeof(Element);
          }
          UPSLOPE_UNROLL for (int column = 0; column < Vectors * kColumns; column += kPanelWidth) {
            __builtin_prefetch(weights_of<int32_t>(strip, column / kColumns) + kPrefetchBytes / 4);
          }
          strip.data += kPanelWidth * sizeof(int32_t);
        }
      }
      UPSLOPE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        const Floats scale = load_factors(scales.scales, scales.blocks, block, vector);
        Floats zero = load_zero_points(scales, block, vector);
        if constexpr (Sum::kShift != 0) zero = hn::Sub(zero, splat<float>(Sum::kShift));
        UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
          const GroupHeader& group = *at<GroupHeader>(rows[row], header);
          Floats& result = results.values[row][vector];
          result = hn::MulAdd(hn::NegMulAdd(zero, splat(group.sum), sums[row][vector].total()),
                              hn::Mul(scale, splat(group.scale)), result);
        }
      }
    }
  }
  write_tile(results, output);
}

template <typename Sum, int Rows, int Vectors>
void multiply_tiles(const TileInput& first, const TileOutput& top) {
  TileInput input = first;
  TileOutput output = top;
  for (int64_t tile = 0; tile < first.tiles; ++tile, input.rows += Rows, output.move_down(Rows))
    multiply_tile<Sum, Rows, Vectors>(input, output);
}

template <typename Sum, int Rows>
constexpr MicrokernelSet kKernels =
    make_set<float, Rows, 2>([]<int TileRows, int Vectors>() -> Microkernel {
      return &multiply_tiles<Sum, TileRows, Vectors>;
    });

template <bool Rounds>
void group_row(const float* row, int64_t length, int64_t groups, int64_t size, std::byte* to) {
  for (int64_t k = 0; k < groups * size; k += size) {
    float padded[32];
    const float* x = row + k;
    if (k + size > length) {
      for (int64_t i = 0; i < size; ++i) padded[i] = k + i < length ? row[k + i] : 0;
      x = padded;
    }
    auto& header = *reinterpret_cast<GroupHeader*>(to);
    to += sizeof(GroupHeader);
    Floats scale = splat(1.0F);
    if constexpr (Rounds) {
      Floats largest = splat(1e-30F);
      for (int64_t i = 0; i < size; i += kColumns) largest = hn::Max(largest, hn::Abs(load(x + i)));
      scale = hn::Div(hn::MaxOfLanes(Tag<float>(), largest), splat(127.0F));
    }
    const Floats inverse = hn::Div(splat(1.0F), scale);
    Floats sum = splat(0.0F);
    for (int64_t i = 0; i < size; i += kColumns, to += kColumns * (Rounds ? 1 : sizeof(float))) {
      Floats value = load(x + i);
      if constexpr (Rounds) {
        value = hn::Round(hn::Mul(value, inverse));
        store_rounded(value, splat(0), reinterpret_cast<uint8_t*>(to));
      } else {
        store(value, reinterpret_cast<float*>(to));
      }
      sum = hn::Add(sum, value);  // which carries a NaN or an infinity to the result
    }
    header = {.scale = hn::GetLane(scale), .sum = hn::GetLane(hn::SumOfLanes(Tag<float>(), sum))};
  }
}

template <int Bits>
void dequantize(const WeightStrip& strip, int64_t first, int64_t kc, int64_t columns, float* to) {
  constexpr int kCodes = 32 / Bits;  // in a word
  const BlockScales& of = *strip.scales;
  for (int vector = 0; vector * kColumns < columns; ++vector) {
    const int64_t column = vector * kColumns;
    const int32_t* words = weights_of<int32_t>(strip, vector) + first / kCodes * kPanelWidth;
    float* out = to + column / kPanelWidth * kc * kPanelWidth + column % kPanelWidth;
    for (int64_t k = first, block = first / of.block_size; k < first + kc; ++block) {
      const Floats scale = load_factors(of.scales, of.blocks, block, vector);
      const Floats zero = load_zero_points(of, block, vector);
      const int64_t end = std::min(first + kc, (block + 1) * of.block_size);
      for (; k < end; k += kCodes, words += kPanelWidth) {
        const Int32s word = load(words);
        UPSLOPE_UNROLL for (int i = 0; i < kCodes; ++i, out += kPanelWidth) {
          const Int32s code =
              hn::And(hn::ShiftRightSame(word, i % 4 * 8 + i / 4 * 4), splat((1 << Bits) - 1));
          store(hn::Mul(hn::Sub(hn::ConvertTo(Tag<float>(), code), zero), scale), out);
        }
      }
    }
  }
}

template <int Bits, typename Sum, int Rows>
constexpr BlockLoops kLoops{kKernels<Sum, Rows>, kKernels<FloatSum<Bits>, 1>, group_row<true>,
                            group_row<false>, dequantize<Bits>};

template <int Bits, typename Portable, typename Native = NativeInt8Dot>
const BlockLoops* loops_for() {
  if constexpr (requires { Native::is_present(); }) {
    static const bool is_present = Native::is_present();
    if (is_present) return &kLoops<Bits, Int32Sum<Native, Bits>, 6>;
  }
  return &kLoops<Bits, Portable, 4>;
}

}  // namespace

const BlockLoops* find_block_loops(int64_t bits) {
  return bits == 4 ? loops_for<4, Int16Sum>() : loops_for<8, Int32Sum<Int8Dot, 8>>();
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_block_loops);

const BlockLoops& block_loops(int64_t bits) {
  return *HWY_DYNAMIC_DISPATCH(find_block_loops)(bits);
}

}  // namespace upslope::cpu
#endif
