#include "ops/random.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <numbers>
#include <random>

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "core/locks.h"
#include "core/tensor.h"
#include "kernels/cpu/random.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Mutex state_mutex;
thread_local RandomState* replayed = nullptr;
thread_local const RandomStream* chosen_stream = nullptr;  // null for the shared one

RandomState& state_of(const RandomStream& stream) {
  static RandomState shared{entropy_seed(), 0};
  if (stream) return *stream;
  return replayed != nullptr ? *replayed : shared;
}

// A limit of 0 stands for 2^64.
uint64_t below(uint64_t bits, uint64_t limit) {
  if (limit == 0) return bits;
  return static_cast<uint64_t>((static_cast<__uint128_t>(bits) * limit) >> 64);
}

// What draws are turned into.
enum class DrawKind : uint8_t {
  uniform,  // takes the attribute `digits`
  normal,
  integers,  // takes `first` and `last`
  bits,      // the words as they are
  permutation,
};

// Each draw gives two words, and each word one element, or several of bits.
Dim draws_for(Dim count, const Attrs& attrs) {
  const bool is_bits = static_cast<DrawKind>(attrs.integer("kind")) == DrawKind::bits;
  return ceil_div(
      count, Dim(is_bits ? 16 / static_cast<int64_t>(item_size(attrs.get<DType>("dtype"))) : 2));
}

// Fills `count` elements with the draws from `state` on.
void fill_with_draws(Address target, int64_t count, RandomState state, const Attrs& attrs) {
  const auto kind = static_cast<DrawKind>(attrs.integer("kind"));
  const DType dtype = attrs.get<DType>("dtype");
  const auto bytes = count * static_cast<int64_t>(item_size(dtype));
  const auto draw = [&](int64_t words, FunctionRef<void(cpu::RandomWords, int64_t)> convert) {
    cpu::draw_words(state.seed, state.drawn, words, convert);
  };
  const auto draw_reals = [&](auto* out) {
    const int digits = kind == DrawKind::uniform ? static_cast<int>(attrs.integer("digits")) : 0;
    draw(count, [&](cpu::RandomWords words, int64_t start) {
      if (kind == DrawKind::normal) return cpu::to_normal(words, out + start);
      cpu::to_uniform(words, digits, out + start);
    });
  };
  if (dtype == DType::float64) return draw_reals(target.host<double>());
  if (dtype == DType::float32) return draw_reals(target.host<float>());
  auto* const integers = target.host<int64_t>();
  if (kind == DrawKind::integers) {
    const auto first = static_cast<uint64_t>(attrs.integer("first"));
    const uint64_t span = static_cast<uint64_t>(attrs.integer("last")) - first + 1;
    return draw(count, [&](cpu::RandomWords words, int64_t start) {
      std::ranges::transform(words, integers + start,
                             [=](uint64_t bits) { return first + below(bits, span); });
    });
  }
  draw(ceil_div(bytes, 8), [&](cpu::RandomWords words, int64_t start) {
    std::memcpy(target.host() + 8 * start, words.data(),
                std::min(8 * std::ssize(words), bytes - 8 * start));
  });
  // Fisher and Yates's shuffle from the inside out: each draw is read before it is replaced.
  for (int64_t i = 0; kind == DrawKind::permutation && i < count; ++i) {
    const uint64_t other = below(integers[i], i + 1);
    integers[i] = integers[other];
    integers[other] = i;
  }
}

// A draw of jitted code. Its input is a RandomState, from which it skips `offset` draws. So it is a
// pure function, and gives eager's numbers wherever the compiler moves it. No file holds it.
const Op kDrawOp{
    .name = "draw",
    .shape_rule =
        [](std::span<const TensorType>, const Attrs& attrs) {
          return TensorTypes{{attrs.get<DType>("dtype"), attrs.get<Shape>("shape")}};
        },
    .kernel =
        [](const Operands& operands, const Attrs& attrs) {
          const auto offset = static_cast<uint64_t>(attrs.integers("offset")[0]);
          return kernel_of(
              [count = operands.outputs[0].count(), offset, attrs](const Launch& launch) {
                const auto* state = launch.inputs[0].host<uint64_t>();
                fill_with_draws(launch.outputs[0], count, {state[0], state[1] + offset}, attrs);
              });
        },
};

// JitTracer::reserve_draws() for another stream, which is moved on before each compiled call.
std::pair<Tensor, Dim> reserve_from(const RandomStream& stream, JitTracer& jit, Dim draws) {
  const int64_t count = jit.fix(draws);
  const auto before = std::make_shared<RandomState>();
  return {jit.replay({.run = [=] { return to_tensor(*before = take_draws(count, stream)); },
                      .undo =
                          [=] {
                            const std::lock_guard lock(state_mutex);
                            *stream = *before;
                          }}),
          0};
}

