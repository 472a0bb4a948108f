#include "kernels/cpu/reduce_loops.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
HWY_INLINE T* as(std::byte* data) {
  return reinterpret_cast<T*>(data);
}

// Ways to combine numbers: `of` joins two vectors, and `across` the lanes of one.
template <typename T>
struct Sum {
  static constexpr T kIdentity = 0;
  static HWY_INLINE Vector<T> of(Vector<T> a, Vector<T> b) { return hn::Add(a, b); }
  static HWY_INLINE T across(Vector<T> v) { return hn::GetLane(hn::SumOfLanes(Tag<T>(), v)); }
};

template <typename T>
struct Product {
  static constexpr T kIdentity = 1;
  static HWY_INLINE Vector<T> of(Vector<T> a, Vector<T> b) { return hn::Mul(a, b); }
  static HWY_INLINE T across(Vector<T> v) {
    T lanes[kLanes<T>];
    store<T>(v, lanes);
    for (int64_t lane = 1; lane < kLanes<T>; ++lane) v = of(v, splat(lanes[lane]));
    return hn::GetLane(v);
  }
};

// May or may not keep a NaN.
template <typename T>
struct QuickMax {
  static constexpr T kIdentity = kLowest<T>;
  static HWY_INLINE Vector<T> of(Vector<T> a, Vector<T> b) { return hn::Max(a, b); }
  static HWY_INLINE T across(Vector<T> v) { return hn::GetLane(hn::MaxOfLanes(Tag<T>(), v)); }
};

template <typename T, bool IsMax>
struct Extreme {
  static constexpr T kIdentity = IsMax ? kLowest<T> : kHighest<T>;
  static HWY_INLINE Vector<T> of(Vector<T> a, Vector<T> b) {
    return IsMax ? maximum(a, b) : minimum(a, b);
  }
  static HWY_INLINE T across(Vector<T> v) {
    if (!hn::AllTrue(Tag<T>(), hn::Eq(v, v))) return std::numeric_limits<T>::quiet_NaN();
    return hn::GetLane(IsMax ? hn::MaxOfLanes(Tag<T>(), v) : hn::MinOfLanes(Tag<T>(), v));
  }
};

template <typename Combine, typename T>
HWY_INLINE T fold_row(const T* row, int64_t count) {
  constexpr int64_t kStep = kLanes<T>;
  Vector<T> a = splat(Combine::kIdentity);
  int64_t i = 0;
  if (count >= 4 * kStep) {  // four chains hide the operation's latency
    a = load(row);
    Vector<T> b = load(row + kStep);
    Vector<T> c = load(row + 2 * kStep);
    Vector<T> d = load(row + 3 * kStep);
    for (i = 4 * kStep; i + 4 * kStep <= count; i += 4 * kStep) {
      a = Combine::of(a, load(row + i));
      b = Combine::of(b, load(row + i + kStep));
      c = Combine::of(c, load(row + i + 2 * kStep));
      d = Combine::of(d, load(row + i + 3 * kStep));
    }
    a = Combine::of(Combine::of(a, b), Combine::of(c, d));
  }
  for (; i + kStep <= count; i += kStep) a = Combine::of(a, load(row + i));
  if (i < count) a = Combine::of(a, load_first(row + i, count - i, Combine::kIdentity));
  return Combine::across(a);
}

template <typename Combine, typename T>
HWY_INLINE Vector<T> fold_columns(const T* top, int64_t rows, int64_t row_stride, int64_t lanes) {
  Vector<T> result = splat(Combine::kIdentity);
  for (int64_t row = 0; row < rows; ++row) {
    result = Combine::of(result, load_first(top + row * row_stride, lanes));
  }
  return result;
}

template <typename T, typename Combine>
struct Plain {
  static void each_row(const Tile& tile, int64_t rows, int64_t columns, int64_t, Partials out) {
    for (int64_t row = 0; row < rows; ++row) {
      as<T>(out.value)[row] = fold_row<Combine>(as<T>(tile.data) + row * tile.row_stride, columns);
    }
  }

  static void each_column(const Tile& tile, int64_t rows, int64_t columns, int64_t, Partials out) {
    for_each_vector<T>(columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
      store_first(fold_columns<Combine>(as<T>(tile.data) + i, rows, tile.row_stride, lanes),
                  as<T>(out.value) + i, lanes);
    });
  }

  static void merge(Partials into, Partials later, int64_t count) {
    for_each_vector<T>(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
      store_first(Combine::of(load_first(as<T>(into.value) + i, lanes),
                              load_first(as<T>(later.value) + i, lanes)),
                  as<T>(into.value) + i, lanes);
    });
  }
};

// The first NaN counts as the extreme.
template <typename T, bool IsMax>
struct Position {
  static HWY_INLINE bool beats(T challenger, T holder) {
    return (IsMax ? challenger > holder : challenger < holder) ||
           (std::isnan(challenger) && !std::isnan(holder));
  }

  static void each_row(const Tile& tile, int64_t rows, int64_t columns, int64_t first,
                       Partials out) {
    for (int64_t row = 0; row < rows; ++row) {
      const T* values = as<T>(tile.data) + row * tile.row_stride;
      const T best = fold_row<Extreme<T, IsMax>>(values, columns);
      int64_t position = 0;
      for (; position < columns; position += kLanes<T>) {
        const Vector<T> v = load_first(values + position, std::min(kLanes<T>, columns - position));
        const auto matches = hn::Or(hn::Eq(v, splat(best)), hn::Not(hn::Eq(v, v)));
        if (hn::AllFalse(Tag<T>(), matches)) continue;
        position += hn::FindFirstTrue(Tag<T>(), matches);
        break;
      }
      as<T>(out.value)[row] = best;
      as<int64_t>(out.extra)[row] = first + position;
    }
  }

