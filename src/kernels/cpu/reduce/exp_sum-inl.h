// The reduction under logsumexp, softmax and cross entropy.
#if defined(UPSLOPE_EXP_SUM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_EXP_SUM_INL_H
#undef UPSLOPE_EXP_SUM_INL_H
#else
#define UPSLOPE_EXP_SUM_INL_H
#endif

#include <array>
#include <bit>

#include "kernels/cpu/reduce/fold-inl.h"
#include "kernels/cpu/reduce/reduce_loops.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// Sums of exp(x), scaled by a power of two that is near exp(-top), in 11 operations for each vector
// where ExpSum's careful terms take 18. It relies on a fused multiply-add's exact product.
class QuickExp {
 public:
  HWY_INLINE explicit QuickExp(Floats top)
      : top_(top),
        floor_(hn::Sub(top, splat(80.0F))),
        rounder_(hn::Sub(splat(2 * kRounder), hn::MulAdd(top, splat(kLog2E), splat(kRounder)))) {}

  HWY_INLINE float sum_of_row(const float* values, int64_t count, int64_t ahead) const {
    constexpr int64_t kStep = kLanes<float>;
    Floats even = splat(0.0F);
    Floats odd = even;
    int64_t i = 0;
    for (; i + 2 * kStep <= count; i += 2 * kStep) {
      for (int64_t line = 0; line < 2 * kStep; line += 16)
        __builtin_prefetch(values + i + line + ahead);
      even = add_term(even, load(values + i));
      odd = add_term(odd, load(values + i + kStep));
    }
    for (; i < count; i += kStep)
      even = add_term(even, load_first(values + i, std::min(kStep, count - i), kLowest<float>));
    return Sum<float>::across(hn::Add(even, odd));
  }

  HWY_INLINE Floats sum_of_columns(const float* values, int64_t rows, int64_t row_stride,
                                   int64_t lanes) const {
    Floats sum = splat(0.0F);
    for (int64_t row = 0; row < rows; ++row) {
      __builtin_prefetch(values + row * row_stride + 32);
      sum = add_term(sum, load_first(values + row * row_stride, lanes));
    }
    return sum;
  }

  // sum(exp(x - top)) - 1; or zero if that would have lost digits, or the top is out of range.
  HWY_INLINE Floats excess_or_zero(Floats sum) const {
    const Floats top_term = add_term(splat(0.0F), top_);
    const Floats excess = hn::Div(hn::Sub(sum, top_term), top_term);
    return hn::IfThenElseZero(
        hn::And(hn::Lt(splat(1.0F / 16), excess), hn::Lt(hn::Abs(top_), splat(kMaxTop))), excess);
  }

 private:
  static constexpr float kLog2E = 1.44269504F;
  // AVX-512 looks up 32 steps of each power of two in one instruction, which saves three terms.
  static constexpr int kTableBits = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 ? 5 : 0;
  // As ExpParts's, but it keeps that many bits of the fraction.
  static constexpr float kRounder = 0x1.8p23F / (1 << kTableBits) + 127;
  static constexpr float kMaxTop = 1e6F / (1 << kTableBits);

  HWY_INLINE Floats add_term(Floats sum, Floats x) const {
    x = at_least(x, floor_);
    const Floats rounded = hn::MulAdd(x, splat(kLog2E), rounder_);
    const Floats fraction = hn::MulAdd(x, splat(kLog2E), hn::Sub(rounder_, rounded));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    // The shift brings the table's index along, below the exponent, so that is taken off its
    // entries.
    static constexpr auto kTable = [] {
      std::array<int32_t, 1 << kTableBits> table{};
      double power = 1;
      for (int32_t i = 0; i < std::ssize(table); ++i, power *= 1.0218971486541166) {  // 2^(1/32)
        table[i] = std::bit_cast<int32_t>(static_cast<float>(power)) - (127 << 23) -
                   (i << (23 - kTableBits));
      }
      return table;
    }();
    const auto bits = hn::BitCast(Tag<int32_t>(), rounded);
    const Vector<int32_t> entries{
        _mm512_permutex2var_epi32(load(&kTable[0]).raw, bits.raw, load(&kTable[16]).raw)};
    const Floats power =
        hn::BitCast(Tag<float>(), hn::Add(entries, hn::ShiftLeft<23 - kTableBits>(bits)));
    // A minimax fit of 2^fraction, good to 6e-8.
    return hn::MulAdd(polynomial(fraction, 0.240228862F, 0.693157345F, 1.0F), power, sum);
#else
    // A minimax fit of 2^fraction, good to 9e-8.
    const Floats mantissa = polynomial(fraction, 0.00132647273F, 0.00967151299F, 0.0555073358F,
                                       0.240222424F, 0.693147004F, 1.0F);
    return hn::MulAdd(mantissa, ExpParts<Floats>::power_of_two(rounded), sum);
#endif
  }

  Floats top_;
  Floats floor_;    // terms below it add nothing, and would leave the range of exponents
  Floats rounder_;  // kRounder less top * log2(e), rounded likewise
};

