#include <algorithm>

#include "kernels/cpu/elementwise/paired_loops.h"
#include "kernels/cpu/fused/lowering.h"

namespace upslope::cpu {
namespace {

using Home = TileValue::Home;
using Kind = TileOperation::Kind;

class Combiner {
 public:
  Combiner(TileCode& code, const FusedTiling& tiling, DType compute)
      : code_(code), tiling_(tiling), compute_(compute), loops_(*scalar_loops(compute)) {}

  void run() {
    drop_unread();
    for (TileOperation& operation : code_.operations) select_by_comparison(operation);
    drop_unread();
    for (TileOperation& operation : code_.operations) {
      operation.kind == Kind::loop ? pair(operation) : sum_products(operation);
    }
    drop_unread();
  }

 private:
  // Also finds each value's producer, and counts its readers.
  void drop_unread() {
    readers_.assign(code_.values.size(), 0);
    const auto is_needed = [&](int value) {
      return readers_[value] > 0 || code_.values[value].home != Home::scratch;
    };
    std::vector<TileOperation> kept;
    for (auto operation = code_.operations.rbegin(); operation != code_.operations.rend();
         ++operation) {
      if (std::ranges::none_of(operation->results, is_needed)) continue;
      for (const int operand : operation->operands) ++readers_[operand];
      kept.push_back(*operation);
    }
    code_.operations.assign(kept.rbegin(), kept.rend());
    producers_.assign(code_.values.size(), nullptr);
    for (const TileOperation& operation : code_.operations)
      producers_[operation.results[0]] = &operation;
  }

  // The plain loop that makes one of the reader's operands, if it could as well run with the
  // reader. It cannot if it reads an input that an output in between may have overwritten.
  const TileOperation* movable(const TileOperation& reader, size_t place) const {
    const TileOperation* inner = producers_[reader.operands[place]];
    if (inner == nullptr || inner->kind != Kind::loop || inner->stage != reader.stage ||
        inner->covers != reader.covers ||
        inner->loop != loops_.plain[static_cast<size_t>(inner->op)] ||
        code_.values[inner->results[0]].home != Home::scratch) {
      return nullptr;
    }
    const auto is_whole_operand = [&](int value) {
      return code_.values[value].home == Home::operand && code_.values[value].varies == tiling_.all;
    };
    const bool may_be_overwritten = std::ranges::any_of(inner->operands, is_whole_operand) &&
                                    std::any_of(inner, &reader, [&](const auto& each) {
                                      return is_whole_operand(each.results[0]);
                                    });
    return may_be_overwritten ? nullptr : inner;
  }

  void select_by_comparison(TileOperation& operation) const {
    using enum ScalarOp;
    const TileOperation* test = operation.op == where ? movable(operation, 0) : nullptr;
    if (test == nullptr || test->op < eq || test->op > le) return;
    const bool is_negated = test->op == ne;
    operation.loop = loops_.selecting[static_cast<size_t>(is_negated ? eq : test->op)];
    operation.operands = {test->operands[0], test->operands[1],
                          operation.operands[is_negated ? 2 : 1],
                          operation.operands[is_negated ? 1 : 2]};
  }

  void pair(TileOperation& outer) const {
    if (outer.op == ScalarOp::where &&
        outer.loop != loops_.selecting[static_cast<size_t>(ScalarOp::lt)]) {
      return;
    }
    for (size_t place = 0; place < outer.operands.size(); ++place) {
      const TileOperation* inner = movable(outer, place);
      if (inner == nullptr || readers_[outer.operands[place]] != 1) continue;
      const ScalarLoop loop = paired_loop(compute_, outer.op, inner->op, static_cast<int>(place));
      if (loop == nullptr) continue;
      outer.operands.erase(place);
      SmallVector<int, 5> operands = inner->operands;
      operands.append(outer.operands.begin(), outer.operands.end());
      outer.operands = operands;
      outer.loop = loop;
      return;
    }
  }

  void sum_products(TileOperation& sum) const {
    if ((sum.kind != Kind::reduce_row && sum.kind != Kind::reduce_tile) ||
        sum.reduction != Reduction::sum) {
      return;
    }
    const TileOperation* product = movable(sum, 0);
    const auto has_columns = [&](int value) {
      return (code_.values[value].varies & kColumns) != 0;
    };
    if (product != nullptr && product->op == ScalarOp::mul && readers_[sum.operands[0]] == 1 &&
        std::ranges::all_of(product->operands, has_columns)) {
      sum.operands = product->operands;
    }
  }

  TileCode& code_;
  const FusedTiling& tiling_;
  DType compute_;
  const ScalarLoops& loops_;
  std::vector<int> readers_;
  std::vector<const TileOperation*> producers_;
};

}  // namespace

void combine_operations(TileCode& code, const FusedTiling& tiling, DType compute) {
  Combiner(code, tiling, compute).run();
}

}  // namespace upslope::cpu
