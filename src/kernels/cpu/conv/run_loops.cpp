#include "kernels/cpu/conv/run_loops.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/run_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

// Calls visit(tag) with the widest vectors that `length` elements fill. The last vector of a row
// can then overlap the one before it, and needs no mask.
template <typename T, typename Visit>
HWY_INLINE void with_fitting_vectors(int64_t length, const Visit& visit) {
  if (length >= kLanes<T>) return visit(Tag<T>());
  if constexpr (kLanes<T> > 8) {
    if (length >= 8) return visit(hn::CappedTag<T, 8>());
  }
  if constexpr (kLanes<T> > 4) {
    if (length >= 4) return visit(hn::CappedTag<T, 4>());
  }
  visit(hn::CappedTag<T, 1>());
}

// Folds the taps of one run, for the vectors that start at `starts`.
template <bool IsMax, typename D, size_t Vectors, typename T = hn::TFromD<D>>
HWY_INLINE void fold_taps(D d, const T* from, int64_t count, int64_t step, const T* weights,
                          int64_t weight_step, const int64_t (&starts)[Vectors], T* to) {
  hn::Vec<D> totals[Vectors];
  UPSLOPE_UNROLL for (size_t i = 0; i < Vectors; ++i) {
    totals[i] = hn::LoadU(d, from + starts[i]);
    if (!IsMax) totals[i] = hn::Mul(totals[i], hn::Set(d, *weights));
  }
  for (int64_t tap = 1; tap < count; ++tap) {
    from += step;
    weights += weight_step;
    UPSLOPE_UNROLL for (size_t i = 0; i < Vectors; ++i) {
      const auto x = hn::LoadU(d, from + starts[i]);
      totals[i] = IsMax ? maximum(totals[i], x) : hn::MulAdd(x, hn::Set(d, *weights), totals[i]);
    }
  }
  UPSLOPE_UNROLL for (size_t i = 0; i < Vectors; ++i) hn::StoreU(totals[i], d, to + starts[i]);
}

// Rows of one or two vectors get loops of their own, since their runs are short work. `Vectors` is
// 4 for any longer row.
template <bool IsMax, int Vectors, typename D>
HWY_NOINLINE void fold_runs(D d, const RunPass& given) {
  using T = hn::TFromD<D>;
  constexpr int64_t kWidth = hn::MaxLanes(D());
  static constexpr T kOne = 1;
  const RunPass pass = given;  // a copy, so that the compiler knows that no store changes it
  const int64_t last = pass.length - kWidth;
  const int64_t step = pass.step * pass.inner;
  const int64_t weight_step = pass.weights != nullptr ? 1 : 0;
  for (int64_t outer = 0; outer < pass.outer; ++outer) {
    const T* const input = reinterpret_cast<const T*>(pass.input) + outer * pass.input_stride;
    T* to = reinterpret_cast<T*>(pass.output) + outer * pass.output_stride;
    const T* weights = pass.weights != nullptr ? reinterpret_cast<const T*>(pass.weights) : &kOne;
    for (const auto [start, count] : pass.runs) {
      const auto fold = [&]<size_t N>(const int64_t (&starts)[N]) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        fold_taps<IsMax>(d, input + (start - pass.origin) * pass.inner, count, step, weights,
                         weight_step, starts, to);
      };
      if (count == 0) {
        std::fill_n(to, pass.length, static_cast<T>(pass.empty));
      } else if constexpr (Vectors == 1) {
        fold({0});
      } else if constexpr (Vectors == 2) {
        fold({0, last});
      } else {
        int64_t x = 0;
        for (; x + 3 * kWidth <= last; x += 4 * kWidth) {
          fold({x, x + kWidth, x + 2 * kWidth, x + 3 * kWidth});
        }
        if (x + kWidth < last) {
          fold({x, x + kWidth, std::min(x + 2 * kWidth, last), last});
        } else if (x < pass.length) {
          fold({std::min(x, last), last});
        }
      }
      to += pass.length;
      weights += weight_step * pass.weight_stride;
    }
  }
}