// The maximum m, and sum(exp(x - m)) - 1. Elements equal to m are counted apart from the rest, so
// that a tiny rest is not lost beside their 1s, and so that an infinite m needs no special case.
// A NaN that the maximum drops still reaches the sum.
template <typename T>
struct ExpSum {
  static constexpr bool kHasQuickSum = std::is_same_v<T, float> && HWY_NATIVE_FMA;

  struct Tally {
    Vector<T> ties;
    Vector<T> rest;

    HWY_INLINE Tally() : ties(splat<T>(0)), rest(splat<T>(0)) {}

    HWY_INLINE void add(Vector<T> x, Vector<T> top) {
      const auto is_top = hn::Eq(x, top);
      ties = hn::IfThenElse(is_top, hn::Add(ties, splat<T>(1)), ties);
      rest = hn::IfThenElse(is_top, rest, hn::Add(rest, exp_of_nonpositive(hn::Sub(x, top))));
    }
  };

  static HWY_INLINE T excess_of_row(const T* values, int64_t count, T top) {
    Tally terms;
    // If the padding lanes tie with the maximum, the result is minus infinity whatever the count.
    for_each_vector<T>(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
      terms.add(load_first(values + i, lanes, kLowest<T>), splat(top));
    });
    return (Sum<T>::across(terms.ties) - 1) + Sum<T>::across(terms.rest);
  }

  static HWY_INLINE Vector<T> excess_of_columns(const T* values, int64_t rows, int64_t row_stride,
                                                int64_t lanes, Vector<T> top) {
    Tally terms;
    for (int64_t row = 0; row < rows; ++row)
      terms.add(load_first(values + row * row_stride, lanes), top);
    return hn::Add(hn::Sub(terms.ties, splat<T>(1)), terms.rest);
  }

  static void each_row(const Terms& tile, int64_t rows, int64_t columns, int64_t, Partials out) {
    const auto row_at = [&](int64_t row) { return as<T>(tile.data) + row * tile.row_stride; };
    T* const tops = as<T>(out.value);
    T* const excesses = as<T>(out.extra);
    for (int64_t row = 0; row < rows; ++row)
      tops[row] = fold_row<QuickMax<T>>(row_at(row), columns);
    if constexpr (kHasQuickSum) {
      // While this tile's exponentials are computed from the cache, the next is on its way.
      const int64_t ahead = rows == 1 ? columns : rows * tile.row_stride;
      for (int64_t row = 0; row < rows; ++row) {
        excesses[row] = QuickExp(splat(tops[row])).sum_of_row(row_at(row), columns, ahead);
      }
      for_each_vector<T>(rows, [&](int64_t i, int64_t lanes) HWY_ATTR {
        const QuickExp quick(load_first(tops + i, lanes));
        store_first(quick.excess_or_zero(load_first(excesses + i, lanes)), excesses + i, lanes);
      });
    }
    for (int64_t row = 0; row < rows; ++row) {
      if (!kHasQuickSum || excesses[row] == 0)
        excesses[row] = excess_of_row(row_at(row), columns, tops[row]);
    }
  }

  static void each_column(const Terms& tile, int64_t rows, int64_t columns, int64_t, Partials out) {
    constexpr int64_t kMinQuickRows = 8;  // with fewer, the maximum too often dominates the sum
    for_each_vector<T>(columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
      const T* values = as<T>(tile.data) + i;
      const Vector<T> top = fold_columns<QuickMax<T>>(values, rows, tile.row_stride, lanes);
      Vector<T> excess = splat<T>(0);
      if constexpr (kHasQuickSum) {
        const QuickExp quick(top);
        if (rows >= kMinQuickRows) {
          excess = quick.excess_or_zero(quick.sum_of_columns(values, rows, tile.row_stride, lanes));
        }
      }
      const auto is_unknown = hn::Eq(excess, splat<T>(0));
      if (!hn::AllFalse(Tag<T>(), is_unknown)) {
        excess = hn::IfThenElse(
            is_unknown, excess_of_columns(values, rows, tile.row_stride, lanes, top), excess);
      }
      store_first(top, as<T>(out.value) + i, lanes);
      store_first(excess, as<T>(out.extra) + i, lanes);
    });
  }

  static void merge(Partials into, Partials later, int64_t count) {
    for_each_vector<T>(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
      const Vector<T> top_a = load_first(as<T>(into.value) + i, lanes);
      const Vector<T> top_b = load_first(as<T>(later.value) + i, lanes);
      const Vector<T> sum_a = load_first(as<T>(into.extra) + i, lanes);
      const Vector<T> sum_b = load_first(as<T>(later.extra) + i, lanes);
      const auto b_leads = hn::Lt(top_a, top_b);
      const Vector<T> gap =
          hn::IfThenZeroElse(hn::Eq(top_a, top_b), hn::Neg(hn::Abs(hn::Sub(top_a, top_b))));
      const Vector<T> trailing = hn::Add(hn::IfThenElse(b_leads, sum_a, sum_b), splat<T>(1));
      store_first(hn::IfThenElse(b_leads, top_b, top_a), as<T>(into.value) + i, lanes);
      store_first(
          hn::MulAdd(trailing, exp_of_nonpositive(gap), hn::IfThenElse(b_leads, sum_b, sum_a)),
          as<T>(into.extra) + i, lanes);
    });
  }
};

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
