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

// One row streams its weights from memory. Prefetching this far ahead hides the wait for them.
constexpr int64_t kCodesAhead = 3072;
constexpr int64_t kFactorsAhead = 512;

// The scales or zero points of a vector of columns, a block at a time.
class FactorReader {
 public:
  FactorReader() = default;
  HWY_INLINE FactorReader(const BlockFactors& factors, int64_t blocks, int64_t column)
      : first_(factors.data + (column / kPanelWidth * blocks * kPanelWidth + column % kPanelWidth) *
                                  factors.item_bytes) {}

  HWY_INLINE Floats read(int64_t block, int64_t item_bytes) const {
    const std::byte* const from = first_ + block * kPanelWidth * item_bytes;
    __builtin_prefetch(from + kFactorsAhead);
    if (item_bytes == sizeof(float)) return load(at<float>(from, 0));
    const auto halves = hn::LoadU(hn::Rebind<uint16_t, Tag<float>>(), at<uint16_t>(from, 0));
    return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(hn::PromoteTo(Tag<uint32_t>(), halves)));
  }

 private:
  const std::byte* first_ = nullptr;
};

// Where a vector of a strip's columns lies.
struct Columns {
  Columns() = default;
  HWY_INLINE Columns(const WeightStrip& strip, int64_t column)
      : words(weights_of<int32_t>(strip, static_cast<int>(column / kColumns))),
        scales(strip.scales->scales, strip.scales->blocks, column),
        zero_points(strip.scales->zero_points, strip.scales->blocks, column) {}

  HWY_INLINE Floats scale(const BlockScales& of, int64_t block) const {
    return scales.read(block, of.scales.item_bytes);
  }
  HWY_INLINE Floats zero_point(const BlockScales& of, int64_t block) const {
    const int64_t item_bytes = of.zero_points.item_bytes;
    return item_bytes == 0 ? splat(of.zero_point) : zero_points.read(block, item_bytes);
  }

  const int32_t* words = nullptr;
  FactorReader scales;
  FactorReader zero_points;
};

// A word of 4-bit codes has two parts: its bytes' low halves, and their high halves.
template <int Bits>
HWY_INLINE Int32s part_of(Int32s words, int part) {
  if constexpr (Bits == 8) return words;
  return hn::And(part == 0 ? words : hn::ShiftRight<4>(words), splat(0x0F0F0F0F));
}

// Each struct is one way to sum the products of a group. `add` takes a word of codes in each lane,
// and a row's elements for the same k. `total` is the sum of (code - kShift) * x.
// A constructor is declared because GCC gives an implicit one no target, and then fails on Arm.
template <typename Dot, int Bits>
struct Int32Sum {
  using Element = int8_t;
  static constexpr int kBits = Bits;
  static constexpr int kParts = 8 / Bits;
  static constexpr int kShift = Dot::kInputShift;

  HWY_INLINE Int32Sum() = default;
  HWY_INLINE void clear() { sum = splat(0); }
  HWY_INLINE void add(Int32s words, int part, const int8_t* x) {
    sum = Dot::add(sum, part_of<Bits>(words, part), splat_word(x));
  }
  HWY_INLINE Floats total() const { return hn::ConvertTo(Tag<float>(), sum); }

  Int32s sum;
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4

// A group of 32 puts 16 products of 4-bit codes in each int16, and 16 * 15 * 127 is less than 2^15.
// So 8-bit codes have a sum for each of their halves.
template <int Bits>
struct Int16Sum {
  using Element = int8_t;
  static constexpr int kBits = Bits;
  static constexpr int kParts = 2;
  static constexpr int kShift = 0;

