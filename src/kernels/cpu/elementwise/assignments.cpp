#include "kernels/cpu/elementwise/assignments.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/elementwise/elementwise.h"

namespace upslope::cpu {

void run_assignments(std::span<const Assignment> assignments, DType compute, const DTypes& dtypes,
                     const Tiles& operands, int64_t count) {
  std::vector<Evaluator> evaluators;
  constexpr int64_t kLength = 1024;  // all of the operands then stay in the first-level cache
  for (const auto& [target, program] : assignments)
    evaluators.emplace_back(*program, compute, dtypes, dtypes[target]);
  parallel_for(ceil_div(count, kTaskElements), [&](int64_t task, int) {
    Registers registers;
    Tiles tiles(operands.size());
    const int64_t end = std::min(count, (task + 1) * kTaskElements);
    for (int64_t start = task * kTaskElements; start < end; start += kLength) {
      for (size_t i = 0; i < operands.size(); ++i) tiles[i] = operands[i].from(0, start, dtypes[i]);
      for (size_t i = 0; i < evaluators.size(); ++i) {
        evaluators[i].run(tiles.data(), tiles[assignments[i].target], 1,
                          std::min(kLength, end - start), registers);
      }
    }
  });
}

}  // namespace upslope::cpu
