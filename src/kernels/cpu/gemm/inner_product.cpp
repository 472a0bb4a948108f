#include "kernels/cpu/gemm/inner_product.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/threads.h"
#include "kernels/cpu/gemm/inner_product_loops.h"

namespace upslope::cpu {
namespace {

// A block's copy should leave room in the L2 cache, but its rows must repay fetching the weights.
constexpr int64_t kCopyBytes = 640 << 10;
constexpr int64_t kMinBlockRows = 66;
constexpr int64_t kMaxBlockRows = 200;

constexpr int64_t kMinRows = 8;
constexpr int64_t kMinTapLength = 32;

// A column's error grows with the ratio of its size to the typical one, either way. This is the
// largest ratio of their mean squares.
constexpr float kMaxColumnRatio = 256;
// Many zeros mean that a column picks or ignores inputs on purpose, which the plain sum does
// exactly.
constexpr float kMaxZeroShare = 0.125F;
// Keeps the weights' products far from overflow and underflow.
constexpr float kMinPower = 1e-12F;
constexpr float kMaxPower = 1e12F;

bool has_addition_pipes() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");  // Intel's AVX-512 additions share the multiply-adds' pipes
#else
  return false;
#endif
}

// What is derived from each matrix of weights. From `power` on, the members are offsets in floats.
struct Summary {
  explicit Summary(const TiledProblem& problem)
      : k_blocks(problem.taps, problem.k, kc_for(problem.k)),
        depth(problem.taps * problem.k),
        columns(round_up(problem.n, kInnerProductColumns)),
        is_fast(k_powers + depth),
        corrections(round_up(is_fast + columns / kInnerProductColumns, kPanelWidth)),
        size(corrections + k_blocks.count() * columns) {}

  // Nearly equal blocks, each of whole cache lines and whole groups of six.
  static int64_t kc_for(int64_t k) {
    return k <= kInnerProductKc ? kInnerProductKc
                                : round_up(ceil_div(k, ceil_div(k, kInnerProductKc)), 48);
  }

  KBlocks k_blocks;
  int64_t depth;
  int64_t columns;

  int64_t power = 0;     // see InnerProductLoops::scale_rows
  int64_t k_powers = 1;  // likewise
  int64_t is_fast;       // for each strip, 1 or 0
  int64_t corrections;   // [K block, column]
  int64_t size;
};

void summarize(const InnerProductLoops& loops, const TiledProblem& problem, const Summary& summary,
               const float* weights, float* out) {
  const int64_t depth = summary.depth;
  std::fill_n(out, summary.size, 0.0F);
  std::vector<float> powers(summary.columns);
  std::vector<float> zeros(summary.columns);
  std::vector<float> k_squares(depth * kPanelWidth);
  for (int64_t column = 0; column < problem.n; column += kPanelWidth) {
    for (int64_t index = 0; index < summary.k_blocks.count(); ++index) {
      const KBlock block = summary.k_blocks.at(index);
      const int64_t k = block.tap * problem.k + block.k;
      PanelSums sums;
      loops.sum_panel(weights + column * depth + k * kPanelWidth, block.taps * block.kc, sums,
                      &k_squares[k * kPanelWidth]);
      for (int64_t i = 0; i < kPanelWidth; ++i) {
        out[summary.corrections + index * summary.columns + column + i] = sums.corrections[i];
        powers[column + i] += sums.squares[i] / static_cast<float>(depth);
        zeros[column + i] += sums.zeros[i] / static_cast<float>(depth);
      }
    }
  }
  const double total = std::accumulate(k_squares.begin(), k_squares.end(), 0.0);
  if (!std::isfinite(total)) return;
  std::vector<float> sorted(powers.begin(), powers.begin() + problem.n);
  std::ranges::nth_element(sorted, sorted.begin() + problem.n / 2);
  const float power = sorted[problem.n / 2];
  if (power < kMinPower || power > kMaxPower) return;

  out[summary.power] = power;
  for (int64_t k = 0; k < depth; ++k) {
    const float* squares = &k_squares[k * kPanelWidth];
    out[summary.k_powers + k] =
        static_cast<float>(std::accumulate(squares, squares + kPanelWidth, 0.0) * depth / total);
  }
  std::fill_n(out + summary.is_fast, summary.columns / kInnerProductColumns, 1.0F);
  for (int64_t column = 0; column < problem.n; ++column) {
    const float ratio = powers[column] / power;
    if (ratio > kMaxColumnRatio || ratio * kMaxColumnRatio < 1 || zeros[column] > kMaxZeroShare)
      out[summary.is_fast + column / kInnerProductColumns] = 0;
  }
}

class InnerProduct final : public StripMethod {
 public:
  explicit InnerProduct(const TiledProblem& problem)
      : loops_(*inner_product_loops()), k_(problem.k), summary_(problem) {}