  HWY_INLINE void clear() { sums[0] = sums[Bits / 8] = splat<int16_t>(0); }
  HWY_INLINE void add(Int32s words, int part, const int8_t* x) {
    Vector<int16_t>& sum = sums[Bits / 8 * part];
    auto next = hn::Add(sum, Int8DotViaInt16::pairs(part_of<4>(words, part), splat_word(x))).raw;
    asm("" : "+v"(next));  // or GCC computes all the products first, and spills them
    sum = {next};
  }
  HWY_INLINE Floats total() const {
    Int32s high = splat(0);
    if constexpr (Bits == 8) high = hn::ShiftLeft<4>(Int8DotViaInt16::widen_and_add(high, sums[1]));
    return hn::ConvertTo(Tag<float>(), Int8DotViaInt16::widen_and_add(high, sums[0]));
  }

  Vector<int16_t> sums[Bits / 4];
};

#else

template <int Bits>
using Int16Sum = Int32Sum<Int8Dot, Bits>;

#endif

// A code is masked where it lies in its half of the word, which saves a shift. So each place has a
// sum of its own, which is a power of two too large.
template <int Bits>
struct FloatSum {
  using Element = float;
  static constexpr int kBits = Bits;
  static constexpr int kParts = 8 / Bits;
  static constexpr int kShift = 0;

  HWY_INLINE FloatSum() = default;
  HWY_INLINE void clear() { sums[0] = sums[1] = sums[2] = sums[3] = splat(0.0F); }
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

// The tile starts at that column of the strip.
template <typename Sum, int GroupSize, int Rows, int Vectors>
HWY_INLINE void multiply_tile(const TileInput& input, int64_t column, const TileOutput& output) {
  using Element = Sum::Element;
  constexpr int kCodes = 32 / Sum::kBits;  // in a word
  const BlockScales scales = *input.weights.scales;
  Columns columns[Vectors];
  UPSLOPE_UNROLL for (int i = 0; i < Vectors; ++i)
      columns[i] = {input.weights, column + i * kColumns};
  const std::byte* rows[Rows];
  UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) rows[row] = input.rows[row];
  prefetch_tile<Rows, Vectors * kColumns * 4, true>(output.out, output.out_stride);

  Accumulators<float, Rows, Vectors> results(0);
  int64_t offset = 0;  // of the group, in each row
  for (int64_t block = 0; block < scales.blocks; ++block) {
    for (int64_t done = 0; done < scales.block_size; done += GroupSize) {
      Sum sums[Rows][Vectors];
      UPSLOPE_UNROLL for (int word = 0; word < GroupSize / kCodes; ++word) {
        UPSLOPE_UNROLL for (int part = 0; part < Sum::kParts; ++part) {
          UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
            const Element* x = at<Element>(rows[row], offset + sizeof(GroupHeader));
            UPSLOPE_UNROLL for (int i = 0; i < Vectors; ++i) {
              if (word == 0 && part == 0) sums[row][i].clear();
              sums[row][i].add(load(columns[i].words), part, x + word * kCodes + part * 4 % kCodes);
            }
          }
        }
        UPSLOPE_UNROLL for (int i = 0; i < Vectors; ++i) {
          if (i * kColumns % kPanelWidth == 0)
            __builtin_prefetch(columns[i].words + kCodesAhead / 4);
          columns[i].words += kPanelWidth;
        }
      }
      UPSLOPE_UNROLL for (int i = 0; i < Vectors; ++i) {
        const Floats scale = columns[i].scale(scales, block);
        Floats zero = columns[i].zero_point(scales, block);
        if constexpr (Sum::kShift != 0) zero = hn::Sub(zero, splat<float>(Sum::kShift));
        UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
          const GroupHeader& group = *at<GroupHeader>(rows[row], offset);
          Floats& result = results.values[row][i];
          result = hn::MulAdd(hn::NegMulAdd(zero, splat(group.sum), sums[row][i].total()),
                              hn::Mul(scale, splat(group.scale)), result);
        }
      }
      offset += sizeof(GroupHeader) + GroupSize * sizeof(Element);
    }
  }
  write_tile(results, output);
}

