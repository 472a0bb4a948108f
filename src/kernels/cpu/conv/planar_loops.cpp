#include "kernels/cpu/conv/planar_loops.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/planar_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

// In a long row, the last vector overlaps the one before it.
template <typename T>
HWY_INLINE void copy_row(const T* from, int64_t stride, T* to, int64_t count) {
  const int64_t last = count - kLanes<T>;
  if (stride == 1) {
    if (last < 0) return store_first(load_first(from, count), to, count);
    for (int64_t x = 0; x < last; x += kLanes<T>) store(load(from + x), to + x);
    return store(load(from + last), to + last);
  }
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kLanes<T> > 1) {
    if (stride == 2 && last <= 0) {
      const int64_t span = 2 * count - 1;
      const Vector<T> high = load_first(from + kLanes<T>, std::max<int64_t>(span - kLanes<T>, 0));
      return store_first(hn::ConcatEven(Tag<T>(), high, load_first(from, span)), to, count);
    }
    if (stride == 2) {
      for (int64_t x = 0; x < last; x += kLanes<T>) {
        store(hn::ConcatEven(Tag<T>(), load(from + 2 * x + kLanes<T>), load(from + 2 * x)), to + x);
      }
      from += 2 * last - 1;  // the element after the last may not exist
      return store(hn::ConcatOdd(Tag<T>(), load(from + kLanes<T>), load(from)), to + last);
    }
  }
#endif
  for (int64_t x = 0; x < count; ++x) to[x] = from[x * stride];
}

template <typename T>
void copy(const Tile& source, const Tile& target, int64_t rows, int64_t columns) {
  const Tile from = source;
  const Tile to = target;
  for (int64_t row = 0; row < rows; ++row) {
    copy_row(reinterpret_cast<const T*>(from.data) + row * from.row_stride, from.column_stride,
             reinterpret_cast<T*>(to.data) + row * to.row_stride, columns);
  }
}

template <typename T>
void interleave(const std::byte* source, int64_t phase_stride, int64_t phases, std::byte* target,
                int64_t count) {
  const T* const from = at<T>(source, 0);
  T* const to = reinterpret_cast<T*>(target);
  const int64_t last = count / 2 - kLanes<T>;
  if (phases == 2 && last >= 0) {
    for (int64_t next = 0; next < count / 2; next += kLanes<T>) {
      const int64_t x = std::min(next, last);
      hn::StoreInterleaved2(load(from + x), load(from + phase_stride + x), Tag<T>(), to + 2 * x);
    }
    if (count % 2 != 0) to[count - 1] = from[count / 2];
    return;
  }
  for (int64_t phase = 0; phase < phases; ++phase) {
    const T* row = from + phase * phase_stride;
    for (int64_t x = phase; x < count; x += phases) to[x] = *row++;
  }
}

// Computes a few output channels, which share each load, for a few vectors of pixels at a time.
// Those follow the tile's rows, so a narrow tile fills the registers as well as a wide one.
template <typename T, int Channels>
HWY_NOINLINE void convolve_channels(const PlanarTile& given, const T* weights, const T* bias,
                                    T* out) {
  constexpr int kVectors = Channels <= 2 ? 6 : 3;
  const PlanarTile tile = given;  // a copy, so that the compiler knows that no store changes it
  const int64_t inputs = std::ssize(tile.offsets) / tile.taps;
  const int64_t last = std::max<int64_t>(tile.columns - kLanes<T>, 0);
  for (int64_t y = 0, x = 0; y < tile.rows;) {
    const T* from[kVectors];
    T* to[kVectors];
    UPSLOPE_UNROLL for (int i = 0; i < kVectors; ++i) {
      const int64_t row = std::min(y, tile.rows - 1);
      from[i] = at<T>(tile.patch, 0) + row * tile.patch_row_stride + x;
      to[i] = out + row * tile.row_stride + x;
      y += x == last ? 1 : 0;
      x = x == last ? 0 : std::min(x + kLanes<T>, last);
    }
    Accumulators<T, Channels, kVectors> sums(0);
    const int64_t* offset = tile.offsets.data();
    for (int64_t input = 0; input < inputs; ++input) {
      const T* weight = weights + input * kPanelWidth;
      for (int64_t left = tile.taps; left > 0; --left, ++offset, weight += inputs * kPanelWidth) {
        UPSLOPE_UNROLL for (int i = 0; i < kVectors; ++i) {
          const Vector<T> pixels = load(from[i] + *offset);
          UPSLOPE_UNROLL for (int c = 0; c < Channels; ++c) {
            sums.values[c][i] = hn::MulAdd(pixels, splat(weight[c]), sums.values[c][i]);
          }
        }
      }
    }
    if (bias != nullptr) {
      sums.for_each([&](Vector<T>& sum, int c, int64_t)
                        HWY_ATTR { sum = hn::Add(sum, splat(bias[c])); });
    }
    const int64_t lanes = std::min(tile.columns, kLanes<T>);
    sums.for_each([&](Vector<T>& sum, int c, int64_t column) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      T* const target = to[column / kLanes<T>] + c * tile.channel_stride;
      lanes == kLanes<T> ? store(sum, target) : store_first(sum, target, lanes);
    });
  }
}

