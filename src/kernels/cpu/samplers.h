// Samplers that need an unknown count of uniform numbers. Each draw takes those from a sequence of
// its own, which `key` seeds, so no result depends on the others or on the number of threads.
//
// Parameters that are out of range give NaN.
#pragma once

#include <cstdint>

namespace upslope::cpu {

double draw_poisson(uint64_t key, double rate);
double draw_binomial(uint64_t key, double count, double probability);

// The logarithm of a gamma number with the rate 1. The number itself underflows for small shapes.
double draw_log_gamma(uint64_t key, double shape);
// How that logarithm changes with the shape, at a fixed quantile. `digamma` is that of shape + 1.
double log_gamma_slope(double shape, double digamma, double logarithm);

}  // namespace upslope::cpu
