// Each value becomes a key: an integer whose ascending order is the wanted one. A key and its
// position are then packed into one int64, so that any sort of those is stable.
#include "kernels/cpu/reduce/sort.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <numeric>

#include "core/threads.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/simd/independent.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/sort.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/vector-inl.h"

#ifndef UPSLOPE_SORT_ONCE
#define UPSLOPE_SORT_ONCE
namespace upslope::cpu {
namespace {

// Highway's quicksort takes half a microsecond however short the list is.
constexpr int64_t kLongestCounted = 64;
// Short rows of which few elements are wanted are sorted side by side, a row in each lane.
constexpr int64_t kLongestSideBySide = 256;
constexpr int64_t kMostSideBySide = 16;

void quicksort(int64_t* list, int64_t count) {
  thread_local const hwy::Sorter sorter;
  sorter(list, count, hwy::SortAscending());
}

// Integers often have a small range. Up to two passes of a radix sort then beat the quicksort.
constexpr int kMaxDigitBits = 11;
bool may_use_radix(const SortProblem& problem) {
  return !is_floating(problem.dtype) && problem.length >= 512;
}

// Writes each item(i) to `sorted`, in the stable order of digit(i), which has that many bits.
template <typename Digit, typename Item>
void counting_sort(int64_t count, int bits, Digit digit, Item item, int64_t* __restrict sorted) {
  int64_t places[1 << kMaxDigitBits];
  std::fill_n(places, 1 << bits, 0);
  for (int64_t i = 0; i < count; ++i) ++places[digit(i)];
  std::exclusive_scan(places, places + (1 << bits), places, int64_t{0});
  for (int64_t i = 0; i < count; ++i) sorted[places[digit(i)]++] = item(i);
}

// The positions of the values in sorted order, where each (value ^ flipped) - lowest has `bits`
// bits.
void radix_sort(const int64_t* values, int64_t flipped, int64_t lowest, int bits, int64_t count,
                int64_t* positions, int64_t* scratch) {
  const auto key = [=](int64_t i) { return (values[i] ^ flipped) - lowest; };
  if (bits <= kMaxDigitBits) return counting_sort(count, bits, key, std::identity(), positions);
  const int low_bits = bits / 2;
  counting_sort(
      count, low_bits, [=](int64_t i) { return key(i) & ((1 << low_bits) - 1); },
      [=](int64_t i) { return i << kMaxDigitBits | key(i) >> low_bits; }, scratch);
  counting_sort(
      count, bits - low_bits, [=](int64_t i) { return scratch[i] & ((1 << kMaxDigitBits) - 1); },
      [=](int64_t i) { return scratch[i] >> kMaxDigitBits; }, positions);
}

// How many groups bound_by_groups() makes of a row. With twice as many as the wanted elements, it
// lets 1.4 times as many through. A long row has more, to keep its vector loop busy.
int64_t group_count(const SortProblem& problem) {
  const int64_t fewest = std::clamp<int64_t>(problem.length / 256, 16, 256);
  return round_up(std::max(2 * problem.count, fewest), 16);
}

}  // namespace
}  // namespace upslope::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

// The keys of a row of T: float, double, or an integer.
template <typename T>
struct Keys {
  using Key = hwy::MakeSigned<T>;

  const T* values;
  Key flipped;  // all the bits for a descending order, and the sign for an unsigned type

  HWY_INLINE Key operator[](int64_t i) const {
    Key bits;
    std::memcpy(&bits, values + i, sizeof(bits));
    if constexpr (std::is_floating_point_v<T>) {
      constexpr auto kInfinity = std::bit_cast<Key>(kHighest<T>);
      const Key magnitude = bits & kHighest<Key>;
      const Key number = bits < 0 ? -magnitude : magnitude;  // so the two zeros are equal
      bits = magnitude > kInfinity ? kHighest<Key> : number;
    }
    return bits ^ flipped;
  }
};

