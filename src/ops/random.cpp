#include "ops/random.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <numbers>
#include <random>

#include "core/dtype.h"
#include "core/error.h"
#include "core/locks.h"
#include "core/tensor.h"
#include "kernels/cpu/random.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Mutex state_mutex;
thread_local RandomState* replayed = nullptr;

RandomState& current_state() {
  static RandomState shared = [] {
    std::random_device entropy;
    return RandomState{uint64_t{entropy()} << 32 | entropy(), 0};
  }();
  return replayed != nullptr ? *replayed : shared;
}

// A tensor of the next random draws. convert(words, elements) turns a block of words into elements,
// `PerWord` from each.
template <typename T, int PerWord = 1, typename Convert>
Tensor draw(const Ints& sizes, const Convert& convert) {
  if (eager_tracer() != nullptr) fail("of random numbers, only rand and randn can be exported");
  Tensor result = empty(sizes, dtype_of<T>());
  result.impl().storage->is_independent = true;
  const int64_t count = result.numel();
  RandomState state;
  {
    const std::lock_guard lock(state_mutex);
    state = current_state();
    current_state().drawn += ceil_div(count, 2 * PerWord);
  }
  T* const out = address_of(result).host<T>();
  cpu::draw_words(state.seed, state.drawn, ceil_div(count, PerWord),
                  [&](cpu::RandomWords words, int64_t start) {
                    const int64_t first = start * PerWord;
                    convert(words, std::span(out + first,
                                             std::min(std::ssize(words) * PerWord, count - first)));
                  });
  return result;
}

// A tensor of the words' own bits.
template <typename T>
Tensor draw_bits(const Ints& sizes) {
  return draw<T, sizeof(uint64_t) / sizeof(T)>(sizes, [](cpu::RandomWords words, std::span<T> out) {
    std::memcpy(out.data(), words.data(), out.size_bytes());
  });
}

template <typename Convert>
Tensor draw_floats(std::string_view op, const Ints& sizes, DType dtype, const Convert& convert) {
  if (!is_floating(dtype)) fail("{}: needs a floating type, not {}; use randint", op, dtype);
  return dtype == DType::float64 ? draw<double>(sizes, convert)
                                 : cast(draw<float>(sizes, convert), dtype);
}

// No more digits than the type has, so that nothing rounds up to 1.
int uniform_digits(DType dtype) {
  if (item_size(dtype) == 2) return dtype == DType::float16 ? 11 : 8;
  return dtype == DType::float64 ? 53 : 24;
}

uint64_t below(uint64_t bits, uint64_t limit) {
  return static_cast<uint64_t>((static_cast<__uint128_t>(bits) * limit) >> 64);
}

KernelPtr random_kernel(const Operands& operands, const Attrs& attrs) {
  return kernel_of([layout = operands.outputs[0], attrs](const Launch& launch) {
    std::optional<RandomReplay> replay;
    if (attrs.has("seed"))
      replay.emplace(RandomState{static_cast<uint64_t>(attrs.integer("seed")), 0});
    const Tensor values = attrs.integer("normal") != 0 ? randn(layout.sizes, layout.dtype)
                                                       : rand(layout.sizes, layout.dtype);
    std::ranges::copy(bytes_of(values), launch.outputs[0].host());
  });
}

const Op kRandomOp{
    .name = "random",
    .min_inputs = 0,
    .shape_rule =
        [](std::span<const TensorType>, const Attrs& attrs) {
          return TensorTypes{{attrs.get<DType>("dtype"), attrs.get<Shape>("shape")}};
        },
    .kernel = random_kernel,
    .can_fold = false,
};
const OpRegistration kRegistration{&kRandomOp};

Tensor word(uint64_t bits) { return tensor<uint64_t>({bits}, {}); }
Tensor shifted_right(const Tensor& bits, int count) {
  return floor_divide(bits, word(uint64_t{1} << count));
}

// The draws of SplitMix64 (Steele, Lea and Flood, 2014) at those positions of the key's sequence.
Tensor split_mix(const Tensor& key, const Tensor& positions) {
  Tensor bits = key + cast(positions, DType::uint64) * word(0x9E3779B97F4A7C15);
  bits = bitwise_xor(bits, shifted_right(bits, 30)) * word(0xBF58476D1CE4E5B9);
  bits = bitwise_xor(bits, shifted_right(bits, 27)) * word(0x94D049BB133111EB);
  return bitwise_xor(bits, shifted_right(bits, 31));
}

}  // namespace

