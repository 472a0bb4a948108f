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
#include "kernels/cpu/simd/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

using Int32s = Vector<int32_t>;

constexpr int64_t kColumns = kLanes<int32_t>;  // in one vector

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

// For a byte it stores round(value) + offset, which must be in the range of uint8 or of int8.
template <typename T>
HWY_INLINE void store_float_as(Vector<float> value, T* to, Int32s offset = splat(0)) {
  if constexpr (std::is_same_v<T, float>) {
    store(value, to);
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    store_rounded(value, offset, to);
  } else {  // rounds to nearest, and ties to even
    const auto bits =
        hn::BitCast(Tag<uint32_t>(), hn::IfThenElse(hn::IsNaN(value), splat(NAN), value));
    const auto rounding_bias =
        hn::Add(hn::And(hn::ShiftRight<16>(bits), splat<uint32_t>(1)), splat<uint32_t>(0x7FFF));
    const Int32s upper =
        hn::BitCast(Tag<int32_t>(), hn::ShiftRight<16>(hn::Add(bits, rounding_bias)));
    const hn::Rebind<T, Tag<int32_t>> narrow;
    hn::StoreU(hn::DemoteTo(narrow, upper), narrow, to);
  }
}

// One row's exact sums of (x - zero point) * (w - zero point), for a vector of columns.
HWY_INLINE Int32s corrected_sums(const Dequantization& band, int64_t row, int64_t column,
                                 Int32s correction) {
  const Int32s sums =
      hn::Add(load(at<int32_t>(band.accumulators, 0) + row * kBlockColumns + column), correction);
  if (band.row_sums == nullptr) return sums;
  return hn::Sub(sums, hn::Mul(splat(band.row_sums[row]), load(band.zero_points + column)));
}

void store_sums(const Dequantization& given) {
  const Dequantization band = given;
  for (int64_t row = 0; row < band.rows; ++row) {
    auto* out = reinterpret_cast<int32_t*>(band.out + row * band.out_stride);
    for_each_vector<int32_t>(band.columns, [&](int64_t column, int64_t lanes) HWY_ATTR {
      const Int32s correction = load(band.factors->corrections + column);
      prefetch_to_write(reinterpret_cast<std::byte*>(out + column) + band.rows * band.out_stride);
      const Int32s sums = corrected_sums(band, row, column, correction);
      lanes == kColumns ? store(sums, out + column) : store_first(sums, out + column, lanes);
    });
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
    Vector<float> value;
    if constexpr (std::is_same_v<Sum, float>) {
      value = load(at<float>(band.accumulators, 0) + row * kBlockColumns + column);
    } else {
      value = hn::ConvertTo(Tag<float>(), corrected_sums(band, row, column, correction));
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

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
// Four vectors of columns to bytes, where the clamp is just the range of uint8. Packing them then
// does the clamping. False if a result might not fit in int32.
template <typename Residual>
HWY_INLINE bool saturate_vectors(const Dequantization& band, int64_t column) {
  const Vector<float> residual_gain = splat(band.residual_gain);
  Int32s corrections[4];
  Vector<float> scales[4];
  Vector<float> biases[4];
  Vector<float> bound = hn::Mul(hn::Abs(residual_gain), splat(255.0F));
  UPSLOPE_UNROLL for (int i = 0; i < 4; ++i) {
    corrections[i] = load(band.factors->corrections + column + i * kColumns);
    scales[i] = load(band.factors->scales + column + i * kColumns);
    biases[i] = load(band.factors->biases + column + i * kColumns);
    bound = hn::Add(bound, hn::MulAdd(hn::Abs(scales[i]), splat(0x1p31F), hn::Abs(biases[i])));
  }
  if (!hn::AllTrue(Tag<float>(), hn::Lt(bound, splat(0x1p30F)))) return false;
  for (int64_t row = 0; row < band.rows; ++row) {
    Vector<float> values[4];
    UPSLOPE_UNROLL for (int i = 0; i < 4; ++i) {
      const int64_t own = column + i * kColumns;
      const Int32s sums = load(at<int32_t>(band.accumulators, 0) + row * kBlockColumns + own);
      values[i] = hn::MulAdd(hn::ConvertTo(Tag<float>(), hn::Add(sums, corrections[i])), scales[i],
                             biases[i]);
      if constexpr (!std::is_same_v<Residual, NoResidual>) {
        const Residual* from = at<Residual>(band.residual, row * band.residual_stride) + own;
        values[i] = hn::MulAdd(load_as_float(from), residual_gain, values[i]);
      }
    }
    std::byte* const to = band.out + row * band.out_stride + column;
    prefetch_to_write(to + band.rows * band.out_stride);
    store_saturated(values, band.offset, reinterpret_cast<uint8_t*>(to));
  }
  return true;
}
#endif

template <typename Sum, typename Residual, typename Out>
void dequantize(const Dequantization& given) {
  const Dequantization band = given;  // a copy, so that the compiler knows that no store changes it
  int64_t column = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  if constexpr (std::is_same_v<Out, uint8_t> && !std::is_same_v<Residual, float>) {
    const auto offset = static_cast<float>(band.offset);
    const bool saturates = band.row_sums == nullptr && band.row_scales == nullptr &&
                           band.low + offset == 0 && band.high + offset == 255;
    while (saturates && column + 4 * kColumns <= band.columns &&
           saturate_vectors<Residual>(band, column)) {
      column += 4 * kColumns;
    }
  }
#endif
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

Dequantizer find_dequantizer(DType input, std::optional<DType> residual, DType out) {
  if (out == DType::int32) return &store_sums;
  return input == DType::uint8 ? dequantizer_for<int32_t, uint8_t>(residual, out)
                               : dequantizer_for<float, uint16_t>(residual, out);
}

std::pair<float, float> find_min_and_max(const float* x, int64_t count) {
  Vector<float> low = splat(x[0]);
  Vector<float> high = low;
  auto has_nan = hn::IsNaN(low);
  const auto fold = [&](Vector<float> a, Vector<float> b) HWY_ATTR {
    low = hn::Min(low, hn::Min(a, b));
    high = hn::Max(high, hn::Max(a, b));
    has_nan = hn::Or(has_nan, hn::Or(hn::IsNaN(a), hn::IsNaN(b)));
  };
  int64_t i = 0;
  for (; i + 2 * kColumns <= count; i += 2 * kColumns) fold(load(x + i), load(x + i + kColumns));
  for (; i < count; i += kColumns)
    fold(load_first(x + i, std::min(count - i, kColumns), x[0]), splat(x[0]));
  if (!hn::AllFalse(Tag<float>(), has_nan)) return {NAN, NAN};
  return {hn::GetLane(hn::MinOfLanes(Tag<float>(), low)),
          hn::GetLane(hn::MaxOfLanes(Tag<float>(), high))};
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
HWY_EXPORT(find_dequantizer);
HWY_EXPORT(find_min_and_max);
HWY_EXPORT(quantize_one_row);

Dequantizer dequantizer(DType input, std::optional<DType> residual, DType out) {
  return HWY_DYNAMIC_DISPATCH(find_dequantizer)(input, residual, out);
}

std::pair<float, float> min_and_max(const float* x, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(find_min_and_max)(x, count);
}

float quantize_row(const float* x, int64_t count, uint8_t* out) {
  return HWY_DYNAMIC_DISPATCH(quantize_one_row)(x, count, out);
}

}  // namespace upslope::cpu
#endif
