#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "upslope/tensor.h"

namespace upslope {

// Random numbers are a function of the seed and of how many have been drawn.
struct RandomState {
  uint64_t seed = 0;
  uint64_t drawn = 0;
};

// A stream of random numbers apart from the shared one, for which null stands.
using RandomStream = std::shared_ptr<RandomState>;

RandomState random_state(const RandomStream& stream = {});
void set_random_state(RandomState state, const RandomStream& stream = {});
// Returns the state, and moves it on by that many draws.
RandomState take_draws(int64_t count, const RandomStream& stream = {});
// A seed that differs from run to run.
uint64_t entropy_seed();

// Its two fields, as uint64.
Tensor to_tensor(RandomState state);

// While it lives, this thread draws from `state` and leaves the shared one as it is.
class RandomReplay {
 public:
  explicit RandomReplay(RandomState state);
  RandomReplay(const RandomReplay&) = delete;
  RandomReplay& operator=(const RandomReplay&) = delete;
  ~RandomReplay();

 private:
  RandomState state_;
  RandomState* previous_;
};

// While it lives, this thread's random operators draw from `stream`, and move it on.
class RandomStreamScope {
 public:
  explicit RandomStreamScope(RandomStream stream);
  RandomStreamScope(const RandomStreamScope&) = delete;
  RandomStreamScope& operator=(const RandomStreamScope&) = delete;
  ~RandomStreamScope();

 private:
  RandomStream stream_;
  const RandomStream* previous_;
};

// The bits in the significand of a floating type, with the leading one.
int significant_bits(DType dtype);

// randn() or rand(), with sizes that may be symbolic under jit.
Tensor draw_floats(const Shape& shape, DType dtype, bool is_normal);
// The same for randint(), but `last` is included. `op` starts the messages.
Tensor draw_integers(const char* op, int64_t first, int64_t last, const Shape& shape, DType dtype);

// Standard normal, or uniform in [0, 1). A model draws them anew on each run, unless it has a seed.
Tensor random_values(const Shape& shape, DType dtype, bool is_normal, std::optional<int64_t> seed);

// The same for a seeded operator inside loops. `iterations` has their 0-d counters, and each
// combination of those gives other numbers.
Tensor random_values_in_loop(const Shape& shape, DType dtype, bool is_normal, int64_t seed,
                             std::span<const Tensor> iterations);

// Zeroes about that share of x, and scales up the rest.
Tensor dropout(const Tensor& x, double share);

// 0 to count - 1 in random order, as int64.
Tensor randperm(int64_t count);

}  // namespace upslope