// Sorts distinct numbers. In a short list, each one's place is the count of those below it.
void sort_distinct(int64_t* list, int64_t count) {
  if (count > kLongestCounted) return quicksort(list, count);
  constexpr int64_t kStep = kLanes<int64_t>;
  int64_t given[kLongestCounted + 2 * kStep];
  int64_t places[kLongestCounted + 2 * kStep];
  std::fill_n(std::copy_n(list, count, given), 2 * kStep, 0);
  for (int64_t first = 0; first < count; first += 2 * kStep) {
    const Vector<int64_t> own[] = {load(given + first), load(given + first + kStep)};
    Vector<int64_t> below[] = {splat<int64_t>(0), splat<int64_t>(0)};
    for (int64_t i = 0; i < count; ++i) {
      for (int half = 0; half < 2; ++half) {
        const auto is_below = hn::Lt(splat(given[i]), own[half]);
        below[half] = hn::Sub(below[half], hn::VecFromMask(Tag<int64_t>(), is_below));
      }
    }
    for (int half = 0; half < 2; ++half) store(below[half], places + first + half * kStep);
  }
  for (int64_t i = 0; i < count; ++i) list[places[i]] = given[i];
}

// Sorts ascending positions by their keys. If IsWhole, they are 0 to count - 1 and are not read.
template <bool IsWhole, typename T>
void sort_positions(Keys<T> keys, int64_t* __restrict positions, int64_t count,
                    int64_t* radix_scratch = nullptr) {
  const auto position = [&](int64_t i) HWY_ATTR { return IsWhole ? i : positions[i]; };
  const int position_bits = std::bit_width(static_cast<uint64_t>(position(count - 1)));
  // A key that is too wide for the room that is left loses its low bits.
  int64_t lowest = kLowest<typename Keys<T>::Key>;
  int key_bits = 8 * sizeof(T);
  if (key_bits + position_bits > 63) {
    int64_t highest = lowest = keys[position(0)];
    for (int64_t i = 1; i < count; ++i) {
      const int64_t key = keys[position(i)];
      lowest = std::min(lowest, key);
      highest = std::max(highest, key);
    }
    if (!IsWhole && lowest == highest) return;
    key_bits = std::bit_width(static_cast<uint64_t>(highest) - lowest);
  }
  if constexpr (std::is_same_v<T, int64_t>) {
    if (radix_scratch != nullptr && key_bits <= 2 * kMaxDigitBits)
      return radix_sort(keys.values, keys.flipped, lowest, key_bits, count, positions,
                        radix_scratch);
  }
  const int dropped_bits = std::max(key_bits + position_bits - 63, 0);
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t key = static_cast<uint64_t>(keys[position(i)]) - lowest;
    positions[i] = static_cast<int64_t>(key >> dropped_bits << position_bits) | position(i);
  }
  sort_distinct(positions, count);

  const int64_t mask = (int64_t{1} << position_bits) - 1;
  if (dropped_bits == 0) {
    for (int64_t i = 0; i < count; ++i) positions[i] &= mask;
    return;
  }
  // Keys that tie without their low bits have a smaller range, and are sorted again.
  for (int64_t first = 0, end = 0; first < count; first = end) {
    const int64_t last_of_tie = positions[first] | mask;
    for (; end < count && positions[end] <= last_of_tie; ++end) positions[end] &= mask;
    if (end - first > 1) sort_positions<false>(keys, positions + first, end - first);
  }
}

// A bound that at least `count` keys do not exceed. The row is dealt into groups, and the bound is
// the `count`th lowest of their minima.
template <typename T>
auto bound_by_groups(Keys<T> keys, const SortProblem& problem, int64_t* scratch) {
  using Key = typename Keys<T>::Key;
  const int64_t length = problem.length;
  const int64_t groups = group_count(problem);
  auto* const minima = reinterpret_cast<Key*>(scratch + length);
  for (int64_t i = 0; i < groups; ++i) minima[i] = keys[i];
  for (int64_t first = groups; first < length; first += groups) {
    const int64_t count = std::min(groups, length - first);
    UPSLOPE_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) minima[i] = std::min(minima[i], keys[first + i]);
  }
  sort_positions<true>(Keys<Key>{minima, 0}, scratch, groups);
  return minima[scratch[problem.count - 1]];
}

