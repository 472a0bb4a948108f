#include "kernels/cpu/elementwise/byte_loops.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/elementwise/byte_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/bytes-inl.h"
#include "kernels/cpu/simd/dot_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

template <int64_t Width, typename T>
std::array<T, Width> padded_copy(const T* from, int64_t count) {
  std::array<T, Width> copy{};
  std::copy_n(from, count, copy.data());
  return copy;
}

// Calls step(out, x...) for each `Width` elements. The last few go through buffers.
template <int64_t Width, typename Step, typename Out, typename... In>
HWY_INLINE void in_steps(int64_t count, const Step& step, Out* out, const In*... x) {
  int64_t i = 0;
  for (; i + Width <= count; i += Width) step(out + i, x + i...);
  if (Width == 1 || i >= count) return;
  Out last[Width];
  step(last, padded_copy<Width>(x + i, count - i).data()...);
  std::copy_n(last, count - i, out + i);
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

using Bytes = Vector<uint8_t>;

HWY_INLINE Bytes by_top_bit(Bytes x, Bytes if_clear, Bytes if_set) {
  return hn::IfThenElse(hn::TestBit(x, splat<uint8_t>(128)), if_set, if_clear);
}

// pshufb looks in 16 entries by an index's low four bits, and gives 0 if the index is negative. So
// with the index x - 16k, row k of the table contributes to every x from 16k up. Each row is first
// XORed with the one before, and all but the last that contributes then cancel.
void look_up(const uint8_t* x, int64_t count, const ByteTable& table, uint8_t* out) {
  Bytes rows[16];
  for (int k = 0; k < 16; ++k) rows[k] = hn::LoadDup128(Tag<uint8_t>(), table.data() + 16 * k);
  for (int k = 15; k > 0; --k) rows[k] = k == 8 ? rows[k] : hn::Xor(rows[k], rows[k - 1]);
  // Two vectors share each load of a row, since AVX2 has too few registers to keep the rows.
  constexpr int64_t kWidth = kLanes<uint8_t>;
  const auto step = [&](uint8_t* to, const uint8_t* from) HWY_ATTR {
    const Bytes low_bits = splat<uint8_t>(127);
    Bytes index[] = {hn::And(load(from), low_bits), hn::And(load(from + kWidth), low_bits)};
    Bytes lower[] = {splat<uint8_t>(0), splat<uint8_t>(0)};
    Bytes upper[] = {lower[0], lower[1]};
#pragma GCC unroll 2
    for (int k = 0; k < 8; ++k) {
      UPSLOPE_UNROLL for (int i = 0; i < 2; ++i) {
        lower[i] = hn::Xor(lower[i], hn::TableLookupBytesOr0(rows[k], index[i]));
        upper[i] = hn::Xor(upper[i], hn::TableLookupBytesOr0(rows[8 + k], index[i]));
        index[i] = hn::Sub(index[i], splat<uint8_t>(16));
      }
    }
    UPSLOPE_UNROLL for (int i = 0; i < 2; ++i)
        store(by_top_bit(load(from + i * kWidth), lower[i], upper[i]), to + i * kWidth);
  };
  in_steps<2 * kWidth>(count, step, out, x);
}

#else

void look_up(const uint8_t* x, int64_t count, const ByteTable& table, uint8_t* out) {
#pragma GCC unroll 8
  for (int64_t i = 0; i < count; ++i) out[i] = table[x[i]];
}

#endif

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3

// AVX512-VBMI looks in 128 entries at once. It is assembly, so that the target need not have it.
void look_up_with_vbmi(const uint8_t* x, int64_t count, const ByteTable& table, uint8_t* out) {
  const Bytes quarters[] = {load(&table[0]), load(&table[64]), load(&table[128]),
                            load(&table[192])};
  const auto step = [&](uint8_t* to, const uint8_t* from) HWY_ATTR {
    const Bytes bytes = load(from);
    Bytes lower = bytes;
    Bytes upper = bytes;
    asm("vpermi2b %2, %1, %0" : "+v"(lower.raw) : "v"(quarters[0].raw), "v"(quarters[1].raw));
    asm("vpermi2b %2, %1, %0" : "+v"(upper.raw) : "v"(quarters[2].raw), "v"(quarters[3].raw));
    store(by_top_bit(bytes, lower, upper), to);
  };
  in_steps<kLanes<uint8_t>>(count, step, out, x);
}

#endif

struct Dequantize {
  Vector<float> scale;
  Vector<float> zero_point;

  HWY_INLINE explicit Dequantize(Quantization from)
      : scale(splat(from.scale)), zero_point(splat(from.zero_point)) {}

  template <typename Byte>
  HWY_INLINE Vector<float> operator()(const Byte* x) const {
    return hn::Mul(hn::Sub(hn::ConvertTo(Tag<float>(), load_bytes(x)), zero_point), scale);
  }
};

// Stores `count` quantized values. value(x...) gives a vector of them, from those inputs.
template <typename Value, typename... In>
HWY_INLINE void quantize_values(int64_t count, Quantization to, const Value& value, uint8_t* out,
                                const In*... x) {
  const auto run = [&](const auto& ratio_of) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    const auto step = [&](uint8_t* bytes, const In*... from) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      Vector<float> ratios[4];
      UPSLOPE_UNROLL for (int i = 0; i < 4; ++i) ratios[i] =
          ratio_of(value(from + i * kLanes<float>...));
      store_rounded(ratios, static_cast<int32_t>(to.zero_point), bytes);
    };
    in_steps<4 * kLanes<float>>(count, step, out, x...);
  };
  const Vector<float> scale = splat(to.scale);

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Division is slow. But with q = x * (1 / s), q + (x - q * s) * (1 / s) in fused steps is the
  // correctly rounded x / s (Markstein's method). Clamping comes first, so that nothing overflows.
  // It also turns NaN into the lower bound.
  if (to.low == 0 && to.high >= 0 && to.scale > 0x1p-60F && to.scale < 0x1p60F) {
    const Vector<float> inverse = splat(1 / to.scale);
    const Vector<float> low = splat(-to.zero_point * to.scale);
    const Vector<float> high = splat((to.high - to.zero_point) * to.scale);
    return run([&](Vector<float> y) HWY_ATTR {
      y = hn::Min(hn::Max(y, low), high);
      const Vector<float> estimate = hn::Mul(y, inverse);
      return hn::MulAdd(hn::NegMulAdd(estimate, scale, y), inverse, estimate);
    });
  }
