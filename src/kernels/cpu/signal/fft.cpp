#include "kernels/cpu/signal/fft.h"

#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>
#include <optional>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/signal/fft.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

template <typename V>
struct Complex {
  // An implicit constructor would lack the target's attributes, which NEON's vectors need.
  HWY_INLINE Complex() {}  // NOLINT(modernize-use-equals-default)
  HWY_INLINE Complex(V real, V imaginary) : real(real), imaginary(imaginary) {}

  V real;
  V imaginary;
};

template <typename V>
HWY_INLINE Complex<V> add(Complex<V> a, Complex<V> b) {
  return {hn::Add(a.real, b.real), hn::Add(a.imaginary, b.imaginary)};
}

template <typename V>
HWY_INLINE Complex<V> subtract(Complex<V> a, Complex<V> b) {
  return {hn::Sub(a.real, b.real), hn::Sub(a.imaginary, b.imaginary)};
}

template <typename V>
HWY_INLINE Complex<V> multiply(Complex<V> a, Complex<V> b) {
  return {hn::NegMulAdd(a.imaginary, b.imaginary, hn::Mul(a.real, b.real)),
          hn::MulAdd(a.imaginary, b.real, hn::Mul(a.real, b.imaginary))};
}

// a * factor + sum, for a real factor.
template <typename V>
HWY_INLINE Complex<V> multiply_add(Complex<V> a, V factor, Complex<V> sum) {
  return {hn::MulAdd(a.real, factor, sum.real), hn::MulAdd(a.imaginary, factor, sum.imaginary)};
}

// Sets `plus` to a + i b, and `minus` to a - i b.
template <typename V>
HWY_INLINE void add_rotated(Complex<V> a, Complex<V> b, Complex<V>& plus, Complex<V>& minus) {
  plus = {hn::Sub(a.real, b.imaginary), hn::Add(a.imaginary, b.real)};
  minus = {hn::Add(a.real, b.imaginary), hn::Sub(a.imaginary, b.real)};
}

// A DFT of `Radix` points, in place. roots[k] is exp(-2 pi i k / Radix).
template <int Radix, typename V>
HWY_INLINE void butterfly(Complex<V>* x, const Complex<V>* roots) {
  const Complex<V> first = x[0];
  if constexpr (Radix == 2) {
    x[0] = add(first, x[1]);
    x[1] = subtract(first, x[1]);
  } else if constexpr (Radix == 4) {
    const Complex<V> evens = add(first, x[2]);
    const Complex<V> odds = add(x[1], x[3]);
    add_rotated(subtract(first, x[2]), subtract(x[1], x[3]), x[3], x[1]);
    x[0] = add(evens, odds);
    x[2] = subtract(evens, odds);
  } else {
    // Points j and Radix - j meet conjugate roots: their sum the cosine, their difference the sine.
    constexpr int kPairs = Radix / 2;
    Complex<V> sums[kPairs + 1];
    Complex<V> differences[kPairs + 1];
    UPSLOPE_UNROLL for (int j = 1; j <= kPairs; ++j) {
      sums[j] = add(x[j], x[Radix - j]);
      differences[j] = subtract(x[j], x[Radix - j]);
      x[0] = add(x[0], sums[j]);
    }
    UPSLOPE_UNROLL for (int k = 1; k <= kPairs; ++k) {
      Complex<V> even = first;
      Complex<V> odd{hn::Zero(hn::DFromV<V>()), hn::Zero(hn::DFromV<V>())};
      UPSLOPE_UNROLL for (int j = 1; j <= kPairs; ++j) {
        even = multiply_add(sums[j], roots[j * k % Radix].real, even);
        odd = multiply_add(differences[j], roots[j * k % Radix].imaginary, odd);
      }
      add_rotated(even, odd, x[k], x[Radix - k]);
    }
  }
}

// Turns each of `width` signals of `length` samples into `radix` signals that are that many times
// shorter, and whose transforms interleave to give its own.
template <typename T>
struct Pass {
  Planes<T> from;
  Planes<T> to;
  int64_t length;
  int64_t width;
  const T* roots;
  int64_t root_stride;  // from one root of unity of this length to the next
};