// Adds Taps taps that lie one below another to the sums of rows that do.
template <int Taps, typename T>
HWY_INLINE void add_column(const T* from, int64_t row_stride, const T* weights,
                           int64_t weight_stride, Vector<T> (&sums)[kSharedRows]) {
  Vector<T> factors[Taps];
  UPSLOPE_UNROLL for (int tap = 0; tap < Taps; ++tap) factors[tap] =
      splat(weights[tap * weight_stride]);
  UPSLOPE_UNROLL for (int y = 0; y < kSharedRows + Taps - 1; ++y, from += row_stride) {
    const Vector<T> pixels = load(from);
    UPSLOPE_UNROLL for (int row = 0; row < kSharedRows; ++row) {
      if (y >= row && y - row < Taps) sums[row] = hn::MulAdd(pixels, factors[y - row], sums[row]);
    }
  }
}

// For one output channel, where an unaligned load for each multiply-add would set the pace.
template <typename T>
HWY_NOINLINE void convolve_by_columns(const PlanarTile& given, const T* weights, const T* bias) {
  const PlanarTile tile = given;
  const int64_t inputs = std::ssize(tile.offsets) / tile.taps;
  const int64_t window = tile.taps_down * tile.taps_across;
  const int64_t step = tile.patch_row_stride;
  const int64_t weight_step = tile.taps_across * inputs * kPanelWidth;
  const int64_t lanes = std::min(tile.columns, kLanes<T>);
  const auto convolve_block = [&](int64_t y, int64_t x) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    Vector<T> sums[kSharedRows];
    UPSLOPE_UNROLL for (Vector<T>& sum : sums) sum = splat(bias != nullptr ? *bias : 0);
    for (int64_t input = 0; input < inputs; ++input) {
      for (int64_t layer = 0; layer < tile.taps; layer += window) {
        for (int64_t tap = layer; tap < layer + tile.taps_across; ++tap) {
          const T* from =
              at<T>(tile.patch, 0) + y * step + x + tile.offsets[input * tile.taps + tap];
          const T* weight = weights + (tap * inputs + input) * kPanelWidth;
          int64_t left = tile.taps_down;
          const auto add = [&]<int Taps>() HWY_ATTR UPSLOPE_ALWAYS_INLINE {
            for (; left >= Taps; left -= Taps, from += Taps * step, weight += Taps * weight_step) {
              add_column<Taps>(from, step, weight, weight_step, sums);
            }
          };
          add.template operator()<7>();
          add.template operator()<5>();
          add.template operator()<3>();
          add.template operator()<1>();
        }
      }
    }
    T* to = reinterpret_cast<T*>(tile.pixels) + y * tile.row_stride + x;
    UPSLOPE_UNROLL for (int row = 0; row < kSharedRows; ++row, to += tile.row_stride) {
      prefetch_to_write(reinterpret_cast<std::byte*>(to + kSharedRows * tile.row_stride));
      lanes == kLanes<T> ? store(sums[row], to) : store_first(sums[row], to, lanes);
    }
  };
  for (int64_t y = 0; y < tile.rows; y += kSharedRows) {
    for (int64_t x = 0; x < tile.columns; x += kLanes<T>) {
      convolve_block(std::min(y, tile.rows - kSharedRows), std::min(x, tile.columns - lanes));
    }
  }
}

