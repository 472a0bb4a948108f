#include "kernels/cpu/gemm/quantized_sums.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/gemm/quantized_loops.h"
#include "kernels/problems.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kMaxShortWords = 16;
// A task's weights stay in the cache, and it writes a page or more of each row.
constexpr int64_t kSumColumns = 1024;
constexpr int64_t kSumsInTask = 64 * 1024;

}  // namespace

KernelPtr prepare_direct_sums(const TiledProblem& problem) {
  if (problem.k > kMaxShortWords || problem.n < 2 * kPanelWidth) return nullptr;
  const MicrokernelSet& kernels =
      quantized_microkernels(problem.op, problem.dtype, problem.int16_products);
  const int64_t task_rows = round_up(kSumsInTask / std::min(problem.n, kSumColumns), kernels.mr);
  const int64_t down = ceil_div(problem.m, task_rows);
  const int64_t panel_bytes = problem.k * kPanelWidth * kWordBytes;

  return kernel_of([=, &kernels](const Launch& launch) {
    const auto excess = static_cast<uint32_t>(kernels.input_shift -
                                              *launch.inputs[kQuantizedXZero].host<uint8_t>());
    const auto* weight_sums = launch.inputs[kQuantizedSums].host<uint32_t>();
    const std::byte* weights = launch.inputs[kQuantizedWeights].host();
    parallel_for(down * ceil_div(problem.n, kSumColumns), [&](int64_t task, int) {
      const int64_t left = task / down * kSumColumns;
      const int64_t width = std::min(kSumColumns, problem.n - left);
      const int64_t top = task % down * task_rows;
      const int64_t bottom = std::min(top + task_rows, problem.m);
      // The accumulators start from the zero-point correction.
      uint32_t corrections[kSumColumns];
      for (int64_t i = 0; i < width; ++i) corrections[i] = excess * weight_sums[left + i];
      std::fill(corrections + width, corrections + round_up(width, kPanelWidth), 0);

      const std::byte* rows[MicrokernelSet::kMaxRows];
      int32_t ragged[MicrokernelSet::kMaxRows][kBlockColumns];  // microkernels store whole vectors
      TileInput input{.rows = rows, .taps = 1, .kc = problem.k, .prefetch = weights};
      for (int64_t row = top; row < bottom; row += kernels.mr) {
        const int64_t height = std::min(kernels.mr, bottom - row);
        for (int64_t i = 0; i < height; ++i)
          rows[i] = launch.inputs[kQuantizedX].host() + (row + i) * problem.k * kWordBytes;
        for (int64_t column = 0; column < width; column += kernels.nr) {
          const int64_t columns = std::min(kernels.nr, width - column);
          const bool is_ragged = (columns & (kernels.lanes - 1)) != 0;
          const int64_t first = left + column;
          int32_t* out = launch.outputs[0].host<int32_t>() + row * problem.n + first;
          input.weights = {.data = weights + first / kPanelWidth * panel_bytes +
                                   first % kPanelWidth * kWordBytes,
                           .panel_stride = panel_bytes};
          kernels.for_tile(height, columns)(
              input, {.out = reinterpret_cast<std::byte*>(is_ragged ? ragged[0] : out),
                      .out_stride = (is_ragged ? kBlockColumns : problem.n) * kWordBytes,
                      .base = reinterpret_cast<std::byte*>(corrections + column)});
          for (int64_t i = 0; is_ragged && i < height; ++i)
            std::copy_n(ragged[i], columns, out + i * problem.n);
        }
      }
    });
  });
}

}  // namespace upslope::cpu