// The width is at least one vector.
template <int Radix, typename D, typename T>
HWY_NOINLINE void run_pass(D tag, const Pass<T> pass) {
  using Points = Complex<hn::Vec<D>>[Radix];
  constexpr int64_t kStep = hn::MaxLanes(D());
  const auto load_powers = [&](int64_t exponent, Points& powers) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    UPSLOPE_UNROLL for (int k = 0; k < Radix; ++k) {
      const T* root = pass.roots + k * exponent * pass.root_stride;
      powers[k] = {hn::Set(tag, root[0]), hn::Set(tag, root[1])};
    }
  };
  const int64_t shorter = pass.length / Radix;
  Points roots;
  load_powers(shorter, roots);
  for (int64_t sample = 0; sample < shorter; ++sample) {
    Points twiddles;
    load_powers(sample, twiddles);
    for (int64_t start = 0; start < pass.width; start += kStep) {
      // The last vector may overlap the one before it.
      const int64_t signal = std::min(start, pass.width - kStep);
      Points x;
      UPSLOPE_UNROLL for (int j = 0; j < Radix; ++j) {
        const int64_t index = (sample + j * shorter) * pass.width + signal;
        x[j] = {hn::LoadU(tag, pass.from.real + index),
                hn::LoadU(tag, pass.from.imaginary + index)};
      }
      butterfly<Radix>(x, roots);
      UPSLOPE_UNROLL for (int k = 0; k < Radix; ++k) {
        if (k > 0) x[k] = multiply(x[k], twiddles[k]);
        const int64_t index = (sample * Radix + k) * pass.width + signal;
        hn::StoreU(x[k].real, tag, pass.to.real + index);
        hn::StoreU(x[k].imaginary, tag, pass.to.imaginary + index);
      }
    }
  }
}

template <typename D, typename T>
void run_pass(D tag, int64_t radix, const Pass<T>& pass) {
  if (radix == 2) return run_pass<2>(tag, pass);
  if (radix == 3) return run_pass<3>(tag, pass);
  if (radix == 4) return run_pass<4>(tag, pass);
  run_pass<5>(tag, pass);
}

// Each pass multiplies the width, so even a lone signal fills whole vectors from the third on.
template <typename T>
void run_passes(const Ints& radices, int64_t length, const T* roots, int64_t width,
                Planes<T>& signals, Planes<T>& spare) {
  int64_t root_stride = 2;
  for (const int64_t radix : radices) {
    const Pass<T> pass{signals, spare, length, width, roots, root_stride};
    if (width >= kLanes<T>) {
      run_pass(Tag<T>(), radix, pass);
    } else if (width >= 4) {
      run_pass(hn::CappedTag<T, 4>(), radix, pass);
    } else {
      run_pass(hn::CappedTag<T, 1>(), radix, pass);
    }
    std::swap(signals, spare);
    length /= radix;
    width *= radix;
    root_stride *= radix;
  }
}

}  // namespace

void run_float_passes(const Ints& radices, int64_t length, const float* roots, int64_t width,
                      Planes<float>& signals, Planes<float>& spare) {
  run_passes(radices, length, roots, width, signals, spare);
}