// The same, but only with high probability: a quantile of a sample, plus two standard deviations.
template <typename T>
auto bound_by_sample(Keys<T> keys, const SortProblem& problem) {
  using Key = typename Keys<T>::Key;
  constexpr int64_t kSamples = 48;
  Key sample[kSamples];
  int64_t order[kSamples];
  for (int64_t i = 0; i < kSamples; ++i) sample[i] = keys[i * problem.length / kSamples];
  sort_positions<true>(Keys<Key>{sample, 0}, order, kSamples);
  return sample[order[std::min(problem.count * kSamples / problem.length + 6, kSamples - 1)]];
}

// Lists the positions of the keys up to `bound`, but for some that cannot be among the `count`
// lowest. Returns how many there are.
template <typename T, typename Key>
int64_t find_candidates(Keys<T> keys, Key bound, const SortProblem& problem,
                        int64_t* __restrict candidates) {
  const int64_t length = problem.length;
  constexpr int64_t kBlock = 32;
  int64_t found = 0;
  Key limit = bound;
  for (int64_t first = 0; first < length; first += kBlock) {
    if (found >= problem.count) {  // a key that ties with the bound now comes too late
      if (bound == kLowest<Key>) break;
      limit = bound - 1;
    }
    Key block[kBlock];
    if (first + kBlock > length) {
      for (int64_t i = first; i < length; ++i) {
        candidates[found] = i;
        found += keys[i] <= limit ? 1 : 0;
      }
      break;
    }
#pragma GCC unroll 1
    for (int64_t i = 0; i < kBlock; ++i) block[i] = keys[first + i];
    uint64_t hits = 0;
    for (int64_t i = 0; i < kBlock; i += kLanes<Key>) {
      uint8_t bits[8] = {};
      hn::StoreMaskBits(Tag<Key>(), hn::Not(hn::Lt(splat(limit), load(block + i))), bits);
      hits |= std::bit_cast<uint64_t>(bits) << i;
    }
    for (; hits != 0; hits &= hits - 1) candidates[found++] = first + std::countr_zero(hits);
  }
  return found;
}

// Leaves the first `count` positions at the start of the scratch.
template <typename T>
void sort_first(Keys<T> keys, const SortProblem& problem, int64_t* scratch) {
  int64_t found = 0;
  if (problem.length >= std::max(12 * problem.count, 2 * group_count(problem))) {
    found = find_candidates(keys, bound_by_groups(keys, problem, scratch), problem, scratch);
  } else if (problem.length > kLongestCounted && 3 * problem.count < 2 * problem.length) {
    found = find_candidates(keys, bound_by_sample(keys, problem), problem, scratch);
  }
  if (found >= problem.count) return sort_positions<false>(keys, scratch, found);
  sort_positions<true>(keys, scratch, problem.length);
}

// An insertion sort of up to a vector of rows, which keeps only the first `count` places.
template <typename T>
void sort_side_by_side(Keys<T> keys, const SortProblem& problem, int64_t rows,
                       int64_t* __restrict positions) {
  using Key = typename Keys<T>::Key;
  constexpr int64_t kWidth = kLanes<Key>;
  const int64_t length = problem.length;
  const int64_t count = problem.count;
  Key by_row[kLongestSideBySide * kWidth];
  HWY_ALIGN Key by_column[kLongestSideBySide][kWidth];
  for (int64_t i = 0; i < rows * length; ++i) by_row[i] = keys[i];
  std::fill(by_row + rows * length, by_row + kWidth * length, 0);
  for (int64_t column = 0; column < length; ++column) {
    for (int64_t row = 0; row < kWidth; ++row)
      by_column[column][row] = by_row[row * length + column];
  }

  HWY_ALIGN Key best[kMostSideBySide + 1][kWidth];
  HWY_ALIGN Key places[kMostSideBySide + 1][kWidth];
  for (int64_t column = 0; column < length; ++column) {
    const Vector<Key> key = load(by_column[column]);
    Vector<Key> moving = key;
    Vector<Key> moving_place = splat(static_cast<Key>(column));
    const int64_t filled = std::min(column, count);
    for (int64_t slot = 0; slot < filled; ++slot) {
      const Vector<Key> old = load(best[slot]);
      const Vector<Key> old_place = load(places[slot]);
      const auto moves = hn::Lt(key, old);
      store(hn::IfThenElse(moves, moving, old), best[slot]);
      store(hn::IfThenElse(moves, moving_place, old_place), places[slot]);
      moving = hn::IfThenElse(moves, old, moving);
      moving_place = hn::IfThenElse(moves, old_place, moving_place);
    }
    store(moving, best[filled]);
    store(moving_place, places[filled]);
  }
  for (int64_t slot = 0; slot < count; ++slot) {
    for (int64_t row = 0; row < rows; ++row) positions[row * count + slot] = places[slot][row];
  }
}

