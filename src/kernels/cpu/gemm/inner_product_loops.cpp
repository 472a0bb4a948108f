#include "kernels/cpu/gemm/inner_product_loops.h"

#include <algorithm>
#include <array>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/inner_product_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/gemm/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3
namespace {

using Floats = Vector<float>;
constexpr int64_t kWidth = kLanes<float>;
constexpr int64_t kGroup = 6;
// Two vectors of sums for each, six of weights, three inputs and two factors take 31 registers.
constexpr int kMaxRows = 10;

// A row's large values may meet weights that are this much weaker than the typical ones, in mean
// square. Beyond that, the error would be large beside the row's products.
constexpr float kMaxMismatch = 64;
// Within these, no square, product or scale overflows or loses bits.
constexpr float kMinSquares = 1e-20F;
constexpr float kMaxSquares = 1e20F;

// The sign of x[k] x[k + 1] in a row's correction. It repeats after three vectors.
constexpr auto kSigns = [] {
  std::array<float, 3 * kWidth> signs{};
  for (size_t k = 0; k < signs.size(); k += kGroup) {
    signs[k] = 1;
    signs[k + 3] = -1;
  }
  return signs;
}();

HWY_INLINE float sum_of(Floats values) { return hn::GetLane(hn::SumOfLanes(Tag<float>(), values)); }

void sum_panel(const float* weights, int64_t kc, PanelSums& sums, float* k_squares) {
  const auto at_k = [&](int64_t k) HWY_ATTR { return load(weights + k * kPanelWidth); };
  Floats corrections = splat(0.0F);
  Floats squares = corrections;
  Floats zeros = corrections;
  for (int64_t k = 0; k < kc; ++k, k_squares += kPanelWidth) {
    const Floats square = hn::Mul(at_k(k), at_k(k));
    squares = hn::Add(squares, square);
    store(hn::Add(load(k_squares), square), k_squares);
    zeros = hn::Add(zeros, hn::IfThenElseZero(hn::Eq(at_k(k), splat(0.0F)), splat(1.0F)));
  }
  for (int64_t k = 0; k + kGroup <= kc; k += kGroup) {
    corrections = hn::MulAdd(at_k(k), at_k(k + 1), corrections);
    corrections = hn::NegMulAdd(at_k(k + 3), at_k(k + 4), corrections);
  }
  store(corrections, sums.corrections);
  store(squares, sums.squares);
  store(zeros, sums.zeros);
}

// The power of two that is nearest to the square root.
HWY_INLINE float rough_root(float value) {
  const int exponent = (std::bit_cast<int32_t>(value) >> 23) - 126;
  return std::bit_cast<float>(((exponent >> 1) + 127) << 23);
}

struct RowSums {
  float squares;
  float weighted;  // the squares, each times its k's power
  float correction;
};

HWY_INLINE RowSums sum_row(const float* values, int64_t count, const float* k_powers) {
  // Three of each, since the signs repeat after three vectors.
  Accumulators<float, 3, 3> sums(0);
  auto& [squares, weighted, neighbours] = sums.values;
  const auto add = [&](int i, Floats x, Floats next, Floats powers) HWY_ATTR {
    const Floats square = hn::Mul(x, x);
    squares[i] = hn::Add(squares[i], square);
    weighted[i] = hn::MulAdd(square, powers, weighted[i]);
    neighbours[i] = hn::MulAdd(x, next, neighbours[i]);
  };
  int64_t k = 0;
  while (k + 3 * kWidth < count) {
    UPSLOPE_UNROLL for (int i = 0; i < 3; ++i, k += kWidth) {
      add(i, load(values + k), load(values + k + 1), load(k_powers + k));
    }
  }
  const int64_t paired = count - count % kGroup;
  UPSLOPE_UNROLL for (int i = 0; i < 3; ++i, k += kWidth) {
    if (k >= count) break;
    add(i, load_first(values + k, count - k),
        load_first(values + k + 1, std::max<int64_t>(paired - k - 1, 0)),
        load_first(k_powers + k, count - k));
  }
  const auto total = [](const Floats(&parts)[3]) HWY_ATTR {
    return sum_of(hn::Add(hn::Add(parts[0], parts[1]), parts[2]));
  };
  UPSLOPE_UNROLL for (int i = 0; i < 3; ++i) {
    neighbours[i] = hn::Mul(neighbours[i], load(&kSigns[i * kWidth]));
  }
  return {total(squares), total(weighted), total(neighbours)};
}

HWY_INLINE bool is_all_zero(const float* values, int64_t count) {
  Floats bits = splat(0.0F);
  for (int64_t k = 0; k < count; k += kWidth)
    bits = hn::Or(bits, load_first(values + k, count - k));
  return hn::AllTrue(Tag<float>(), hn::Eq(bits, splat(0.0F)));
}

HWY_INLINE void copy_scaled(const float* from, int64_t count, float scale, float* to) {
  for_each_vector<float>(count, [&](int64_t k, int64_t lanes) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    store(hn::Mul(load_first(from + k, lanes), splat(scale)), to + k);
  });
}

