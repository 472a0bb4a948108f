#include "kernels/cpu/reduce/reduce_loops.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/reduce_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/reduce/exp_sum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

template <typename T, typename Combine>
struct Plain {
  // Halved until each lane's chain is 64 long at most, so narrow vectors sum as well as wide ones.
  static T fold_halves(const T* row, int64_t count) {
    if (count <= 256 * kLanes<T>) return fold_row<Combine>(row, count);
    const int64_t half = count / 2;
    return hn::GetLane(
        Combine::of(splat(fold_halves(row, half)), splat(fold_halves(row + half, count - half))));
  }

  static void each_row(const Terms& tile, int64_t rows, int64_t columns, int64_t, Partials out) {
    for (int64_t row = 0; row < rows; ++row) {
      as<T>(out.value)[row] = fold_halves(as<T>(tile.data) + row * tile.row_stride, columns);
    }
  }

  static void each_column(const Terms& tile, int64_t rows, int64_t columns, int64_t, Partials out) {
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

template <typename T>
struct SumOfProducts : Plain<T, Sum<T>> {
  static HWY_INLINE Vector<T> add(Vector<T> sum, const T* a, const T* b, int64_t lanes) {
    return hn::MulAdd(load_first(a, lanes), load_first(b, lanes), sum);
  }

  static T dot(const T* a, const T* b, int64_t count) {
    constexpr int64_t kStep = kLanes<T>;
    if (count > 256 * kStep) {
      const int64_t half = count / 2;
      return dot(a, b, half) + dot(a + half, b + half, count - half);
    }
    Vector<T> sums[4] = {splat<T>(0), splat<T>(0), splat<T>(0), splat<T>(0)};
    int64_t i = 0;
    for (; i + 4 * kStep <= count; i += 4 * kStep) {
      UPSLOPE_UNROLL for (int j = 0; j < 4; ++j) {
        sums[j] = add(sums[j], a + i + j * kStep, b + i + j * kStep, kStep);
      }
    }
    Vector<T> sum = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
    for (; i < count; i += kStep) sum = add(sum, a + i, b + i, std::min(kStep, count - i));
    return Sum<T>::across(sum);
  }

  static void each_row(const Terms& tile, int64_t rows, int64_t columns, int64_t, Partials out) {
    for (int64_t row = 0; row < rows; ++row) {
      as<T>(out.value)[row] = dot(as<T>(tile.data) + row * tile.row_stride,
                                  as<T>(tile.factor.data) + row * tile.factor.row_stride, columns);
    }
  }

  static void each_column(const Terms& tile, int64_t rows, int64_t columns, int64_t, Partials out) {
    for_each_vector<T>(columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
      Vector<T> sum = splat<T>(0);
      for (int64_t row = 0; row < rows; ++row) {
        sum = add(sum, as<T>(tile.data) + row * tile.row_stride + i,
                  as<T>(tile.factor.data) + row * tile.factor.row_stride + i, lanes);
      }
      store_first(sum, as<T>(out.value) + i, lanes);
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

  static void each_row(const Terms& tile, int64_t rows, int64_t columns, int64_t first,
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

  // A tile has few enough rows for T to count them.
  static void each_column(const Terms& tile, int64_t rows, int64_t columns, int64_t first,
                          Partials out) {
    for_each_vector<T>(columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
      const T* values = as<T>(tile.data) + i;
      const Vector<T> best = fold_columns<Extreme<T, IsMax>>(values, rows, tile.row_stride, lanes);
      Vector<T> found = splat<T>(0);
      for (int64_t row = rows - 1; row >= 0; --row) {
        const Vector<T> v = load_first(values + row * tile.row_stride, lanes);
        found = hn::IfThenElse(hn::Or(hn::Eq(v, best), hn::Not(hn::Eq(v, v))),
                               splat(static_cast<T>(row)), found);
      }
      store_first(best, as<T>(out.value) + i, lanes);
      T positions[kLanes<T>];
      store<T>(found, positions);
      for (int64_t lane = 0; lane < lanes; ++lane) {
        as<int64_t>(out.extra)[i + lane] = first + static_cast<int32_t>(positions[lane]);
      }
    });
  }

  static void merge(Partials into, Partials later, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      challenge(into, i, as<T>(later.value)[i], as<int64_t>(later.extra)[i]);
    }
  }
};

template <typename Loops>
constexpr ReduceLoops kLoops = {&Loops::each_row, &Loops::each_column, &Loops::merge};

template <typename T>
const ReduceLoops* extreme_loops(Reduction kind) {
  return kind == Reduction::max ? &kLoops<Plain<T, Extreme<T, true>>>
                                : &kLoops<Plain<T, Extreme<T, false>>>;
}

template <typename T>
const ReduceLoops* loops_for(Reduction kind) {
  switch (kind) {
    case Reduction::sum:
    case Reduction::mean:
      return &kLoops<Plain<T, Sum<T>>>;
    case Reduction::prod:
      return &kLoops<Plain<T, Product<T>>>;
    case Reduction::max:
    case Reduction::min:
      return extreme_loops<T>(kind);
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
  if (compute == DType::uint8) return extreme_loops<uint8_t>(kind);
  if (compute == DType::int8) return extreme_loops<int8_t>(kind);
  if (compute == DType::int16) return extreme_loops<int16_t>(kind);
  if (compute == DType::int32) return extreme_loops<int32_t>(kind);
  if (compute == DType::float32) return loops_for<float>(kind);
  if (compute == DType::float64) return loops_for<double>(kind);
  return compute == DType::int64 ? loops_for<int64_t>(kind) : loops_for<uint64_t>(kind);
}

const ReduceLoops* find_sum_of_products_loops(DType compute) {
  return compute == DType::float32 ? &kLoops<SumOfProducts<float>> : &kLoops<SumOfProducts<double>>;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_reduce_loops);
HWY_EXPORT(find_sum_of_products_loops);

ReduceLoops reduce_loops(Reduction kind, DType compute) {
  return *HWY_DYNAMIC_DISPATCH(find_reduce_loops)(kind, compute);
}

ReduceLoops sum_of_products_loops(DType compute) {
  return *HWY_DYNAMIC_DISPATCH(find_sum_of_products_loops)(compute);
}

}  // namespace upslope::cpu
#endif
