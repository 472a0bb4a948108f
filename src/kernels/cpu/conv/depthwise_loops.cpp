#include "kernels/cpu/conv/depthwise_loops.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/depthwise_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

// Each lane computes an output channel. Given a vector of them, `for_each_input` calls
// visit(k, load) for each input k of a group; load(pixel) gives each lane that input of its own
// group.
class OwnChannel {
 public:
  HWY_INLINE OwnChannel(GroupSize, int64_t) {}

  template <typename Visit>
  HWY_INLINE void for_each_input(int64_t column, int64_t lanes, const Visit& visit) const {
    visit(0, [&](const std::byte* pixel) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      return load_first(at<float>(pixel, 0) + column, lanes);
    });
  }
  static constexpr int64_t inputs() { return 1; }
  static constexpr int64_t first_input(int64_t column) { return column; }
};

// The inputs of a vector's groups fit in one vector, which is shuffled.
class ShuffledChannels {
 public:
  HWY_INLINE ShuffledChannels(GroupSize group, int64_t channels)
      : inputs_(group.inputs),
        shift_(std::countr_zero(static_cast<uint64_t>(group.outputs))),
        channels_(channels),
        firsts_(hn::Mul(hn::ShiftRightSame(hn::Iota(Tag<int32_t>(), 0), shift_),
                        splat(static_cast<int32_t>(inputs_)))) {}

  template <typename Visit>
  HWY_INLINE void for_each_input(int64_t column, int64_t, const Visit& visit) const {
    const int64_t first = first_input(column);
    const int64_t lanes = std::min(first_input(channels_) - first, kLanes<float>);
    for (int32_t k = 0; k < inputs_; ++k) {
      const auto indices = hn::IndicesFromVec(Tag<float>(), hn::Add(firsts_, splat(k)));
      visit(k, [&](const std::byte* pixel) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        return hn::TableLookupLanes(load_first(at<float>(pixel, 0) + first, lanes), indices);
      });
    }
  }
  HWY_INLINE int64_t inputs() const { return inputs_; }
  HWY_INLINE int64_t first_input(int64_t column) const { return (column >> shift_) * inputs_; }

 private:
  int64_t inputs_;
  int shift_;
  int64_t channels_;
  Vector<int32_t> firsts_;
};

// A vector is one group, so its lanes all take the same input.
class SharedChannel {
 public:
  HWY_INLINE SharedChannel(GroupSize group, int64_t) : inputs_(group.inputs) {}

  template <typename Visit>
  HWY_INLINE void for_each_input(int64_t column, int64_t, const Visit& visit) const {
    const int64_t first = first_input(column);
    for (int64_t k = 0; k < inputs_; ++k) {
      visit(k, [&](const std::byte* pixel) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        return splat(at<float>(pixel, 0)[first + k]);
      });
    }
  }
  HWY_INLINE int64_t inputs() const { return inputs_; }
  HWY_INLINE int64_t first_input(int64_t column) const { return column / kLanes<float> * inputs_; }

 private:
  int64_t inputs_;
};

