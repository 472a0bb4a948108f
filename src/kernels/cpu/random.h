// A counter-based generator: any thread can compute any draw, so the numbers do not depend on the
// number of threads.
#pragma once

#include <algorithm>
#include <array>

#include "core/shape.h"
#include "core/threads.h"

namespace upslope::cpu {

// The 128 bits of one draw.
using RandomBits = std::array<uint64_t, 2>;

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
inline RandomBits philox(uint64_t seed, uint64_t counter) {
  const auto low = [](uint64_t word) { return static_cast<uint32_t>(word); };
  std::array<uint32_t, 4> words = {low(counter), low(counter >> 32), 0, 0};
  std::array<uint32_t, 2> key = {low(seed), low(seed >> 32)};
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * words[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * words[2];
    words = {low(second >> 32) ^ words[1] ^ key[0], low(second),
             low(first >> 32) ^ words[3] ^ key[1], low(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return {uint64_t{words[0]} << 32 | words[1], uint64_t{words[2]} << 32 | words[3]};
}

// `Convert` turns one draw into an array of this many elements.
template <typename Convert>
constexpr int64_t kElementsPerDraw = std::tuple_size_v<std::invoke_result_t<Convert, RandomBits>>;

// Fills `out` from the draws numbered `first_draw` and up.
template <typename T, typename Convert>
void fill_random(uint64_t seed, uint64_t first_draw, const Convert& convert, T* out,
                 int64_t count) {
  constexpr int64_t kEach = kElementsPerDraw<Convert>;
  constexpr int64_t kTaskDraws = 2048;
  const int64_t draws = ceil_div(count, kEach);
  parallel_for(ceil_div(draws, kTaskDraws), [&](int64_t task, int) {
    for (int64_t i = task * kTaskDraws; i < std::min(draws, (task + 1) * kTaskDraws); ++i) {
      const auto values = convert(philox(seed, first_draw + i));
      if ((i + 1) * kEach <= count) {
        std::ranges::copy(values, out + i * kEach);
      } else {
        std::copy_n(values.begin(), count - i * kEach, out + i * kEach);
      }
    }
  });
}

}  // namespace upslope::cpu
