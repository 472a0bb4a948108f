#include "kernels/cpu/fused/scheduling.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <span>

#include "kernels/scalar_cost.h"

namespace upslope::cpu {
namespace {

using Home = TileValue::Home;
using Kind = TileOperation::Kind;

// Drops what nothing reads, and moves each temporary into the first sweep that reads it, so that
// fewer wait in between. Within a stage, the operations that cover less come first, and
// copies to the outputs last, where they cut no pass in two.
void order_operations(TileCode& code) {
  constexpr int kNever = INT32_MAX;
  std::vector<int> first_read(code.values.size(), kNever);
  for (TileOperation& operation : std::views::reverse(code.operations)) {
    const int result = operation.results[0];
    if (code.values[result].home == Home::scratch) {
      const int needed = std::min(first_read[result], first_read[operation.results.back()]);
      const bool can_wait = operation.kind == Kind::apply || operation.kind == Kind::copy;
      if (needed == kNever || (can_wait && is_sweep(operation.stage))) operation.stage = needed;
    }
    for (const int operand : operation.operands)
      first_read[operand] = std::min(first_read[operand], operation.stage);
  }
  std::erase_if(code.operations, [](const TileOperation& each) { return each.stage == kNever; });
  std::ranges::stable_sort(code.operations, {}, [&](const TileOperation& operation) {
    const bool is_store =
        operation.kind == Kind::copy && code.values[operation.results[0]].home == Home::operand;
    return std::tuple(operation.stage, is_store, operation.covers & kTileLoops);
  });
}

// A tile that waits for a later sweep costs a store and room in the cache. One that is only a step
// or two from an input is computed again instead.
class Recomputer {
 public:
  Recomputer(TileCode& code, const FusedTiling& tiling)
      : code_(code), tiling_(tiling), given_(std::exchange(code.operations, {})) {}

  void run() {
    for (size_t index = 0; index < given_.size(); ++index) {
      TileOperation operation = given_[index];
      for (int& operand : operation.operands) {
        const auto source = producers_.find(operand);
        if (operation.runs_on_strips() && source != producers_.end() &&
            given_[source->second].stage < operation.stage && is_cheap(operand, kMaxSteps)) {
          operand = repeat(operand, operation.stage);
        }
      }
      if (operation.kind == Kind::apply && is_whole(operation.results[0]))
        producers_[operation.results[0]] = index;
      code_.operations.push_back(std::move(operation));
    }
  }

 private:
  static constexpr int kMaxSteps = 2;

  bool is_whole(int value) const { return code_.values[value].varies == tiling_.all; }

  bool is_cheap(int value, int steps) const {
    if (code_.values[value].home == Home::operand) return steps < kMaxSteps;
    if (steps == 0 || !producers_.contains(value)) return false;
    const TileOperation& operation = given_[producers_.at(value)];
    const auto whole = [&](int operand) { return is_whole(operand); };
    return cycles_of(operation.op) <= 1 && std::ranges::count_if(operation.operands, whole) == 1 &&
           is_cheap(*std::ranges::find_if(operation.operands, whole), steps - 1);
  }

  int repeat(int value, int stage) {
    if (!is_whole(value) || code_.values[value].home == Home::operand) return value;
    if (const auto found = repeats_.find({value, stage}); found != repeats_.end())
      return found->second;
    TileOperation operation = given_[producers_.at(value)];
    for (int& operand : operation.operands) operand = repeat(operand, stage);
    operation.stage = stage;
    operation.results = {static_cast<int>(code_.values.size())};
    code_.values.push_back(TileValue(code_.values[value]));
    code_.operations.push_back(operation);
    return repeats_[{value, stage}] = operation.results[0];
  }

  TileCode& code_;
  const FusedTiling& tiling_;
  const std::vector<TileOperation> given_;
  std::map<int, size_t> producers_;  // of whole tiles, in `given_`
  std::map<std::pair<int, int>, int> repeats_;
};

void find_passes(TileCode& code) {
  std::vector<int> writer(code.values.size(), -1);
  const TileOperation* previous = nullptr;
  for (TileOperation& operation : code.operations) {
    if (previous != nullptr) {
      const bool continues = previous->runs_on_strips() && operation.runs_on_strips() &&
                             previous->stage == operation.stage &&
                             ((previous->covers ^ operation.covers) & kTileLoops) == 0;
      operation.pass = previous->pass + (continues ? 0 : 1);
    }
    previous = &operation;
    for (const auto& values :
         {std::span<const int>(operation.operands), std::span<const int>(operation.results)}) {
      for (const int id : values) {
        if (code.values[id].home == Home::strip && writer[id] != operation.pass)
          code.values[id].home = Home::scratch;
      }
    }
    const int result = operation.results[0];
    if (operation.kind != Kind::apply || code.values[result].home != Home::scratch) continue;
    code.values[result].home = Home::strip;
    writer[result] = operation.pass;
  }
}

}  // namespace

void schedule(TileCode& code, const FusedTiling& tiling) {
  order_operations(code);
  Recomputer(code, tiling).run();
  find_passes(code);
}

}  // namespace upslope::cpu
