#include "kernels/cpu/narrow_loops.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/problems.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/narrow_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/dot_products-inl.h"
#include "kernels/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kWords = kLanes<int32_t>;

HWY_INLINE Words widened(const uint8_t* from) {
  return hn::PromoteTo(Tag<int32_t>(), hn::LoadU(hn::Rebind<uint8_t, Tag<int32_t>>(), from));
}

template <typename Dot, bool IsDepthwise, int Rows, int Vectors>
void multiply(const TileInput& input, const TileOutput& output) {
  using Sum = Dot::Sum;
  prefetch_tile<Rows, Vectors * kWords>(output.residual, output.residual_stride);
  Vector<Sum> sums[Rows][Vectors];
  UPSLOPE_UNROLL for (auto& row : sums) {
    UPSLOPE_UNROLL for (Vector<Sum>& sum : row) sum = splat<Sum>(0);
  }
  const std::byte* prefetch = input.prefetch;
  const int64_t prefetch_step = input.prefetch_step;
  const int64_t depth = IsDepthwise ? 1 : input.depth;
  TileInput panels = input;
  for (int64_t tap = 0; tap < input.taps; ++tap) {
    const uint8_t* rows[Rows];
    UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
      rows[row] = at<uint8_t>(input.rows[tap * input.table_stride + row], input.row_offset);
    }
    for (int64_t k = 0; k < depth; ++k) {
      Words weights[Vectors];
      UPSLOPE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        weights[vector] = load(weights_of<int32_t>(panels, vector));
      }
      panels.weights += kPanelWidth * sizeof(int32_t);
      __builtin_prefetch(prefetch, 0, 2);
      prefetch += prefetch_step;
      UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
        int32_t word = 0;
        if constexpr (!IsDepthwise) std::memcpy(&word, rows[row] + 4 * k, sizeof(word));
        UPSLOPE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
          const Words x = IsDepthwise ? widened(rows[row] + vector * kWords) : splat(word);
          sums[row][vector] = Dot::add(sums[row][vector], x, weights[vector]);
        }
      }
    }
  }
  std::byte* const out = output.out;
  const int64_t stride = output.out_stride;
  UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
    UPSLOPE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
      store(sums[row][vector], reinterpret_cast<Sum*>(out + row * stride) + vector * kWords);
    }
  }
}

template <typename Dot, bool IsDepthwise, int Rows>
const NarrowKernels* kernels_for() {
  static constexpr NarrowKernels kKernels{
      make_set<int32_t, Rows>([]<int TileRows, int Vectors>() -> Microkernel {
        return &multiply<Dot, IsDepthwise, TileRows, Vectors>;
      }),
      Dot::kInputShift};
  return &kKernels;
}

// The exact ones need more registers for their operands.
template <typename Native, typename Exact, bool IsDepthwise = false, int NativeRows = 6,
          int ExactRows = 4>
const NarrowKernels* best_kernels() {
  if constexpr (!std::is_same_v<Native, Exact>) {
    static const bool is_present = Native::is_present();
    if (is_present) return kernels_for<Native, IsDepthwise, NativeRows>();
  }
  return kernels_for<Exact, IsDepthwise, ExactRows>();
}

// uint16 stands for bfloat16.
template <typename T>
HWY_INLINE Vector<float> load_reals(const T* from) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    return hn::ConvertTo(Tag<float>(), widened(from));
  } else if constexpr (std::is_same_v<T, uint16_t>) {
    const Words bits =
        hn::PromoteTo(Tag<int32_t>(), hn::LoadU(hn::Rebind<T, Tag<int32_t>>(), from));
    return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(bits));
  } else {
    return load(from);
  }
}

template <typename T>
HWY_INLINE void store_reals(Vector<float> value, T* to) {
  if constexpr (std::is_same_v<T, float>) {
    store(value, to);
  } else {
    Words whole = hn::NearestInt(value);
    if constexpr (std::is_same_v<T, uint16_t>) {  // halves go to the even neighbour
      const auto bits = hn::BitCast(Tag<uint32_t>(), value);
      const auto half =
          hn::Add(hn::And(hn::ShiftRight<16>(bits), splat<uint32_t>(1)), splat<uint32_t>(0x7FFF));
      whole = hn::BitCast(Tag<int32_t>(), hn::ShiftRight<16>(hn::Add(bits, half)));
    }
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    if constexpr (std::is_same_v<T, uint8_t>) {  // Highway's take eight instructions
      return _mm_storeu_si128(
          reinterpret_cast<__m128i*>(to),
          _mm512_maskz_cvtepi32_epi8(0xFFFF, _mm512_maskz_cvtps_epi32(0xFFFF, value.raw)));
    }
#endif
    const hn::Rebind<T, Tag<int32_t>> narrow;
    hn::StoreU(hn::DemoteTo(narrow, whole), narrow, to);
  }
}