// Each step is done for a tile's rows in turn, so that their latencies overlap.
void scale_rows(const RowBlock& rows, const std::byte* const* table, float power,
                const float* k_powers) {
  const auto [first_tap, taps, first_k, kc] = rows.k_block;
  const int64_t m = rows.m;
  const int64_t count = taps * kc;
  auto* const scaled = reinterpret_cast<ScaledRow*>(rows.copy);
  int64_t fast = 0;
  int64_t plain = m;
  for (int64_t top = 0; top < m; top += kMaxRows) {
    const int64_t height = std::min<int64_t>(kMaxRows, m - top);
    alignas(kAlignment) float gathered[kMaxRows][kInnerProductKc + kWidth];
    const float* sources[kMaxRows];
    for (int64_t i = 0; i < height; ++i) {
      sources[i] = taps > 1 ? gathered[i] : at<float>(table[top + i], 0) + first_k;
      for (int64_t tap = 0; taps > 1 && tap < taps; ++tap)
        copy_scaled(at<float>(table[tap * m + top + i], 0), kc, 1, gathered[i] + tap * kc);
    }
    RowSums sums[kMaxRows];
    for (int64_t i = 0; i < height; ++i) sums[i] = sum_row(sources[i], count, k_powers);
    for (int64_t i = 0; i < height; ++i) {
      const auto [squares, weighted, correction] = sums[i];
      const bool is_fast =
          squares >= kMinSquares && squares <= kMaxSquares && weighted * kMaxMismatch >= squares;
      const float scale = is_fast ? rough_root(power * static_cast<float>(count) / squares) : 1;
      // Such as padding. An unscale of 0 leaves no rounding error.
      const bool is_zero = squares == 0 && is_all_zero(sources[i], count);
      ScaledRow& row = scaled[is_fast || is_zero ? fast++ : --plain];
      row.correction = correction * scale * scale;
      row.unscale = is_zero ? 0 : 1 / scale;
      row.index = static_cast<int32_t>(top + i);
      copy_scaled(sources[i], count, scale, row.values);
    }
  }
  scaled[0].fast_rows = static_cast<int32_t>(fast);
}

// What the tiles of a strip share.
struct Pass {
  const float* weights[2];
  int64_t kc;
  const float* corrections;
  const TileOutput& output;
  // Each tile prefetches its share of the next strip, `prefetch_step` bytes for each group of k.
  const std::byte* prefetch;
  int64_t prefetch_panel;
  int64_t prefetch_step;
};

// For a tile whose rows are not neighbours in the output.
HWY_NOINLINE void scatter_rows(const float* sums, const ScaledRow* rows, int count, int vectors,
                               const TileOutput& top) {
  for (int row = 0; row < count; ++row) {
    TileOutput to = top;
    to.move_down(rows[row].index);
    write_ragged_tile<float>(sums + row * vectors * kWidth, 1, vectors, to);
  }
}