// Width and Stride are the window's, along its last axis.
template <typename Channels, int Width, int Stride>
void filter_run(const DepthwiseRun& given, const TileOutput& output) {
  constexpr int kSpan = (kRunLength - 1) * Stride + Width;
  const RowWriter writer(output);
  const DepthwiseRun run = given;  // a copy, so that the compiler knows that no store changes it
  const Channels channels(run.group, output.columns);
  const int64_t tap_stride = channels.inputs() * kPanelWidth;
  for_each_vector<float>(output.columns, [&](int64_t column,
                                             int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    Vector<float> sums[kRunLength];
    UPSLOPE_UNROLL for (Vector<float>& sum : sums) sum = writer.bias(column, lanes);
    const auto channel = static_cast<uint64_t>(column);
    const float* const filters =
        at<float>(run.weights, channel / kPanelWidth * run.panel_stride) + channel % kPanelWidth;
    const int64_t ahead =
        channels.first_input(column) * int64_t{sizeof(float)} + run.next_run_bytes;
    for (int64_t line = 0; line < run.lines; ++line) {
      channels.for_each_input(
          column, lanes, [&](int64_t k, const auto& load_pixel) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
            const float* const filter = filters + line * Width * tap_stride + k * kPanelWidth;
            Vector<float> weights[Width];
            UPSLOPE_UNROLL for (int tap = 0; tap < Width; ++tap) weights[tap] =
                load(filter + tap * tap_stride);
            UPSLOPE_UNROLL for (int x = 0; x < kSpan; ++x) {
              const std::byte* from = run.pixels[line * kSpan + x];
              // With a stride, most pixels miss the cache, and the CPU's prefetcher misses them
              // too.
              if (Stride > 1 && x >= Width - Stride && std::is_same_v<Channels, OwnChannel>)
                __builtin_prefetch(from + ahead);
              const Vector<float> pixel = load_pixel(from);
              UPSLOPE_UNROLL for (int i = 0; i < kRunLength; ++i) {
                const int tap = x - i * Stride;
                if (tap >= 0 && tap < Width) sums[i] = hn::MulAdd(pixel, weights[tap], sums[i]);
              }
            }
          });
    }
    UPSLOPE_UNROLL for (int i = 0; i < kRunLength; ++i) {
      if (i < run.length) writer.write(sums[i], i, column, lanes);
    }
  });
}

// The same for a square window with a stride of 1, on a run and the one below it. They share loads,
// and have enough sums between them to hide the multiply-add's latency.
template <int Width>
void filter_pair(const DepthwiseRun& given, const TileOutput& output) {
  constexpr int kSpan = kRunLength - 1 + Width;
  const RowWriter writer(output);
  const std::byte* const* const pixels = given.pixels;
  const int64_t length = given.length;
  const int64_t line_pixels = given.line_pixels;
  const int64_t panel_stride = given.panel_stride;
  const std::byte* const weights = given.weights;
  for (int64_t column = 0; column < output.columns; column += kLanes<float>) {
    Vector<float> sums[2][kRunLength];
    UPSLOPE_UNROLL for (int i = 0; i < kRunLength; ++i) sums[0][i] = sums[1][i] =
        writer.bias(column, kLanes<float>);
    const auto channel = static_cast<uint64_t>(column);
    const float* const filters =
        at<float>(weights, channel / kPanelWidth * panel_stride) + channel % kPanelWidth;
    const auto add_line = [&]<int First, int End>(int line) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      Vector<float> taps[2][Width];
      UPSLOPE_UNROLL for (int y = First; y < End; ++y) {
        UPSLOPE_UNROLL for (int tap = 0; tap < Width; ++tap) taps[y][tap] =
            load(filters + ((line - y) * Width + tap) * kPanelWidth);
      }
      UPSLOPE_UNROLL for (int x = 0; x < kSpan; ++x) {
        const Vector<float> pixel = load(at<float>(pixels[line * kSpan + x], 0) + column);
        UPSLOPE_UNROLL for (int y = First; y < End; ++y) {
          UPSLOPE_UNROLL for (int i = 0; i < kRunLength; ++i) {
            const int tap = x - i;
            if (tap >= 0 && tap < Width) sums[y][i] = hn::MulAdd(pixel, taps[y][tap], sums[y][i]);
          }
        }
      }
    };
    add_line.template operator()<0, 1>(0);
#pragma GCC unroll 1
    for (int line = 1; line < Width; ++line) add_line.template operator()<0, 2>(line);
    add_line.template operator()<1, 2>(Width);
    UPSLOPE_UNROLL for (int y = 0; y < 2; ++y) {
      UPSLOPE_UNROLL for (int i = 0; i < kRunLength; ++i) {
        if (i < length) writer.write(sums[y][i], y * line_pixels + i, column, kLanes<float>);
      }
    }
  }
}

