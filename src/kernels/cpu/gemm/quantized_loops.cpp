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

constexpr int64_t kColumns = kLanes<int32_t>;  // in one vector

// One byte into each lane.
HWY_INLINE Int32s load_bytes(const uint8_t* from) {
  return hn::PromoteTo(Tag<int32_t>(), hn::LoadU(hn::Rebind<uint8_t, Tag<int32_t>>(), from));
}

HWY_INLINE Int32s splat_word(const int32_t* unaligned) {
  int32_t word = 0;
  std::memcpy(&word, reinterpret_cast<const std::byte*>(unaligned), sizeof(word));
  return splat(word);
}

// The microkernel. A depthwise filter has one weight for each tap and column, padded to a word, so
// the same dot product serves it, with each column's own input byte in place of a broadcast word.
// `Step` is how many words one Dot::add takes: 1, or 2 to accumulate four products in int16.
template <typename Dot, bool IsDepthwise, int Step, int Rows, int Vectors>
void multiply(const TileInput& first, const TileOutput& top) {
  using Sum = Dot::Accumulator;
  TileInput input = first;
  TileOutput output = top;
  for (int64_t tile = 0; tile < first.tiles; ++tile, input.rows += Rows, output.move_down(Rows)) {
    prefetch_tile<Rows, Vectors * kColumns>(output.residual, output.residual_stride);
    Accumulators<Sum, Rows, Vectors> sums(0);
    // Starting from the partial sums, rather than adding them last, keeps bfloat16's rounding
    // the same however K is cut.
    if (output.base != nullptr) sums.load_from(output.base, output.base_stride);
    input.prefetch = sums.template multiply<int32_t, Step>(
        input, IsDepthwise ? 1 : input.kc,
        [](Vector<Sum> sum, const int32_t* x, int64_t column, const auto& weights) HWY_ATTR {
          if constexpr (IsDepthwise) {
            return Dot::add(sum, load_bytes(reinterpret_cast<const uint8_t*>(x) + column),
                            weights[0]);
          } else if constexpr (sizeof(weights) == sizeof(Int32s)) {  // one word
            return Dot::add(sum, splat_word(x), weights[0]);
          } else {
            return Dot::add(sum, splat_word(x), weights[0], splat_word(x + 1), weights[1]);
          }
        });
    sums.store_at(output.out, output.out_stride);
  }
}

template <typename Dot, int Rows, int Step = 1, bool IsDepthwise = false>
constexpr MicrokernelSet kKernels = make_set<int32_t, Rows>(
    []<int TileRows, int Vectors>() -> Microkernel {
      return &multiply<Dot, IsDepthwise, Step, TileRows, Vectors>;
    },
    Dot::kInputShift);

// The microkernels that use `Native`, if this target and CPU have it. Their tiles have `Rows` rows.
template <typename Native, int Rows, bool IsDepthwise = false>
const MicrokernelSet* native_or(const MicrokernelSet& fallback) {
  if constexpr (requires { Native::is_present(); }) {
    static const bool is_present = Native::is_present();
    if (is_present) return &kKernels<Native, Rows, 1, IsDepthwise>;
  }
  return &fallback;
}

// In these two, T is float, uint8_t, or uint16_t for the bits of a bfloat16.
template <typename T>
HWY_INLINE Vector<float> load_as_float(const T* from) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    return hn::ConvertTo(Tag<float>(), load_bytes(from));
  } else if constexpr (std::is_same_v<T, uint16_t>) {
    const Int32s bits =
        hn::PromoteTo(Tag<int32_t>(), hn::LoadU(hn::Rebind<T, Tag<int32_t>>(), from));
    return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(bits));
  } else {
    return load(from);
  }
}