Tensor random_values(const Shape& shape, DType dtype, bool is_normal, std::optional<int64_t> seed) {
  Attrs attrs{{"shape", shape}, {"dtype", dtype}, {"normal", int64_t{is_normal ? 1 : 0}}};
  if (seed) attrs.set("seed", *seed);
  return call_one(kRandomOp, {}, attrs);
}

// The `random` primitive takes no inputs, so it cannot see a loop's counter. This hashes the
// counters with ordinary operators instead.
Tensor random_values_in_loop(const Shape& shape, DType dtype, bool is_normal, int64_t seed,
                             std::span<const Tensor> iterations) {
  if (!is_floating(dtype)) fail("random numbers need a floating type, not {}", dtype);
  Tensor key;
  cpu::draw_words(seed, 0, 1, [&](cpu::RandomWords words, int64_t) { key = word(words[0]); });
  for (const Tensor& iteration : iterations) key = split_mix(key, iteration);
  const auto uniform = [&](int64_t stream, DType type) {
    const int digits = uniform_digits(type);
    const Tensor bits = split_mix(split_mix(key, word(stream)), arange(product(shape)));
    return reshape(cast(shifted_right(bits, 64 - digits), compute_type(type)), shape) *
           std::ldexp(1.0, -digits);
  };
  if (!is_normal) return cast(uniform(1, dtype), dtype);
  const DType real = compute_type(dtype);
  const Tensor radius = sqrt(-2 * log(1 - uniform(1, real)));
  return cast(radius * cos(2 * std::numbers::pi * uniform(2, real)), dtype);
}

RandomState random_state() {
  const std::lock_guard lock(state_mutex);
  return current_state();
}

void set_random_state(RandomState state) {
  const std::lock_guard lock(state_mutex);
  current_state() = state;
}

void manual_seed(uint64_t seed) { set_random_state({seed, 0}); }

RandomReplay::RandomReplay(RandomState state)
    : state_(state), previous_(std::exchange(replayed, &state_)) {}

RandomReplay::~RandomReplay() { replayed = previous_; }

Tensor rand(const Ints& sizes, DType dtype) {
  return draw_floats("rand", sizes, dtype, [dtype](cpu::RandomWords words, auto out) {
    cpu::to_uniform(words, uniform_digits(dtype), out.data());
  });
}

Tensor randn(const Ints& sizes, DType dtype) {
  return draw_floats("randn", sizes, dtype,
                     [](cpu::RandomWords words, auto out) { cpu::to_normal(words, out.data()); });
}

Tensor randint(int64_t low, int64_t high, const Ints& sizes, DType dtype) {
  if (low >= high) fail("randint: low must be less than high, but they are {} and {}", low, high);
  for (const int64_t bound : {low, high - 1}) {
    if (ne(cast(cast(bound, dtype), DType::int64), bound).item() != 0) {
      fail("randint: {} cannot hold {}", dtype, bound);
    }
  }
  const auto first = static_cast<uint64_t>(low);
  const uint64_t span = static_cast<uint64_t>(high) - first;
  const auto convert = [=](cpu::RandomWords words, std::span<int64_t> out) {
    std::ranges::transform(words, out.begin(),
                           [=](uint64_t bits) { return first + below(bits, span); });
  };
  return cast(draw<int64_t>(sizes, convert), dtype);
}

Tensor dropout(const Tensor& x, double share) {
  static const auto program = make_program<4>(
      "dropout", [](const Expr& value, const Expr& draw, const Expr& limit, const Expr& gain) {
        return scalar::where(scalar::lt(draw, limit), 0, value * gain);
      });
  if (!(share >= 0 && share <= 1)) fail("dropout: p must be from 0 to 1, not {}", share);
  if (share == 0) return x;
  const double gain = share == 1 ? 0 : 1 / (1 - share);
  if (eager_tracer() != nullptr) {
    return elementwise(program,
                       {x, random_values(x.shape(), DType::float32, false, {}), share, gain},
                       floating_type(x.dtype()));
  }
  // Sixteen random bits for each element give the probability to within 2^-17, at a quarter of
  // rand's cost.
  const Tensor draws = draw_bits<uint16_t>(x.sizes());
  return elementwise(program, {x, mirror_on(device_of(x), draws), std::round(share * 65536), gain},
                     floating_type(x.dtype()));
}

Tensor randperm(int64_t count) {
  Tensor order = draw_bits<int64_t>({count});
  // Fisher and Yates's shuffle from the inside out: each draw is read before it is replaced.
  auto* const values = address_of(order).host<int64_t>();
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t other = below(values[i], i + 1);
    values[i] = values[other];
    values[other] = i;
  }
  return order;
}

}  // namespace upslope
