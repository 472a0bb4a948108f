// Fourier transforms. Each works along the last axis but one. The last axis holds the real part,
// and the imaginary part if there is one.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// The signal is cut, or padded with zeros, to `length`. A one-sided spectrum has only its first
// length / 2 + 1 bins, and its inverse is real.
Tensor dft(const Tensor& x, Dim length, bool is_inverse, bool is_one_sided);

// The DFT of a frame of `length` samples at every `step`, along a new axis before the bins. Each
// frame is first multiplied by `window`, if that is defined.
Tensor stft(const Tensor& x, const Tensor& window, Dim length, Dim step, bool is_one_sided);

}  // namespace upslope