void run_double_passes(const Ints& radices, int64_t length, const double* roots, int64_t width,
                       Planes<double>& signals, Planes<double>& spare) {
  run_passes(radices, length, roots, width, signals, spare);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(run_float_passes);
HWY_EXPORT(run_double_passes);

namespace {

// Nothing if the length has a prime factor above 5.
std::optional<Ints> radices_of(int64_t length) {
  Ints radices;
  for (const int64_t radix : {4, 5, 3, 2}) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? std::optional(radices) : std::nullopt;
}

// The least length from `min_length` up that is a power of two times 1, 3, 5, 9 or 15.
int64_t fast_length(int64_t min_length) {
  int64_t best = INT64_MAX;
  for (int64_t length : {1, 3, 5, 9, 15}) {
    while (length < min_length) length *= 2;
    best = std::min(best, length);
  }
  return best;
}

// exp(-2 pi i k / n), as the product of one entry from each of two tables of about sqrt(n). That is
// many times faster than a sine and a cosine.
class UnitRoots {
 public:
  explicit UnitRoots(int64_t n)
      : shift_(static_cast<int>(std::bit_width(static_cast<uint64_t>(n))) / 2) {
    const auto root = [&](int64_t k) {
      return std::polar(1.0,
                        -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
    };
    for (int64_t k = 0; k < int64_t{1} << shift_; ++k) fine_.push_back(root(k));
    for (int64_t k = 0; k < n; k += std::ssize(fine_)) coarse_.push_back(root(k));
  }

  template <typename T>
  void store(int64_t k, T* pair) const {
    const std::complex<double>& a = coarse_[k >> shift_];
    const std::complex<double>& b = fine_[k & (fine_.size() - 1)];
    pair[0] = static_cast<T>(a.real() * b.real() - a.imag() * b.imag());
    pair[1] = static_cast<T>(a.real() * b.imag() + a.imag() * b.real());
  }

 private:
  int shift_;
  std::vector<std::complex<double>> coarse_;
  std::vector<std::complex<double>> fine_;
};

// Multiplies each of the first `count` samples of every signal by its pair in `factors`.
template <typename T>
void multiply_samples(Planes<T> signals, const T* factors, int64_t count, int64_t width) {
  const auto multiply = [&](int64_t index, T real, T imaginary) {
    const T a = signals.real[index];
    const T b = signals.imaginary[index];
    signals.real[index] = a * real - b * imaginary;
    signals.imaginary[index] = a * imaginary + b * real;
  };
  if (width == 1) {  // so that the compiler vectorizes along the signal
    for (int64_t k = 0; k < count; ++k) multiply(k, factors[2 * k], factors[2 * k + 1]);
    return;
  }
  for (int64_t k = 0; k < count; ++k) {
    const T real = factors[2 * k];
    const T imaginary = factors[2 * k + 1];
    for (int64_t index = k * width; index < (k + 1) * width; ++index)
      multiply(index, real, imaginary);
  }
}

}  // namespace

template <typename T>
Fft<T>::Fft(int64_t length)
    : length_(length),
      padded_length_(radices_of(length) ? length : fast_length(2 * length - 1)),
      radices_(*radices_of(padded_length_)) {}

template <typename T>
void Fft<T>::fill_table(T* table, Planes<T> first, Planes<T> second) const {
  const UnitRoots roots(padded_length_);
  for (int64_t k = 0; k < padded_length_; ++k) roots.store(k, table + 2 * k);
  if (!is_padded()) return;

  const UnitRoots half_roots(2 * length_);
  T* const chirp = table + chirp_offset();
  for (T* plane : {first.real, first.imaginary}) std::fill_n(plane, padded_length_, 0);
  int64_t square = 0;  // of k, modulo the chirp's period, so that the angles stay exact
  for (int64_t k = 0; k < length_; ++k) {
    half_roots.store(square, chirp + 2 * k);
    const int64_t mirrored = k == 0 ? 0 : padded_length_ - k;
    first.real[k] = first.real[mirrored] = chirp[2 * k];
    first.imaginary[k] = first.imaginary[mirrored] = -chirp[2 * k + 1];
    square += 2 * k + 1;
    if (square >= 2 * length_) square -= 2 * length_;
  }
  run_stockham(table, first, second, 1);
  T* const filter = table + filter_offset();
  for (int64_t k = 0; k < padded_length_; ++k) {
    filter[2 * k] = first.real[k] / static_cast<T>(padded_length_);
    filter[2 * k + 1] = first.imaginary[k] / static_cast<T>(padded_length_);
  }
}

template <typename T>
void Fft<T>::run_stockham(const T* roots, Planes<T>& signals, Planes<T>& spare,
                          int64_t width) const {
  if constexpr (std::is_same_v<T, float>) {
    HWY_DYNAMIC_DISPATCH(run_float_passes)(radices_, padded_length_, roots, width, signals, spare);
  } else {
    HWY_DYNAMIC_DISPATCH(run_double_passes)(radices_, padded_length_, roots, width, signals, spare);
  }
}

template <typename T>
Planes<T> Fft<T>::run(const T* table, Planes<T> signals, Planes<T> spare, int64_t width) const {
  if (!is_padded()) {
    run_stockham(table, signals, spare, width);
    return signals;
  }
  multiply_samples(signals, table + chirp_offset(), length_, width);
  for (T* plane : {signals.real, signals.imaginary})
    std::fill(plane + length_ * width, plane + padded_length_ * width, 0);
  run_stockham(table, signals, spare, width);
  multiply_samples(signals, table + filter_offset(), padded_length_, width);
  // Swapping the two parts before and after makes it the inverse transform.
  std::swap(signals.real, signals.imaginary);
  run_stockham(table, signals, spare, width);
  std::swap(signals.real, signals.imaginary);
  multiply_samples(signals, table + chirp_offset(), length_, width);
  return signals;
}

template class Fft<float>;
template class Fft<double>;

}  // namespace upslope::cpu
#endif