  Sizes sizes() const override {
    const int64_t rows = kCopyBytes / (summary_.depth * int64_t{sizeof(float)});
    return {.nr = kInnerProductColumns,
            .kc = Summary::kc_for(k_),
            .max_rows = std::clamp(rows, kMinBlockRows, kMaxBlockRows),
            .block_columns = kBlockColumns};
  }

  int64_t copy_bytes(int64_t m) const override { return m * int64_t{sizeof(ScaledRow)}; }

  void copy_rows(const RowBlock& rows, const std::byte* const* table) const override {
    const float* summary = summary_of(rows);
    loops_.scale_rows(rows, table, summary[summary_.power],
                      summary + summary_.k_powers + rows.k_block.tap * k_ + rows.k_block.k);
  }

  void multiply(const RowBlock& rows, const Strip& strip) const override {
    const float* summary = summary_of(rows);
    const bool is_fast = summary[summary_.is_fast + strip.column / kInnerProductColumns] != 0;
    const int64_t first = summary_.corrections + rows.k_index * summary_.columns + strip.column;
    loops_.multiply(rows, strip, is_fast ? summary + first : nullptr);
  }

 private:
  const float* summary_of(const RowBlock& rows) const {
    return rows.launch.inputs.back().host<float>() + rows.group * summary_.size;
  }

  const InnerProductLoops& loops_;
  int64_t k_;
  Summary summary_;
};

}  // namespace

// Fitted on a Zen 5. The copy is spread over the columns, and a tile's ends over K.
double inner_product_share(const TiledProblem& problem) {
  if (inner_product_loops() == nullptr || !has_addition_pipes() || problem.m < kMinRows ||
      problem.k < kMinTapLength) {
    return INFINITY;
  }
  const int64_t depth = problem.taps * problem.k;
  const bool is_cached = problem.m * (problem.n + depth) * int64_t{sizeof(float)} <= 2 * kCopyBytes;
  const double copy = (problem.taps > 1 ? 20.0 : 12.0) / static_cast<double>(problem.n);
  return 0.74 + (copy + 12.0 / static_cast<double>(depth)) * (is_cached ? 0.9 : 1.4);
}

KernelPtr prepare_inner_product(const TiledProblem& problem, std::shared_ptr<const RowSource> rows,
                                Epilogue epilogue) {
  KernelPtr kernel = prepare_strips(problem, std::move(rows), std::move(epilogue),
                                    std::make_unique<InnerProduct>(problem));
  const Summary summary(problem);
  const auto make = [&loops = *inner_product_loops(), problem, summary](const Launch& launch) {
    const int64_t entries = summary.depth * round_up(problem.n, kPanelWidth);
    parallel_for(problem.groups, [&](int64_t group, int) {
      summarize(loops, problem, summary, launch.inputs[0].host<float>() + group * entries,
                launch.outputs[0].host<float>() + group * summary.size);
    });
  };
  kernel->derive({.input = 1,
                  .tag = fmt::format("inner_product_{}_{}_{}", problem.taps, problem.k, problem.n),
                  .layout = contiguous_layout(DType::float32, {problem.groups, summary.size}),
                  .make = kernel_of(make),
                  .is_extra = true});
  return kernel;
}

}  // namespace upslope::cpu
