// A counter-based generator: any thread can compute any draw, so the numbers do not depend on the
// number of threads. Each draw gives two words of 64 bits.
#pragma once

#include <cstdint>
#include <span>

#include "core/function_ref.h"

namespace upslope::cpu {

using RandomWords = std::span<const uint64_t>;

// The most words in a block. Its buffer is filled up to a whole number of vectors.
inline constexpr int64_t kBlockWords = 1024;

// Hands `count` words, from the draw numbered `first_draw` on, to consume(words, start), a block at
// a time and in parallel. `start` is the position of the block's first word.
void draw_words(uint64_t seed, uint64_t first_draw, int64_t count,
                FunctionRef<void(RandomWords words, int64_t start)> consume);

// These turn a block from draw_words into as many numbers.

// Uniform in [0, 1), from the highest `digits` bits of each word.
void to_uniform(RandomWords words, int digits, float* out);
void to_uniform(RandomWords words, int digits, double* out);
// Standard normal, two from each draw.
void to_normal(RandomWords words, float* out);
void to_normal(RandomWords words, double* out);

}  // namespace upslope::cpu