DepthwiseLoop find_pair_filter(int64_t width) {
  if constexpr (kTileVectors == 4) {  // it needs 32 registers
    if (width == 3) return &filter_pair<3>;
    if (width == 5) return &filter_pair<5>;
    if (width == 7) return &filter_pair<7>;
  }
  return nullptr;
}

template <typename Channels>
DepthwiseLoop find_filter(int64_t width, int64_t stride) {
  if (width == 3 && stride == 2) return &filter_run<Channels, 3, 2>;
  if constexpr (std::is_same_v<Channels, OwnChannel>) {
    if (width == 5 && stride == 2) return &filter_run<Channels, 5, 2>;
    if (width == 7 && stride == 1) return &filter_run<Channels, 7, 1>;
    if (width == 2 && stride == 1) return &filter_run<Channels, 2, 1>;
  }
  if (stride != 1) return nullptr;
  if (width == 3) return &filter_run<Channels, 3, 1>;
  if (width == 5) return &filter_run<Channels, 5, 1>;
  return width == 1 ? &filter_run<Channels, 1, 1> : nullptr;
}

// For up to Taps taps from `first` on, which share each load of the gradient.
template <typename Channels, int Taps>
HWY_NOINLINE void add_tap_gradients(const DepthwiseTerms& given, int64_t first) {
  const DepthwiseTerms terms = given;
  const Channels channels(terms.group, terms.channels);
  const int64_t taps = std::min<int64_t>(Taps, terms.taps - first);
  const std::byte* const* pixels[Taps];
  UPSLOPE_UNROLL for (int64_t i = 0; i < Taps; ++i) {
    pixels[i] = terms.pixels + (first + std::min(i, taps - 1)) * terms.count;
  }
  for_each_vector<float>(
      terms.channels, [&](int64_t column, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        channels.for_each_input(
            column, lanes, [&](int64_t k, const auto& load_pixel) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
              Vector<float> sums[Taps];
              UPSLOPE_UNROLL for (Vector<float>& sum : sums) sum = splat(0.0F);
              for (int64_t pixel = 0; pixel < terms.count; ++pixel) {
                const Vector<float> factor =
                    load_first(terms.gradient + pixel * terms.channels + column, lanes);
                UPSLOPE_UNROLL for (int i = 0; i < Taps; ++i) {
                  sums[i] = hn::MulAdd(load_pixel(pixels[i][pixel]), factor, sums[i]);
                }
              }
              UPSLOPE_UNROLL for (int i = 0; i < Taps; ++i) {
                if (i >= taps) continue;
                float* total =
                    terms.sums + ((first + i) * channels.inputs() + k) * terms.channels + column;
                store_first(hn::Add(load_first(total, lanes), sums[i]), total, lanes);
              }
            });
      });
}

template <typename Channels>
void add_gradient(const DepthwiseTerms& terms) {
  for (int64_t first = 0; first < terms.taps; first += 9) {
    (terms.taps - first > 4 ? add_tap_gradients<Channels, 9>
                            : add_tap_gradients<Channels, 4>)(terms, first);
  }
}

template <typename Channels>
constexpr DepthwiseLoops kLoops{kLanes<float>, &find_filter<Channels>, &find_pair_filter,
                                &add_gradient<Channels>};

}  // namespace

const DepthwiseLoops* find_depthwise_loops(GroupSize group) {
  if constexpr (kLanes<float> > 1) {
    if (group.outputs == kLanes<float>) return &kLoops<SharedChannel>;
    if (group.outputs > 1) return &kLoops<ShuffledChannels>;
  }
  return &kLoops<OwnChannel>;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_depthwise_loops);

const DepthwiseLoops& depthwise_loops(GroupSize group) {
  return *HWY_DYNAMIC_DISPATCH(find_depthwise_loops)(group);
}

}  // namespace upslope::cpu
#endif