// For uint8 it stores round(value) + offset, which must be in range.
template <typename T>
HWY_INLINE void store_float_as(Vector<float> value, T* to, Int32s offset = splat(0)) {
  if constexpr (std::is_same_v<T, float>) {
    store(value, to);
  } else {
    Int32s integers;
    if constexpr (std::is_same_v<T, uint16_t>) {  // rounds to nearest, and ties to even
      const auto bits =
          hn::BitCast(Tag<uint32_t>(), hn::IfThenElse(hn::IsNaN(value), splat(NAN), value));
      const auto rounding_bias =
          hn::Add(hn::And(hn::ShiftRight<16>(bits), splat<uint32_t>(1)), splat<uint32_t>(0x7FFF));
      integers = hn::BitCast(Tag<int32_t>(), hn::ShiftRight<16>(hn::Add(bits, rounding_bias)));
    } else {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3  // Highway's conversions take eight instructions
      integers = hn::Add(Int32s{_mm512_maskz_cvtps_epi32(0xFFFF, value.raw)}, offset);
      return _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                              _mm512_maskz_cvtepi32_epi8(0xFFFF, integers.raw));
#elif HWY_TARGET == HWY_AVX2
      integers = hn::Add(Int32s{_mm256_cvtps_epi32(value.raw)}, offset);
      const __m128i int16s = _mm_packs_epi32(_mm256_castsi256_si128(integers.raw),
                                             _mm256_extracti128_si256(integers.raw, 1));
      return _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packus_epi16(int16s, int16s));
#else
      integers = hn::Add(hn::NearestInt(value), offset);
#endif
    }
    const hn::Rebind<T, Tag<int32_t>> narrow;
    hn::StoreU(hn::DemoteTo(narrow, integers), narrow, to);
  }
}

// The type of the residual when there is none.
struct NoResidual {};

// One vector of columns, down all the rows. A ragged one, which reaches past the last column, goes
// through small buffers; that would slow the others.
template <typename Sum, typename Residual, typename Out, bool IsRagged>
HWY_INLINE void dequantize_vector(const Dequantization& band, int64_t column) {
  const Vector<float> low = splat(band.low);
  const Vector<float> high = splat(band.high);
  const Vector<float> residual_gain = splat(band.residual_gain);
  const Int32s correction = load(band.factors->corrections + column);
  const Int32s offset = splat(band.offset);
  const Vector<float> scale = load(band.factors->scales + column);
  const Vector<float> bias = load(band.factors->biases + column);
  Residual residual_part[kColumns] = {};
  Out out_part[kColumns];
#pragma GCC unroll 2
  for (int64_t row = 0; row < band.rows; ++row) {
    const Sum* sums = at<Sum>(band.accumulators, 0) + row * kBlockColumns + column;
    Vector<float> value;
    if constexpr (std::is_same_v<Sum, float>) {
      value = load(sums);
    } else {
      value = hn::ConvertTo(Tag<float>(), hn::Add(load(sums), correction));
    }
    if (band.row_scales != nullptr) value = hn::Mul(value, splat(band.row_scales[row]));
    value = hn::MulAdd(value, scale, bias);
    if constexpr (!std::is_same_v<Residual, NoResidual>) {
      const Residual* from = at<Residual>(band.residual, row * band.residual_stride) + column;
      if constexpr (IsRagged) std::copy_n(from, band.columns - column, residual_part);
      value = hn::MulAdd(load_as_float(IsRagged ? residual_part : from), residual_gain, value);
    }
    Out* to = reinterpret_cast<Out*>(band.out + row * band.out_stride) + column;
    // The next band's output has time to arrive while that band is multiplied.
    if (column * sizeof(Out) % 64 == 0)  // once for each cache line
      prefetch_to_write(reinterpret_cast<std::byte*>(to) + band.rows * band.out_stride);
    // uint8 has no NaN, so there Max turns one into `low`; at_least keeps it.
    value = std::is_same_v<Out, uint8_t> ? hn::Max(value, low) : at_least(value, low);
    store_float_as(at_most(value, high), IsRagged ? out_part : to, offset);
    if constexpr (IsRagged) std::copy_n(out_part, band.columns - column, to);
  }
}

