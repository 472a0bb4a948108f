#include "kernels/cpu/gemm/quantized_loops.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/problems.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/quantized_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm/tiles-inl.h"
#include "kernels/cpu/simd/dot_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kWords = kLanes<int32_t>;

HWY_INLINE Words widened(const uint8_t* from) {
  return hn::PromoteTo(Tag<int32_t>(), hn::LoadU(hn::Rebind<uint8_t, Tag<int32_t>>(), from));
}

HWY_INLINE Words splat_word(const int32_t* unaligned) {
  int32_t word = 0;
  std::memcpy(&word, reinterpret_cast<const std::byte*>(unaligned), sizeof(word));
  return splat(word);
}

template <typename Dot, bool IsDepthwise, int Run, int Rows, int Vectors>
void multiply(const TileInput& first, const TileOutput& top) {
  using Sum = Dot::Sum;
  TileInput input = first;
  TileOutput output = top;
  for (int64_t tile = 0; tile < first.tiles; ++tile, input.rows += Rows, output.move_down(Rows)) {
    prefetch_tile<Rows, Vectors * kWords>(output.residual, output.residual_stride);
    Sums<Sum, Rows, Vectors> sums(0);
    input.prefetch = sums.template multiply<int32_t, Run>(
        input, IsDepthwise ? 1 : input.depth,
        [](Vector<Sum> sum, const int32_t* x, int64_t column, const auto& weights) HWY_ATTR {
          if constexpr (IsDepthwise) {
            return Dot::add(sum, widened(reinterpret_cast<const uint8_t*>(x) + column), weights[0]);
          } else if constexpr (sizeof(weights) == sizeof(Words)) {
            return Dot::add(sum, splat_word(x), weights[0]);
          } else {
            return Dot::add(sum, splat_word(x), weights[0], splat_word(x + 1), weights[1]);
          }
        });
    sums.store_at(output.out, output.out_stride);
  }
}

template <typename Dot, int Rows, int Run = 1, bool IsDepthwise = false>
constexpr QuantizedKernels kKernels{
    make_set<int32_t, Rows>([]<int TileRows, int Vectors>() -> Microkernel {
      return &multiply<Dot, IsDepthwise, Run, TileRows, Vectors>;
    }),
    Dot::kInputShift};

template <typename Native, int Rows, bool IsDepthwise = false>
const QuantizedKernels* native_or(const QuantizedKernels& others) {
  if constexpr (requires { Native::is_present(); }) {
    static const bool is_present = Native::is_present();
    if (is_present) return &kKernels<Native, Rows, 1, IsDepthwise>;
  }
  return &others;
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

// `added` is for uint8, whose values must then be in range.
template <typename T>
HWY_INLINE void store_reals(Vector<float> value, T* to, Words added = splat(0)) {
  if constexpr (std::is_same_v<T, float>) {
    store(value, to);
  } else {
    Words whole;
    if constexpr (std::is_same_v<T, uint16_t>) {  // halves go to the even neighbour
      const auto bits =
          hn::BitCast(Tag<uint32_t>(), hn::IfThenElse(hn::IsNaN(value), splat(NAN), value));
      const auto half =
          hn::Add(hn::And(hn::ShiftRight<16>(bits), splat<uint32_t>(1)), splat<uint32_t>(0x7FFF));
      whole = hn::BitCast(Tag<int32_t>(), hn::ShiftRight<16>(hn::Add(bits, half)));
    } else {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3  // Highway's take eight instructions
      whole = hn::Add(Words{_mm512_maskz_cvtps_epi32(0xFFFF, value.raw)}, added);
      return _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                              _mm512_maskz_cvtepi32_epi8(0xFFFF, whole.raw));
#elif HWY_TARGET == HWY_AVX2
      whole = hn::Add(Words{_mm256_cvtps_epi32(value.raw)}, added);
      const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(whole.raw),
                                             _mm256_extracti128_si256(whole.raw, 1));
      return _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packus_epi16(halves, halves));
#else
      whole = hn::Add(hn::NearestInt(value), added);
#endif
    }
    const hn::Rebind<T, Tag<int32_t>> narrow;
    hn::StoreU(hn::DemoteTo(narrow, whole), narrow, to);
  }
}

// One vector of columns. Only a ragged one goes through buffers, which would slow the others.
template <typename Sum, typename Residual, typename Out, bool IsRagged>
HWY_INLINE void finish_columns(const Finishing& f, int64_t column) {
  const Vector<float> low = splat(f.low);
  const Vector<float> high = splat(f.high);
  const Vector<float> gain = splat(f.gain);
  const Words start = load(f.starts + column);
  const Words added = splat(f.added);
  const Vector<float> scale = load(f.scales + column);
  const Vector<float> bias = load(f.biases + column);
  Residual residual_part[kWords] = {};
  Out out_part[kWords];
#pragma GCC unroll 2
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
      if constexpr (IsRagged) std::copy_n(from, f.columns - column, residual_part);
      value = hn::MulAdd(load_reals(IsRagged ? residual_part : from), gain, value);
    }
    Out* to = reinterpret_cast<Out*>(f.out + row * f.out_stride) + column;
    // The next rows are finished only after their products, so there is time for them to come.
    if (column * sizeof(Out) % 64 == 0)
      prefetch_to_write(reinterpret_cast<std::byte*>(to) + f.rows * f.out_stride);
    // A byte has no NaN, which Max turns into `low`.
    value = std::is_same_v<Out, uint8_t> ? hn::Max(value, low) : at_least(value, low);
    store_reals(at_most(value, high), IsRagged ? out_part : to, added);
    if constexpr (IsRagged) std::copy_n(out_part, f.columns - column, to);
  }
}

template <typename Sum, typename Residual, typename Out>
void finish(const Finishing& given) {
  const Finishing f = given;  // which no store can then change
  int64_t column = 0;
  for (; column + kWords <= f.columns; column += kWords)
    finish_columns<Sum, Residual, Out, false>(f, column);
  if (column < f.columns) finish_columns<Sum, Residual, Out, true>(f, column);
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

// Without a native instruction the operands need more registers, and so the tiles have fewer rows.
const QuantizedKernels* find_quantized_kernels(DType input, bool is_depthwise, int64_t short_sums) {
  if (input == DType::bfloat16) return native_or<NativeHalves, 6>(kKernels<ExactHalves, 4>);
  if (is_depthwise) return native_or<NativeBytes, 3, true>(kKernels<SmallBytes, 3, 1, true>);
  return native_or<NativeBytes, 6>(short_sums == 4   ? kKernels<SmallBytes, 4, kSmallBytesRun>
                                   : short_sums == 2 ? kKernels<SmallBytes, 4>
                                                     : kKernels<ExactBytes, 4>);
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
HWY_EXPORT(find_quantized_kernels);
HWY_EXPORT(find_finisher);
HWY_EXPORT(quantize_one_row);

const QuantizedKernels& quantized_kernels(DType input, bool is_depthwise, int64_t short_sums) {
  return *HWY_DYNAMIC_DISPATCH(find_quantized_kernels)(input, is_depthwise, short_sums);
}

Finisher finisher(DType input, DType residual, DType out) {
  return HWY_DYNAMIC_DISPATCH(find_finisher)(input, residual, out);
}

float quantize_row(const float* x, int64_t count, uint8_t* out) {
  return HWY_DYNAMIC_DISPATCH(quantize_one_row)(x, count, out);
}

}  // namespace upslope::cpu
#endif
