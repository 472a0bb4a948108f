// The fast Fourier transform of complex signals, in O(n log n) for every length.
#pragma once

#include "core/shape.h"

namespace upslope::cpu {

// Some complex signals, interleaved so that a vector can hold the same sample of several: sample k
// of signal s is at index k * width + s, where `width` is the number of signals.
template <typename T>
struct Planes {
  T* real;
  T* imaginary;
};

// A length with no prime factor above 5 is transformed by Stockham's algorithm. Any other becomes a
// convolution of such a length, by Bluestein's. T is float or double.
template <typename T>
class Fft {
 public:
  // The length is at least 1.
  explicit Fft(int64_t length);

  // How many samples of each signal the buffers of `run` must have room for.
  int64_t padded_length() const { return padded_length_; }

  // `run` needs a table of this many numbers. Filling it overwrites two buffers for one signal.
  int64_t table_size() const { return 2 * (is_padded() ? 2 * padded_length_ + length_ : length_); }
  void fill_table(T* table, Planes<T> first, Planes<T> second) const;

  // Computes the forward transform. It overwrites both buffers, and returns the one that holds the
  // result.
  Planes<T> run(const T* table, Planes<T> signals, Planes<T> spare, int64_t width) const;

 private:
  // The table holds pairs of a real and an imaginary part: exp(-2 pi i k / padded length); then,
  // for Bluestein's algorithm, the chirp exp(-pi i k^2 / length); and then the spectrum of the
  // chirp's conjugate, divided by the padded length.
  int64_t chirp_offset() const { return 2 * padded_length_; }
  int64_t filter_offset() const { return 2 * (padded_length_ + length_); }
  bool is_padded() const { return padded_length_ != length_; }

  // Leaves the result in `signals`, which may have changed places with `spare`.
  void run_stockham(const T* roots, Planes<T>& signals, Planes<T>& spare, int64_t width) const;

  int64_t length_;
  int64_t padded_length_;
  Ints radices_;  // the factors of the padded length, one for each pass
};

}  // namespace upslope::cpu