template <typename Sum, typename Residual, typename Out>
void dequantize(const Dequantization& given) {
  const Dequantization band = given;  // a copy, so that the compiler knows that no store changes it
  int64_t column = 0;
  for (; column + kColumns <= band.columns; column += kColumns)
    dequantize_vector<Sum, Residual, Out, false>(band, column);
  if (column < band.columns) dequantize_vector<Sum, Residual, Out, true>(band, column);
}

template <typename Sum, typename Input>
Dequantizer dequantizer_for(std::optional<DType> residual, DType out) {
  const auto with_residual = [&]<typename Out>() -> Dequantizer {
    if (!residual) return &dequantize<Sum, NoResidual, Out>;
    return residual == DType::float32 ? &dequantize<Sum, float, Out> : &dequantize<Sum, Input, Out>;
  };
  return out == DType::float32 ? with_residual.template operator()<float>()
                               : with_residual.template operator()<Input>();
}

}  // namespace

// Without a native instruction the operands need more registers, and so the tiles have fewer rows.
const MicrokernelSet* find_quantized_microkernels(TileOp op, DType input, int64_t int16_products) {
  if (input == DType::bfloat16) return native_or<NativeBf16Dot, 6>(kKernels<Bf16Dot, 4>);
  // A depthwise word has only one product, which always fits in int16.
  if (op == TileOp::depthwise)
    return native_or<NativeInt8Dot, 3, true>(kKernels<Int8DotViaInt16, 3, 1, true>);
  return native_or<NativeInt8Dot, 6>(int16_products == 4
                                         ? kKernels<Int8DotViaInt16, 4, kMaxInt16Words>
                                     : int16_products == 2 ? kKernels<Int8DotViaInt16, 4>
                                                           : kKernels<Int8Dot, 4>);
}

Dequantizer find_dequantizer(DType input, std::optional<DType> residual, DType out) {
  return input == DType::uint8 ? dequantizer_for<int32_t, uint8_t>(residual, out)
                               : dequantizer_for<float, uint16_t>(residual, out);
}

float quantize_one_row(const float* x, int64_t count, uint8_t* out) {
  Vector<float> largest = splat(0.0F);
  // Sums x * 0. Added to the scale, it turns a row with an infinity or a NaN into NaNs.
  Vector<float> nan_or_zero = splat(0.0F);
  for_each_vector<float>(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Vector<float> value = load_first(x + i, lanes);
    largest = hn::Max(largest, hn::Abs(value));
    nan_or_zero = hn::MulAdd(value, splat(0.0F), nan_or_zero);
  });
  const float scale = std::max(hn::GetLane(hn::MaxOfLanes(Tag<float>(), largest)), 1e-30F) / 127;
  const Vector<float> inverse = splat(1 / scale);
  for_each_vector<float>(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Vector<float> value = hn::MulAdd(load_first(x + i, lanes), inverse, splat(128.0F));
    if (lanes == kColumns) return store_float_as(value, out + i);
    uint8_t part[kColumns];
    store_float_as<uint8_t>(value, part);
    std::memcpy(out + i, part, lanes);
  });
  return scale + hn::GetLane(hn::SumOfLanes(Tag<float>(), nan_or_zero));
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_quantized_microkernels);
HWY_EXPORT(find_dequantizer);
HWY_EXPORT(quantize_one_row);

const MicrokernelSet& quantized_microkernels(TileOp op, DType input, int64_t int16_products) {
  return *HWY_DYNAMIC_DISPATCH(find_quantized_microkernels)(op, input, int16_products);
}

Dequantizer dequantizer(DType input, std::optional<DType> residual, DType out) {
  return HWY_DYNAMIC_DISPATCH(find_dequantizer)(input, residual, out);
}

float quantize_row(const float* x, int64_t count, uint8_t* out) {
  return HWY_DYNAMIC_DISPATCH(quantize_one_row)(x, count, out);
}

}  // namespace upslope::cpu
#endif