template <typename T>
void sort_rows_of(Keys<T> keys, const SortProblem& problem, int64_t rows, int64_t* positions,
                  int64_t* scratch) {
  constexpr int64_t kWidth = kLanes<typename Keys<T>::Key>;
  const auto [dtype, length, count, descending] = problem;
  if (length == 1) {
    std::fill_n(positions, rows, 0);
    return;
  }
  while (rows > 0) {
    const bool is_side_by_side =
        length <= kLongestSideBySide && count <= kMostSideBySide && 2 * rows >= kWidth;
    const int64_t taken = is_side_by_side ? std::min(rows, kWidth) : 1;
    if (is_side_by_side) {
      sort_side_by_side(keys, problem, taken, positions);
    } else if (count < length) {
      sort_first(keys, problem, scratch);
      std::copy_n(scratch, count, positions);
    } else {
      sort_positions<true>(keys, positions, length, may_use_radix(problem) ? scratch : nullptr);
    }
    keys.values += taken * length;
    positions += taken * count;
    rows -= taken;
  }
}

}  // namespace

void sort_any_rows(const SortProblem& problem, const void* values, int64_t rows, int64_t* positions,
                   int64_t* scratch) {
  const DType dtype = problem.dtype;
  const int flipped = problem.descending ? -1 : 0;
  const auto sort = [&](auto keys)
                        HWY_ATTR { sort_rows_of(keys, problem, rows, positions, scratch); };
  if (dtype == DType::float32) return sort(Keys<float>{static_cast<const float*>(values), flipped});
  if (dtype == DType::float64)
    return sort(Keys<double>{static_cast<const double*>(values), flipped});
  const int64_t sign = dtype == DType::uint64 ? kLowest<int64_t> : 0;
  sort(Keys<int64_t>{static_cast<const int64_t*>(values), flipped ^ sign});
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(sort_any_rows);

// A whole row is sorted where it ends up. Otherwise there is room for candidates, then minima.
int64_t SortProblem::scratch_size() const {
  if (count == length) return may_use_radix(*this) ? length : 0;
  return length + std::min(group_count(*this), length / 2);
}

void sort_rows(const SortProblem& problem, const void* values, int64_t rows, int64_t* positions,
               int64_t* scratch) {
  HWY_DYNAMIC_DISPATCH(sort_any_rows)(problem, values, rows, positions, scratch);
}

KernelPtr prepare_argsort(const Operands& operands, bool descending) {
  const DType dtype = operands.inputs[0].dtype;
  const SortProblem problem{dtype, operands.inputs[0].sizes.back(),
                            operands.outputs[0].sizes.back(), descending};
  const int64_t rows = operands.outputs[0].count() / problem.count;
  const int64_t row_bytes = problem.length * static_cast<int64_t>(item_size(dtype));
  const int64_t per_task = std::bit_floor<uint64_t>(ceil_div(kTaskElements, problem.length));
  const int64_t tasks = ceil_div(rows, per_task);
  const int64_t buffers = std::min<int64_t>(tasks, max_threads());
  const auto run = [=](const Launch& launch) {
    parallel_for(tasks, [&](int64_t task, int slot) {
      const int64_t first = task * per_task;
      const int64_t buffer = buffers == tasks ? task : slot;
      sort_rows(problem, (launch.inputs[0] + first * row_bytes).host(),
                std::min(per_task, rows - first),
                launch.outputs[0].host<int64_t>() + first * problem.count,
                launch.scratch.host<int64_t>() + buffer * problem.scratch_size());
    });
  };
  return kernel_of(run, buffers * problem.scratch_size() * sizeof(int64_t));
}

}  // namespace upslope::cpu
#endif