template <typename T>
void convolve(const PlanarTile& tile, const std::byte* weights, const std::byte* bias) {
  if (tile.channels == 1 && tile.taps_down > 2 && tile.rows >= kSharedRows)
    return convolve_by_columns(tile, at<T>(weights, 0), at<T>(bias, 0));
  static constexpr std::array kVariants{&convolve_channels<T, 1>, &convolve_channels<T, 2>,
                                        &convolve_channels<T, 3>, &convolve_channels<T, 4>};
  for (int64_t done = 0, left = (tile.channels + 3) / 4; left > 0; --left) {
    const int64_t count = (tile.channels - done) / left;
    kVariants[count - 1](tile, at<T>(weights, 0) + done, bias ? at<T>(bias, 0) + done : nullptr,
                         reinterpret_cast<T*>(tile.pixels) + done * tile.channel_stride);
    done += count;
  }
}

// For up to Taps of the offsets and up to Channels of the output channels, from those given on.
template <typename T, int Taps, int Channels>
HWY_NOINLINE void add_gradient_block(const PlanarTile& tile, int64_t offset, int64_t channel,
                                     T* totals) {
  const int64_t count = std::ssize(tile.offsets);
  const T* from[Taps];
  const T* gradients[Channels];
  UPSLOPE_UNROLL for (int i = 0; i < Taps; ++i) {
    from[i] = at<T>(tile.patch, 0) + tile.offsets[std::min(offset + i, count - 1)];
  }
  UPSLOPE_UNROLL for (int c = 0; c < Channels; ++c) {
    gradients[c] =
        at<T>(tile.pixels, 0) + std::min(channel + c, tile.channels - 1) * tile.channel_stride;
  }
  Accumulators<T, Channels, Taps> sums(0);
  for (int64_t y = 0; y < tile.rows; ++y) {
    for_each_vector<T>(tile.columns, [&](int64_t x, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      Vector<T> factors[Channels];
      UPSLOPE_UNROLL for (int c = 0; c < Channels; ++c) {
        factors[c] = load_first(gradients[c] + y * tile.row_stride + x, lanes);
      }
      UPSLOPE_UNROLL for (int i = 0; i < Taps; ++i) {
        Vector<T> pixels = load(from[i] + y * tile.patch_row_stride + x);
        // An infinity past the row's end would give NaN.
        if (lanes < kLanes<T>) pixels = hn::IfThenElseZero(hn::FirstN(Tag<T>(), lanes), pixels);
        UPSLOPE_UNROLL for (int c = 0; c < Channels; ++c) {
          sums.values[c][i] = hn::MulAdd(pixels, factors[c], sums.values[c][i]);
        }
      }
    });
  }
  sums.for_each([&](Vector<T>& sum, int c, int64_t column) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    const int64_t i = offset + column / kLanes<T>;
    if (i < count && channel + c < tile.channels)
      totals[(channel + c) * count + i] += hn::GetLane(hn::SumOfLanes(Tag<T>(), sum));
  });
}

template <typename T>
void add_gradient(const PlanarTile& tile, std::byte* sums) {
  auto* const totals = reinterpret_cast<T*>(sums);
  const int64_t count = std::ssize(tile.offsets);
  for (int64_t channel = 0; channel < tile.channels;) {
    const bool is_wide = tile.channels - channel > 2;
    for (int64_t offset = 0; offset < count; offset += is_wide ? 3 : 9) {
      const auto add = is_wide              ? &add_gradient_block<T, 3, 4>
                       : count - offset > 4 ? &add_gradient_block<T, 9, 1>
                                            : &add_gradient_block<T, 4, 1>;
      add(tile, offset, channel, totals);
    }
    channel += is_wide ? 4 : 1;
  }
}

template <typename T>
constexpr PlanarLoops kLoops{&copy<T>, &interleave<T>, &convolve<T>, &add_gradient<T>};

}  // namespace

const PlanarLoops* find_planar_loops(DType dtype) {
  return dtype == DType::float32 ? &kLoops<float> : &kLoops<double>;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_planar_loops);

const PlanarLoops& planar_loops(DType dtype) {
  return *HWY_DYNAMIC_DISPATCH(find_planar_loops)(dtype);
}

}  // namespace upslope::cpu
#endif