template <bool IsMax, typename T>
void filter(const RunPass& pass) {
  with_fitting_vectors<T>(pass.length, [&]<typename D>(D d) HWY_ATTR {
    constexpr int64_t kWidth = hn::MaxLanes(D());
    if (pass.length == kWidth) return fold_runs<IsMax, 1>(d, pass);
    // NOLINTNEXTLINE(misc-redundant-expression): the two are one test only on the scalar target
    if constexpr (kWidth == 1 || kWidth == kLanes<T>) {
      if (pass.length > 2 * kWidth) return fold_runs<IsMax, 4>(d, pass);
    }
    fold_runs<IsMax, 2>(d, pass);
  });
}

// For one channel. A new maximum is rare enough that a branch beats a chain of selections.
template <typename T>
HWY_INLINE int64_t find_maximum(const WindowLine& line, const T* image, int64_t corner,
                                int64_t taps) {
  if (line.depth.count == 0 || line.height.count == 0 || taps == 0) return -1;
  int64_t place = corner;
  T largest = kLowest<T>;
  for (int64_t z = 0; z < line.depth.count; ++z) {
    for (int64_t y = 0; y < line.height.count; ++y) {
      int64_t pixel = corner + z * line.steps[0] + y * line.steps[1];
      for (int64_t left = taps; left > 0; --left, pixel += line.steps[2]) {
        const T x = image[pixel * line.inner];
        if (x <= largest) continue;
        if (std::isnan(x)) return pixel;
        largest = x;
        place = pixel;
      }
    }
  }
  return place;
}

// The taps are taken from the last to the first, so that the first of a tie wins.
template <typename T>
void find_maxima(const WindowLine& given, std::byte* pixels) {
  with_fitting_vectors<T>(given.inner, [&]<typename D>(D d) HWY_ATTR {
    constexpr int64_t kWidth = hn::MaxLanes(D());
    const hn::RebindToSigned<D> integers;
    using Index = hwy::MakeSigned<T>;
    const WindowLine line = given;
    const int64_t corner = line.depth.start * line.strides[0] + line.height.start * line.strides[1];
    auto* found = reinterpret_cast<Index*>(pixels);
    for (const Run width : line.widths) {
      for (int64_t next = 0; next < line.inner; next += kWidth) {
        const int64_t lane = std::min(next, line.inner - kWidth);
        const T* const image = reinterpret_cast<const T*>(line.image) + lane;
        if constexpr (kWidth == 1) {
          found[lane] =
              static_cast<Index>(find_maximum(line, image, corner + width.start, width.count));
          continue;
        }
        auto largest = hn::Set(d, kLowest<T>);
        auto place = hn::BitCast(d, hn::Set(integers, -1));
        for (int64_t z = line.depth.count; z-- > 0;) {
          for (int64_t y = line.height.count; y-- > 0;) {
            const int64_t first = corner + z * line.steps[0] + y * line.steps[1] + width.start;
            for (int64_t tap = width.count; tap-- > 0;) {
              const int64_t pixel = first + tap * line.steps[2];
              const auto x = hn::LoadU(d, image + pixel * line.inner);
              const auto here = hn::BitCast(d, hn::Set(integers, static_cast<Index>(pixel)));
              place = hn::IfThenElse(hn::Or(hn::Ge(x, largest), hn::IsNaN(x)), here, place);
              largest = maximum(largest, x);
            }
          }
        }
        hn::StoreU(hn::BitCast(integers, place), integers, found + lane);
      }
      found += line.inner;
    }
  });
}

template <typename T>
constexpr RunLoops kLoops{&filter<false, T>, &filter<true, T>, &find_maxima<T>};

}  // namespace

const RunLoops* find_run_loops(DType dtype) {
  return dtype == DType::float32 ? &kLoops<float> : &kLoops<double>;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_run_loops);

const RunLoops& run_loops(DType dtype) { return *HWY_DYNAMIC_DISPATCH(find_run_loops)(dtype); }

}  // namespace upslope::cpu
#endif