// A tensor of the next random draws.
Tensor draw(DrawKind kind, const Shape& shape, DType dtype, Attrs attrs = {}) {
  if (eager_tracer() != nullptr)
    fail("only random numbers that come from rand and randn can be exported");
  const RandomStream stream = chosen_stream != nullptr ? *chosen_stream : nullptr;
  attrs.set("kind", static_cast<int64_t>(kind));
  attrs.set("dtype", dtype);
  Tensor result;
  if (JitTracer* jit = jit_tracer()) {
    const Dim draws = draws_for(product(shape), attrs);
    const auto [state, offset] =
        stream ? reserve_from(stream, *jit, draws) : jit->reserve_draws(draws);
    attrs.set("shape", shape);
    attrs.set("offset", Shape{offset});
    result = call_one(kDrawOp, {state}, attrs);
  } else {
    result = empty(to_sizes(shape), dtype);
    fill_with_draws(address_of(result), result.numel(),
                    take_draws(draws_for(result.numel(), attrs).number(), stream), attrs);
  }
  result.impl().storage->is_independent = true;
  return result;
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
    const int digits = significant_bits(type);
    const Tensor bits = split_mix(split_mix(key, word(stream)), arange(product(shape)));
    return reshape(cast(shifted_right(bits, 64 - digits), compute_type(type)), shape) *
           std::ldexp(1.0, -digits);
  };
  if (!is_normal) return cast(uniform(1, dtype), dtype);
  const DType real = compute_type(dtype);
  const Tensor radius = sqrt(-2 * log(1 - uniform(1, real)));
  return cast(radius * cos(2 * std::numbers::pi * uniform(2, real)), dtype);
}

RandomState random_state(const RandomStream& stream) {
  if (JitTracer* jit = jit_tracer()) jit->refuse("it reads the state of the random numbers");
  const std::lock_guard lock(state_mutex);
  return state_of(stream);
}

void set_random_state(RandomState state, const RandomStream& stream) {
  if (JitTracer* jit = jit_tracer()) jit->refuse("it seeds the random numbers; do that outside");
  const std::lock_guard lock(state_mutex);
  state_of(stream) = state;
}

RandomState take_draws(int64_t count, const RandomStream& stream) {
  const std::lock_guard lock(state_mutex);
  RandomState& state = state_of(stream);
  return {state.seed, std::exchange(state.drawn, state.drawn + count)};
}

uint64_t entropy_seed() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

Tensor to_tensor(RandomState state) { return tensor<uint64_t>({state.seed, state.drawn}); }

void manual_seed(uint64_t seed) { set_random_state({seed, 0}); }

RandomReplay::RandomReplay(RandomState state)
    : state_(state), previous_(std::exchange(replayed, &state_)) {}

RandomReplay::~RandomReplay() { replayed = previous_; }

RandomStreamScope::RandomStreamScope(RandomStream stream)
    : stream_(std::move(stream)), previous_(chosen_stream) {
  if (stream_ && eager_tracer() != nullptr)
    fail("a model has random numbers of its own; leave out the generator to export this");
  chosen_stream = &stream_;
}

RandomStreamScope::~RandomStreamScope() { chosen_stream = previous_; }

int significant_bits(DType dtype) {
  if (item_size(dtype) == 2) return dtype == DType::float16 ? 11 : 8;
  return dtype == DType::float64 ? 53 : 24;
}

Tensor draw_floats(const Shape& shape, DType dtype, bool is_normal) {
  if (!is_floating(dtype))
    fail("{}: needs a floating type, not {}; use randint", is_normal ? "randn" : "rand", dtype);
  // A uniform number has no more digits than its type, so that none rounds up to 1.
  return cast(draw(is_normal ? DrawKind::normal : DrawKind::uniform, shape, compute_type(dtype),
                   {{"digits", int64_t{significant_bits(dtype)}}}),
              dtype);
}

Tensor rand(const Ints& sizes, DType dtype) { return draw_floats(to_shape(sizes), dtype, false); }
Tensor randn(const Ints& sizes, DType dtype) { return draw_floats(to_shape(sizes), dtype, true); }

Tensor draw_integers(const char* op, int64_t first, int64_t last, const Shape& shape, DType dtype) {
  for (const int64_t bound : {first, last}) {
    if (dtype != DType::int64 && ne(cast(cast(bound, dtype), DType::int64), bound).item() != 0)
      fail("{}: {} cannot hold {}", op, dtype, bound);
  }
  return cast(draw(DrawKind::integers, shape, DType::int64, {{"first", first}, {"last", last}}),
              dtype);
}

Tensor randint(int64_t low, int64_t high, const Ints& sizes, DType dtype) {
  if (low >= high) fail("randint: low must be less than high, but they are {} and {}", low, high);
  return draw_integers("randint", low, high - 1, to_shape(sizes), dtype);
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
  const Tensor draws = draw(DrawKind::bits, x.shape(), DType::uint16);
  return elementwise(program, {x, mirror_on(device_of(x), draws), std::round(share * 65536), gain},
                     floating_type(x.dtype()));
}

Tensor randperm(int64_t count) { return draw(DrawKind::permutation, {count}, DType::int64); }

}  // namespace upslope
