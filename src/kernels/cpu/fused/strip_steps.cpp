#include "kernels/cpu/fused/strip_steps.h"

#include <algorithm>
#include <map>

#include "kernels/cpu/fused/native/vector_code.h"

namespace upslope::cpu {

std::vector<StepDraft> one_step_each(std::span<const TileOperation> operations) {
  std::vector<StepDraft> drafts;
  drafts.reserve(operations.size());
  for (const TileOperation& operation : operations) drafts.push_back({{&operation}});
  return drafts;
}

// Native loops have the even levels, and scalar loops the odd ones. A scalar loop runs as early as
// it can and the rest as late, so that few results pass through memory. But a result that outlives
// the strip may overwrite what an earlier operation reads, so none of those moves past it.
std::vector<StepDraft> fewest_steps(std::span<const TileOperation> operations,
                                    const TileCode& code) {
  const auto overwrites = [&](const TileOperation& operation) {
    return operation.kind == TileOperation::Kind::apply &&
           code.values[operation.results[0]].home != TileValue::Home::strip;
  };
  std::vector<int> levels;
  std::map<int, int> made_at;
  int highest = 0;
  for (const TileOperation& operation : operations) {
    int level = overwrites(operation) ? highest : 0;
    for (const int operand : operation.operands) level = std::max(level, made_at[operand]);
    if ((level % 2 == 0) != VectorCode::can_apply(operation.op)) ++level;
    levels.push_back(made_at[operation.results[0]] = level);
    highest = std::max(highest, level);
  }
  std::map<int, int> first_read;
  int limit = highest;
  for (size_t i = operations.size(); i-- > 0;) {
    const auto read = first_read.find(operations[i].results[0]);
    if (overwrites(operations[i])) {
      limit = levels[i];
    } else if (levels[i] % 2 == 0 && read != first_read.end()) {
      levels[i] = std::min(read->second, limit) / 2 * 2;
    }
    for (const int operand : operations[i].operands) {
      int& first = first_read.try_emplace(operand, levels[i]).first->second;
      first = std::min(first, levels[i]);
    }
  }
  std::vector<StepDraft> drafts;
  for (int level = 0; level <= highest; ++level) {
    const size_t start = drafts.size();
    for (size_t i = 0; i < operations.size(); ++i) {
      if (levels[i] != level) continue;
      if (drafts.size() == start || level % 2 == 1) drafts.push_back({.is_native = level % 2 == 0});
      drafts.back().operations.push_back(&operations[i]);
    }
  }
  return drafts;
}

}  // namespace upslope::cpu