  static HWY_INLINE void challenge(Partials holders, int64_t i, T value, int64_t position) {
    const bool wins = beats(value, as<T>(holders.value)[i]);
    as<T>(holders.value)[i] = wins ? value : as<T>(holders.value)[i];
    as<int64_t>(holders.extra)[i] = wins ? position : as<int64_t>(holders.extra)[i];
  }

  static void each_column(const Tile& tile, int64_t rows, int64_t columns, int64_t first,
                          Partials out) {
    std::fill_n(as<T>(out.value), columns, Extreme<T, IsMax>::kIdentity);
    std::fill_n(as<int64_t>(out.extra), columns, first);
    for (int64_t row = 0; row < rows; ++row) {
      const T* values = as<T>(tile.data) + row * tile.row_stride;
      for (int64_t i = 0; i < columns; ++i) challenge(out, i, values[i], first + row);
    }
  }

  static void merge(Partials into, Partials later, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      challenge(into, i, as<T>(later.value)[i], as<int64_t>(later.extra)[i]);
    }
  }
};

// The maximum m, and sum(exp(x - m)) - 1. Elements equal to m are counted apart from the rest, so
// that a tiny rest is not lost beside their 1s, and so that an infinite m needs no special case.
// A NaN that the maximum drops still reaches the sum.
template <typename T>
struct ExpSum {
  struct Terms {
    Vector<T> ties;
    Vector<T> rest;

    HWY_INLINE Terms() : ties(splat<T>(0)), rest(splat<T>(0)) {}

    HWY_INLINE void add(Vector<T> x, Vector<T> top) {
      const auto is_top = hn::Eq(x, top);
      ties = hn::IfThenElse(is_top, hn::Add(ties, splat<T>(1)), ties);
      rest = hn::IfThenElse(is_top, rest, hn::Add(rest, exp_of_nonpositive(hn::Sub(x, top))));
    }
  };

  static void each_row(const Tile& tile, int64_t rows, int64_t columns, int64_t, Partials out) {
    // While this row's exponentials are computed from the cache, the next is on its way.
    const int64_t ahead = std::max<int64_t>(columns, 1024);
    for (int64_t row = 0; row < rows; ++row) {
      const T* values = as<T>(tile.data) + row * tile.row_stride;
      const T top = fold_row<QuickMax<T>>(values, columns);
      Terms terms;
      int64_t i = 0;
#pragma GCC unroll 2
      for (; i + kLanes<T> <= columns; i += kLanes<T>) {
        __builtin_prefetch(values + i + ahead);
        terms.add(load(values + i), splat(top));
      }
      // If the filling ties with the top, the result is minus infinity whatever the count.
      if (i < columns) terms.add(load_first(values + i, columns - i, kLowest<T>), splat(top));
      as<T>(out.value)[row] = top;
      as<T>(out.extra)[row] = (Sum<T>::across(terms.ties) - 1) + Sum<T>::across(terms.rest);
    }
  }

  static void each_column(const Tile& tile, int64_t rows, int64_t columns, int64_t, Partials out) {
    for_each_vector<T>(columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
      const T* values = as<T>(tile.data) + i;
      const Vector<T> top = fold_columns<QuickMax<T>>(values, rows, tile.row_stride, lanes);
      Terms terms;
      for (int64_t row = 0; row < rows; ++row) {
        terms.add(load_first(values + row * tile.row_stride, lanes), top);
      }
      store_first(top, as<T>(out.value) + i, lanes);
      store_first(hn::Add(hn::Sub(terms.ties, splat<T>(1)), terms.rest), as<T>(out.extra) + i,
                  lanes);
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

template <typename Loops>
constexpr ReduceLoops kLoops = {&Loops::each_row, &Loops::each_column, &Loops::merge};

template <typename T>
const ReduceLoops* loops_for(Reduction kind) {
  switch (kind) {
    case Reduction::sum:
    case Reduction::mean:
      return &kLoops<Plain<T, Sum<T>>>;
    case Reduction::prod:
      return &kLoops<Plain<T, Product<T>>>;
    case Reduction::max:
      return &kLoops<Plain<T, Extreme<T, true>>>;
    case Reduction::min:
      return &kLoops<Plain<T, Extreme<T, false>>>;
    case Reduction::argmax:
      return &kLoops<Position<T, true>>;
    case Reduction::argmin:
      return &kLoops<Position<T, false>>;
    default:
      return &kLoops<ExpSum<std::conditional_t<std::is_same_v<T, float>, float, double>>>;
  }
}

}  // namespace

const ReduceLoops* find_reduce_loops(Reduction kind, DType compute) {
  if (compute == DType::float32) return loops_for<float>(kind);
  if (compute == DType::float64) return loops_for<double>(kind);
  return compute == DType::int64 ? loops_for<int64_t>(kind) : loops_for<uint64_t>(kind);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_reduce_loops);

ReduceLoops reduce_loops(Reduction kind, DType compute) {
  return *HWY_DYNAMIC_DISPATCH(find_reduce_loops)(kind, compute);
}

}  // namespace upslope::cpu
#endif