template <int Rows, int Vectors>
void multiply_tile(const ScaledRow* rows, Pass& pass) {
  constexpr int kRowBytes = Vectors * kWidth * sizeof(float);
  TileOutput to = pass.output;
  to.move_down(rows[0].index);
  prefetch_tile<Rows, kRowBytes, true>(to.out, to.out_stride);
  prefetch_tile<Rows, kRowBytes>(to.residual, to.residual_stride);
  Accumulators<float, Rows, Vectors> sums(0);
  const float* const panels[] = {pass.weights[0], pass.weights[1]};
  const int64_t kc = pass.kc;
  const std::byte* prefetch = pass.prefetch;
  const std::byte* line = prefetch;
  const int64_t prefetch_panel = pass.prefetch_panel;
  const int64_t prefetch_step = pass.prefetch_step;
  const auto load_weights = [&](int64_t k, Floats(&w)[Vectors]) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    UPSLOPE_UNROLL for (int i = 0; i < Vectors; ++i) w[i] = load(panels[i] + k * kPanelWidth);
  };
  const auto prefetch_some = [&]() HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    for (const std::byte* end = prefetch + prefetch_step; line < end; line += kAlignment) {
      __builtin_prefetch(line, 0, 2);
      __builtin_prefetch(line + prefetch_panel, 0, 2);
    }
    prefetch += prefetch_step;
  };
  // In assembly, since the compiler would move the additions away from their use, and spill them.
  const auto three = [&]<bool Adds>(int64_t k) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
    Floats w[3][Vectors];
    UPSLOPE_UNROLL for (int i = 0; i < 3; ++i) load_weights(k + i, w[i]);
    UPSLOPE_UNROLL for (int row = 0; row < Rows; ++row) {
      const float* values = rows[row].values + k;
      const Floats x[] = {splat(values[0]), splat(values[1]), splat(values[2])};
      UPSLOPE_UNROLL for (int i = 0; i < Vectors; ++i) {
        __m512 sum = sums.values[row][i].raw;
        __m512 a;
        __m512 b;
#define UPSLOPE_THREE(combine, accumulate)                                                        \
  asm volatile("vfmadd231ps %5, %8, %0\n" combine " %7, %3, %1\n" combine                         \
               " %6, %4, %2\n" accumulate " %1, %2, %0"                                           \
               : "+v"(sum), "=&v"(a), "=&v"(b)                                                    \
               : "v"(x[0].raw), "v"(x[1].raw), "v"(x[2].raw), "v"(w[0][i].raw), "v"(w[1][i].raw), \
                 "v"(w[2][i].raw))
        if constexpr (Adds) {
          UPSLOPE_THREE("vaddps", "vfmadd231ps");
        } else {
          UPSLOPE_THREE("vsubps", "vfnmadd231ps");
        }
#undef UPSLOPE_THREE
        sums.values[row][i].raw = sum;
      }
    }
  };

  int64_t k = 0;
  if (const float* const corrections = pass.corrections) {
    sums.for_each([&](Floats& sum, int row, int64_t column) HWY_ATTR {
      sum = hn::Sub(splat(-rows[row].correction), load(corrections + column));
    });
    for (; k + kGroup <= kc; k += kGroup) {
      prefetch_some();
      three.template operator()<true>(k);
      three.template operator()<false>(k + 3);
    }
  }
  for (; k < kc; ++k) {
    Floats w[Vectors];
    load_weights(k, w);
    if (k % kGroup == 0) prefetch_some();
    sums.for_each([&](Floats& sum, int row, int64_t column) HWY_ATTR UPSLOPE_ALWAYS_INLINE {
      sum = hn::MulAdd(splat(rows[row].values[k]), w[column / kWidth], sum);
    });
  }
  pass.prefetch = prefetch;
  sums.for_each([&](Floats& sum, int row, int64_t)
                    HWY_ATTR { sum = hn::Mul(sum, splat(rows[row].unscale)); });
  if (rows[Rows - 1].index - rows[0].index == Rows - 1) return write_tile(sums, to);
  float spilled[Rows * Vectors * kWidth];
  sums.store_at(reinterpret_cast<std::byte*>(spilled), kRowBytes);
  scatter_rows(spilled, rows, Rows, Vectors, pass.output);
}

template <int... Index>
constexpr auto tile_multipliers(std::integer_sequence<int, Index...>) {
  return std::array{&multiply_tile<Index / 2 + 1, Index % 2 + 1>...};
}

void multiply_rows(const ScaledRow* rows, int64_t count, Pass& pass) {
  static constexpr auto kMultipliers =
      tile_multipliers(std::make_integer_sequence<int, 2 * kMaxRows>());
  if (count == 0) return;
  const int64_t tiles = ceil_div(count, kMaxRows);
  const auto [height, taller] = std::div(count, tiles);
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const int64_t tile_rows = height + (tile < taller ? 1 : 0);
    kMultipliers[2 * tile_rows - (pass.output.columns > kWidth ? 1 : 2)](rows, pass);
    rows += tile_rows;
  }
}

void multiply(const RowBlock& rows, const Strip& strip, const float* corrections) {
  const auto* scaled = reinterpret_cast<const ScaledRow*>(rows.copy);
  const WeightStrip& next = strip.next;
  Pass pass{.weights = {weights_of<float>(strip.weights, 0), weights_of<float>(strip.weights, 1)},
            .kc = rows.k_block.taps * rows.k_block.kc,
            .corrections = corrections,
            .output = strip.output,
            .prefetch = next.data,
            .prefetch_panel = next.panels > 1 ? next.panel_stride : 0,
            .prefetch_step = ceil_div(kGroup * next.k_stride, ceil_div(rows.m, kMaxRows))};
  // No tile spans both kinds of row, so that its ends show whether its rows are neighbours.
  const int64_t fast = scaled[0].fast_rows;
  multiply_rows(scaled, fast, pass);
  pass.corrections = nullptr;
  multiply_rows(scaled + fast, rows.m - fast, pass);
}

}  // namespace

const InnerProductLoops* find_inner_product_loops() {
  static constexpr InnerProductLoops kLoops{
      .sum_panel = &sum_panel, .scale_rows = &scale_rows, .multiply = &multiply};
  return &kLoops;
}

#else

const InnerProductLoops* find_inner_product_loops() { return nullptr; }

#endif

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(find_inner_product_loops);

const InnerProductLoops* inner_product_loops() {
  return HWY_DYNAMIC_DISPATCH(find_inner_product_loops)();
}

}  // namespace upslope::cpu
#endif
