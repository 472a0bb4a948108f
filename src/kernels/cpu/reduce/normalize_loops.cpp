#include "kernels/cpu/reduce/normalize_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/normalize_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/reduce/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

// Each function copies its tile, so that no store can change it.
template <typename T, NormLayout Layout, bool IsBackward>
struct Norm {
  using V = Vector<T>;
  static constexpr bool kByColumns = Layout == NormLayout::channel_columns;
  static constexpr bool kIsWeighted = Layout == NormLayout::weighted_rows;

  struct Sums {
    V plain;
    V products;

    HWY_INLINE Sums() : plain(splat<T>(0)), products(splat<T>(0)) {}

    HWY_INLINE void add(const NormTile<T>& tile, int64_t row, int64_t i, int64_t lanes, V centre) {
      V gap = hn::Sub(load_first(tile.x + row * tile.x_stride + i, lanes), centre);
      if (lanes < kLanes<T>) gap = hn::IfThenElseZero(hn::FirstN(Tag<T>(), lanes), gap);
      const V term = IsBackward ? weighted_gradient(tile, row, i, lanes) : gap;
      plain = hn::Add(plain, term);
      products = hn::MulAdd(term, gap, products);
    }
  };

  static HWY_INLINE V weighted_gradient(const NormTile<T>& tile, int64_t row, int64_t i,
                                        int64_t lanes) {
    const V g = load_first(tile.g + row * tile.g_stride + i, lanes);
    return kIsWeighted ? hn::Mul(g, load_first(tile.weight + i, lanes)) : g;
  }

  static void add_up_rows(const NormTile<T>& given, double* sums, double* products) {
    constexpr int64_t kStep = kLanes<T>;
    const NormTile<T> tile = given;
    for (int64_t row = 0; row < tile.rows; ++row) {
      const V centre = splat(tile.centre[row]);
      Sums even;  // two chains hide the addition's latency
      Sums odd;
      int64_t i = 0;
      for (; i + 2 * kStep <= tile.columns; i += 2 * kStep) {
        even.add(tile, row, i, kStep, centre);
        odd.add(tile, row, i + kStep, kStep, centre);
      }
      for (; i < tile.columns; i += kStep) {
        even.add(tile, row, i, std::min(kStep, tile.columns - i), centre);
      }
      sums[row] += Sum<T>::across(hn::Add(even.plain, odd.plain));
      products[row] += Sum<T>::across(hn::Add(even.products, odd.products));
    }
  }

  static void add_up_columns(const NormTile<T>& given, double* sums, double* products) {
    const NormTile<T> tile = given;
    for_each_vector<T>(tile.columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
      const V centre = load_first(tile.centre + i, lanes);
      Sums column;
      for (int64_t row = 0; row < tile.rows; ++row) {
        column.add(tile, row, i, lanes, centre);
        // The CPU's prefetcher does not follow a dense tile's columns, so fetch the tile below.
        if (tile.x_stride != tile.columns) continue;
        __builtin_prefetch(tile.x + (row + tile.rows) * tile.x_stride + i, 0, 2);
        if (IsBackward) __builtin_prefetch(tile.g + (row + tile.rows) * tile.g_stride + i, 0, 2);
      }
      T totals[2][kLanes<T>];
      store<T>(column.plain, totals[0]);
      store<T>(column.products, totals[1]);
      for (int64_t lane = 0; lane < lanes; ++lane) sums[i + lane] += totals[0][lane];
      for (int64_t lane = 0; lane < lanes; ++lane) products[i + lane] += totals[1][lane];
    });
  }

  static void apply(const NormTile<T>& given, T* out, int64_t out_stride) {
    const NormTile<T> tile = given;
    for (int64_t row = 0; row < tile.rows; ++row) {
      const int64_t channel = kByColumns ? 0 : row;
      const T centre = tile.centre[channel];
      const T slope = tile.slope[channel];
      const T shift = tile.shift[channel];
      const T gain = IsBackward ? tile.gain[channel] : 0;
      for_each_vector<T>(tile.columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
        const auto either = [&](const T* of_columns, T of_row) HWY_ATTR {
          return kByColumns ? load_first(of_columns + i, lanes) : splat(of_row);
        };
        const V x = load_first(tile.x + row * tile.x_stride + i, lanes);
        V y = hn::MulAdd(hn::Sub(x, either(tile.centre, centre)), either(tile.slope, slope),
                         either(tile.shift, shift));
        if constexpr (IsBackward) {
          y = hn::MulAdd(weighted_gradient(tile, row, i, lanes), either(tile.gain, gain), y);
        } else if constexpr (kIsWeighted) {
          y = hn::MulAdd(y, load_first(tile.weight + i, lanes), load_first(tile.bias + i, lanes));
        }
        store_first(y, out + row * out_stride + i, lanes);
      });
    }
  }

  static constexpr NormLoops<T> loops() {
    if constexpr (kByColumns) return {&add_up_columns, &apply, nullptr};
    if constexpr (kIsWeighted && IsBackward) return {&add_up_rows, &apply, &add_up_parameters};
    return {&add_up_rows, &apply, nullptr};
  }

  static void add_up_parameters(const NormTile<T>& given, T* of_weight, T* of_bias) {
    const NormTile<T> tile = given;
    for_each_vector<T>(tile.columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
      Sums column;
      for (int64_t row = 0; row < tile.rows; ++row) {
        const V x = load_first(tile.x + row * tile.x_stride + i, lanes);
        const V g = load_first(tile.g + row * tile.g_stride + i, lanes);
        const V unit = hn::Mul(hn::Sub(x, splat(tile.centre[row])), splat(tile.gain[row]));
        column.plain = hn::Add(column.plain, g);
        column.products = hn::MulAdd(g, unit, column.products);
      }
      store_first(hn::Add(load_first(of_weight + i, lanes), column.products), of_weight + i, lanes);
      store_first(hn::Add(load_first(of_bias + i, lanes), column.plain), of_bias + i, lanes);
    });
  }
};

template <typename T, bool IsBackward>
NormLoops<T> loops_for(NormLayout layout) {
  using enum NormLayout;
  if (layout == channel_rows) return Norm<T, channel_rows, IsBackward>::loops();
  if (layout == channel_columns) return Norm<T, channel_columns, IsBackward>::loops();
  return Norm<T, weighted_rows, IsBackward>::loops();
}

}  // namespace

NormLoops<float> float_norm_loops(NormLayout layout, bool is_backward) {
  return is_backward ? loops_for<float, true>(layout) : loops_for<float, false>(layout);
}

NormLoops<double> double_norm_loops(NormLayout layout, bool is_backward) {
  return is_backward ? loops_for<double, true>(layout) : loops_for<double, false>(layout);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(float_norm_loops);
HWY_EXPORT(double_norm_loops);

template <>
NormLoops<float> norm_loops(NormLayout layout, bool is_backward) {
  return HWY_DYNAMIC_DISPATCH(float_norm_loops)(layout, is_backward);
}

template <>
NormLoops<double> norm_loops(NormLayout layout, bool is_backward) {
  return HWY_DYNAMIC_DISPATCH(double_norm_loops)(layout, is_backward);
}

}  // namespace upslope::cpu
#endif