#endif
  const Vector<float> low = splat(to.low - to.zero_point);
  const Vector<float> high = splat(to.high - to.zero_point);
  const Vector<float> for_nan = splat(-to.zero_point);
  run([&](Vector<float> y) HWY_ATTR {
    y = hn::Div(y, scale);
    return hn::IfThenElse(hn::IsNaN(y), for_nan, hn::Min(hn::Max(y, low), high));
  });
}

void dequantize(const uint8_t* x, bool is_signed, int64_t count, Quantization from, float* out) {
  const Dequantize read(from);
  const auto step = [&](float* to, const auto* bytes) HWY_ATTR { store(read(bytes), to); };
  if (is_signed) {
    in_steps<kLanes<float>>(count, step, out, reinterpret_cast<const int8_t*>(x));
  } else {
    in_steps<kLanes<float>>(count, step, out, x);
  }
}

void quantize(const float* x, int64_t count, Quantization to, uint8_t* out) {
  quantize_values(count, to, [](const float* from) HWY_ATTR { return load(from); }, out, x);
}

// Keeps the compiler from fusing a product with a later sum, which would round only once.
HWY_INLINE Vector<float> rounded(Vector<float> product) {
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128 && HWY_ARCH_X86
  asm("" : "+v"(product.raw));
#else
  asm("" : "+m"(product));
#endif
  return product;
}

template <bool IsProduct>
void combine(const uint8_t* a, const uint8_t* b, int64_t count,
             const std::array<Quantization, 3>& quantizations, uint8_t* out) {
  const Dequantize read_a(quantizations[0]);
  const Dequantize read_b(quantizations[1]);
  const auto value = [&](const uint8_t* from_a, const uint8_t* from_b) HWY_ATTR {
    const Vector<float> x = rounded(read_a(from_a));
    const Vector<float> y = rounded(read_b(from_b));
    return IsProduct ? hn::Mul(x, y) : hn::Add(x, y);
  };
  quantize_values(count, quantizations[2], value, out, a, b);
}

}  // namespace

const ByteLoops* find_byte_loops() {
#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3
  static const bool has_vbmi = has_cpuid_bit(0, 2, 1);
  static constexpr ByteLoops kWithVbmi{look_up_with_vbmi, dequantize, quantize, combine<false>,
                                       combine<true>};
  if (has_vbmi) return &kWithVbmi;
#endif
  static constexpr ByteLoops kLoops{look_up, dequantize, quantize, combine<false>, combine<true>};
  return &kLoops;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_byte_loops);

const ByteLoops& byte_loops() { return *HWY_DYNAMIC_DISPATCH(find_byte_loops)(); }

}  // namespace upslope::cpu
#endif
