#include "kernels/cpu/movement/index_loops.h"

#include <array>
#include <utility>

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/cpu/movement/bytes.h"
#include "kernels/cpu/movement/convert.h"
#include "kernels/cpu/simd/independent.h"

#ifndef UPSLOPE_INDEX_LOOPS_ONCE
#define UPSLOPE_INDEX_LOOPS_ONCE
namespace upslope::cpu {
namespace {

// Each move takes an element of the data and a pick.
struct Read {
  template <typename T>
  static void move(T& element, T& pick) {
    pick = element;
  }
};

struct Take {
  template <typename T>
  static void move(T& element, T& pick) {
    pick = std::exchange(element, 0);
  }
};

struct Write {
  template <typename T>
  static void move(T& element, T& pick) {
    element = pick;
  }
};

template <Combine How>
struct Accumulate {
  template <typename T>
  [[gnu::always_inline]] static void move(T& element, T& pick) {
    // Integers add and multiply as unsigned ones, which wrap.
    constexpr bool kWraps = How == Combine::add || How == Combine::multiply;
    using Integer = std::conditional_t<kWraps || std::is_unsigned_v<T>, uint64_t, int64_t>;
    using Number = std::conditional_t<kIsHalf<T>, float,
                                      std::conditional_t<std::is_floating_point_v<T>, T, Integer>>;
    const auto old = convert<Number>(element);
    const auto value = convert<Number>(pick);
    if constexpr (kWraps) {
      element = convert<T>(How == Combine::add ? old + value : old * value);
    } else {
      const bool wins = How == Combine::min ? value < old : old < value;
      element = convert<T>(wins || std::isnan(value) ? value : old);
    }
  }
};

template <typename T, typename Move>
[[gnu::always_inline]] inline void move_runs(const Runs& runs) {
  auto* const data = reinterpret_cast<T*>(runs.data);
  auto* const picks = reinterpret_cast<T*>(runs.picks);
  if (runs.length == 1 && runs.pick_offsets == nullptr) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < runs.count; ++i) Move::move(data[runs.data_offsets[i]], picks[i]);
    return;
  }
  if (runs.length == 1) {
    for (int64_t i = 0; i < runs.count; ++i)
      Move::move(data[runs.data_offsets[i]], picks[runs.pick_offsets[i]]);
    return;
  }
  const bool is_dense = runs.data_stride == 1 && runs.pick_stride == 1;
  for (int64_t i = 0; i < runs.count; ++i) {
    T* const here = data + runs.data_offsets[i];
    T* const pick = picks + (runs.pick_offsets != nullptr ? runs.pick_offsets[i] : i);
    if (!is_dense) {
      for (int64_t j = 0; j < runs.length; ++j) {
        Move::move(here[j * runs.data_stride], pick[j * runs.pick_stride]);
      }
    } else if constexpr (std::is_same_v<Move, Read>) {
      copy_bytes(pick, here, runs.length * sizeof(T));
    } else if constexpr (std::is_same_v<Move, Write>) {
      copy_bytes(here, pick, runs.length * sizeof(T));
    } else {
      UPSLOPE_INDEPENDENT
      for (int64_t j = 0; j < runs.length; ++j) Move::move(here[j], pick[j]);
    }
  }
}

}  // namespace
}  // namespace upslope::cpu
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/movement/index_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// Returns whether every index is in range. It has no branches, so that it vectorises.
bool add_offsets(Lookup lookup, const int64_t* places, const int64_t* from, int64_t* to,
                 int64_t count) {
  const auto size = static_cast<uint64_t>(lookup.size);
  uint64_t signs = 0;
  const auto position_of = [&](int64_t index) HWY_ATTR {
    const uint64_t position = index + (size & (index >> 63));
    signs |= position | (size - 1 - position);
    return position;
  };
  // Along a dense axis nothing is multiplied, which few targets can do to vectors of int64.
  if (places == nullptr && lookup.stride == 1) {
    UPSLOPE_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) to[i] = from[i] + position_of(lookup.indices[i]);
  } else if (places == nullptr) {
    UPSLOPE_INDEPENDENT
    for (int64_t i = 0; i < count; ++i)
      to[i] = from[i] + position_of(lookup.indices[i]) * lookup.stride;
  } else {
    for (int64_t i = 0; i < count; ++i)
      to[i] = from[i] + position_of(lookup.indices[places[i]]) * lookup.stride;
  }
  return signs >> 63 == 0;
}

template <typename T>
void add_runs(Runs runs) {
  move_runs<T, Accumulate<Combine::add>>(runs);
}

// Gradients are sums of floats, so only those loops are compiled for each target.
MoveLoop float_add_loop(DType dtype) {
  if (dtype == DType::float16) return add_runs<Float16>;
  if (dtype == DType::bfloat16) return add_runs<BFloat16>;
  return dtype == DType::float32 ? add_runs<float> : add_runs<double>;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(add_offsets);
HWY_EXPORT(float_add_loop);

namespace {

template <typename T, typename Move>
void move_loop(Runs runs) {
  move_runs<T, Move>(runs);
}

template <typename Move>
MoveLoop loop_over_bits(DType dtype) {
  return for_bits_of(dtype, []<typename T>(T) -> MoveLoop { return move_loop<T, Move>; });
}

template <Combine How>
MoveLoop accumulate_loop(DType dtype) {
  static constexpr auto kLoops =
      std::apply([]<typename... T>(T...) { return std::array{&move_loop<T, Accumulate<How>>...}; },
                 ElementTypes{});
  return kLoops.at(static_cast<size_t>(dtype));
}

}  // namespace

void add_looked_up(const Lookup& lookup, const int64_t* places, const int64_t* from, int64_t* to,
                   int64_t count) {
  if (HWY_DYNAMIC_DISPATCH(add_offsets)(lookup, places, from, to, count)) return;
  const auto index = [&](int64_t i) { return lookup.indices[places != nullptr ? places[i] : i]; };
  int64_t i = 0;
  while (i + 1 < count && -lookup.size <= index(i) && index(i) < lookup.size) ++i;
  fail("index {} is out of range for an axis of size {}", index(i), lookup.size);
}

MoveLoop gather_loop(DType dtype) { return loop_over_bits<Read>(dtype); }
MoveLoop take_loop(DType dtype) { return loop_over_bits<Take>(dtype); }

MoveLoop scatter_loop(DType dtype, Combine combine) {
  if (combine == Combine::replace) return loop_over_bits<Write>(dtype);
  if (combine == Combine::add) {
    return is_floating(dtype) ? HWY_DYNAMIC_DISPATCH(float_add_loop)(dtype)
                              : accumulate_loop<Combine::add>(dtype);
  }
  if (combine == Combine::multiply) return accumulate_loop<Combine::multiply>(dtype);
  return combine == Combine::min ? accumulate_loop<Combine::min>(dtype)
                                 : accumulate_loop<Combine::max>(dtype);
}

}  // namespace upslope::cpu
#endif