template <typename Sum, typename Residual, typename Out>
void finish(const Finishing& given) {
  const Finishing f = given;  // which no store can then change
  const Vector<float> low = splat(f.low);
  const Vector<float> high = splat(f.high);
  const Vector<float> gain = splat(f.gain);
  for_each_vector<float>(
      f.columns, [&](int64_t column, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
        const Words start = load(f.starts + column);
        const Vector<float> scale = load(f.scales + column);
        const Vector<float> bias = load(f.biases + column);

#pragma GCC unroll 4
        for (int64_t row = 0; row < f.rows; ++row) {
          const Sum* sums = at<Sum>(f.sums, row * f.sums_stride) + column;
          Vector<float> value;
          if constexpr (std::is_same_v<Sum, float>) {
            value = load(sums);
          } else {
            value = hn::ConvertTo(Tag<float>(), hn::Add(load(sums), start));
          }
          if (f.row_scales != nullptr) value = hn::Mul(value, splat(f.row_scales[row]));
          value = hn::MulAdd(value, scale, bias);
          if constexpr (!std::is_same_v<Residual, bool>) {
            const Residual* from = at<Residual>(f.residual, row * f.residual_stride) + column;
            if (lanes == kWords) {
              value = hn::MulAdd(load_reals(from), gain, value);
            } else {
              Residual part[kWords] = {};
              std::memcpy(part, from, lanes * sizeof(Residual));
              value = hn::MulAdd(load_reals<Residual>(part), gain, value);
            }
          }
          value = at_most(at_least(value, low), high);
          Out* to = reinterpret_cast<Out*>(f.out + row * f.out_stride) + column;
          // The next rows are finished only after their products, so there is time for them to
          // come.
          if (column * sizeof(Out) % 64 == 0)
            prefetch_to_write(reinterpret_cast<std::byte*>(to) + f.rows * f.out_stride);
          if (lanes == kWords) {
            store_reals(value, to);
          } else {
            Out part[kWords];
            store_reals<Out>(value, part);
            std::memcpy(to, part, lanes * sizeof(Out));
          }
        }
      });
}

template <typename Sum, typename Narrow>
Finisher finisher_for(DType residual, DType out) {
  const auto with_residual = [&]<typename Out>() -> Finisher {
    if (residual == DType::boolean) return &finish<Sum, bool, Out>;
    return residual == DType::float32 ? &finish<Sum, float, Out> : &finish<Sum, Narrow, Out>;
  };
  return out == DType::float32 ? with_residual.template operator()<float>()
                               : with_residual.template operator()<Narrow>();
}

}  // namespace

const NarrowKernels* find_narrow_kernels(DType input, bool is_depthwise) {
  if (input == DType::bfloat16) return best_kernels<NativeHalves, ExactHalves>();
  if (!is_depthwise) return best_kernels<NativeBytes, ExactBytes>();
  return best_kernels<NativeBytes, ExactBytes, true, 3, 2>();
}

Finisher find_finisher(DType input, DType residual, DType out) {
  return input == DType::uint8 ? finisher_for<int32_t, uint8_t>(residual, out)
                               : finisher_for<float, uint16_t>(residual, out);
}

float quantize_one_row(const float* x, int64_t count, uint8_t* out) {
  Vector<float> largest = splat(0.0F);
  Vector<float> spoiled = splat(0.0F);  // NaN unless all are finite
  for_each_vector<float>(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Vector<float> value = load_first(x + i, lanes);
    largest = hn::Max(largest, hn::Abs(value));
    spoiled = hn::MulAdd(value, splat(0.0F), spoiled);
  });
  const float scale = std::max(hn::GetLane(hn::MaxOfLanes(Tag<float>(), largest)), 1e-30F) / 127;
  const Vector<float> inverse = splat(1 / scale);
  for_each_vector<float>(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Vector<float> value = hn::MulAdd(load_first(x + i, lanes), inverse, splat(128.0F));
    if (lanes == kWords) return store_reals(value, out + i);
    uint8_t part[kWords];
    store_reals<uint8_t>(value, part);
    std::memcpy(out + i, part, lanes);
  });
  return scale + hn::GetLane(hn::SumOfLanes(Tag<float>(), spoiled));
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_narrow_kernels);
HWY_EXPORT(find_finisher);
HWY_EXPORT(quantize_one_row);

const NarrowKernels& narrow_kernels(DType input, bool is_depthwise) {
  return *HWY_DYNAMIC_DISPATCH(find_narrow_kernels)(input, is_depthwise);
}

Finisher finisher(DType input, DType residual, DType out) {
  return HWY_DYNAMIC_DISPATCH(find_finisher)(input, residual, out);
}

float quantize_row(const float* x, int64_t count, uint8_t* out) {
  return HWY_DYNAMIC_DISPATCH(quantize_one_row)(x, count, out);
}

}  // namespace upslope::cpu
#endif