template <typename Sum, int GroupSize, int Rows, int Vectors>
void multiply_tiles(const TileInput& first, const TileOutput& top) {
  TileInput input = first;
  TileOutput output = top;
  for (int64_t tile = 0; tile < first.tiles; ++tile, input.rows += Rows, output.move_down(Rows))
    multiply_tile<Sum, GroupSize, Rows, Vectors>(input, 0, output);
}

template <typename Sum, int GroupSize, int Rows>
constexpr MicrokernelSet kKernels =
    make_set<float, Rows, 2>([]<int TileRows, int Vectors>() -> Microkernel {
      return &multiply_tiles<Sum, GroupSize, TileRows, Vectors>;
    });

// For one row, a panel is so little work that a return to the driver would show. So this takes many
// panels, one after another, which also reads the weights as one stream.
template <typename Sum, int GroupSize>
void multiply_rows(const TileInput& first, const TileOutput& top) {
  constexpr int kVectors = kColumns < kPanelWidth ? 2 : 1;
  constexpr int64_t kWidth = kVectors * kColumns;
  TileInput input = first;
  for (int64_t column = 0; column < top.columns; column += kWidth) {
    TileOutput output = top;
    output.columns = std::min(kWidth, top.columns - column);
    output.out += column * sizeof(float);
    if (output.base != nullptr) output.base += column * sizeof(float);
    if (output.residual != nullptr) output.residual += column * sizeof(float);
    for (int64_t row = 0; row < first.tiles; ++row, output.move_down(1)) {
      input.rows = first.rows + row;
      multiply_tile<Sum, GroupSize, 1, kVectors>(input, column, output);
    }
  }
}

template <typename Sum, int GroupSize>
constexpr MicrokernelSet kRowKernels{.mr = 1,
                                     .nr = 1024,
                                     .lanes = 1024,
                                     .input_shift = 0,
                                     .variants = {{&multiply_rows<Sum, GroupSize>}}};

// Groups of 16 are rare, so they have few microkernels.
template <typename Sum, int Rows>
const MicrokernelSet* kernels_for(int64_t group_size, int64_t rows) {
  if (rows == 1) return group_size == 16 ? &kRowKernels<Sum, 16> : &kRowKernels<Sum, 32>;
  return group_size == 16 ? &kKernels<Sum, 16, 3> : &kKernels<Sum, 32, Rows>;
}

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
  for (int64_t column = 0; column < columns; column += kColumns) {
    const Columns source(strip, column);
    const int32_t* words = source.words + first / kCodes * kPanelWidth;
    float* out = to + column / kPanelWidth * kc * kPanelWidth + column % kPanelWidth;
    for (int64_t k = first, block = first / of.block_size; k < first + kc; ++block) {
      const Floats scale = source.scale(of, block);
      const Floats zero = source.zero_point(of, block);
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

template <int Bits, typename Native = NativeInt8Dot>
BlockLoops loops_for(const BlockMatmulProblem& problem, int64_t rows) {
  const int64_t size = group_size_for(problem.block_size);
  if (!problem.rounds_input) {
    return {size == 16 ? &kRowKernels<FloatSum<Bits>, 16> : &kRowKernels<FloatSum<Bits>, 32>,
            group_row<false>, dequantize<Bits>};
  }
  if constexpr (requires { Native::is_present(); }) {
    static const bool is_present = Native::is_present();
    if (is_present) return {kernels_for<Int32Sum<Native, Bits>, 6>(size, rows), group_row<true>};
  }
  return {kernels_for<Int16Sum<Bits>, Bits == 4 ? 4 : 3>(size, rows), group_row<true>};
}

}  // namespace

BlockLoops find_block_loops(const BlockMatmulProblem& problem, int64_t rows) {
  return problem.bits == 4 ? loops_for<4>(problem, rows) : loops_for<8>(problem, rows);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_block_loops);

BlockLoops block_loops(const BlockMatmulProblem& problem, int64_t rows) {
  return HWY_DYNAMIC_DISPATCH(find_block_loops)(problem, rows);
}

}  // namespace upslope::cpu
#endif
