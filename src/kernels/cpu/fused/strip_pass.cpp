#include "kernels/cpu/fused/strip_pass.h"

#include <algorithm>
#include <bit>
#include <map>

#include "kernels/scalar_cost.h"

namespace upslope::cpu {
namespace {

using Home = TileValue::Home;
using Kind = TileOperation::Kind;

// What computes a scalar operation when the accumulator holds its first operand, or its second.
struct Forms {
  ScalarOp op;
  StripOp first;
  std::optional<StripOp> second;
};

constexpr Forms kForms[] = {
    {ScalarOp::neg, StripOp::neg},
    {ScalarOp::abs, StripOp::abs},
    {ScalarOp::relu, StripOp::relu},
    {ScalarOp::sqrt, StripOp::sqrt},
    {ScalarOp::add, StripOp::add, StripOp::add},
    {ScalarOp::sub, StripOp::sub, StripOp::reversed_sub},
    {ScalarOp::mul, StripOp::mul, StripOp::mul},
    {ScalarOp::div, StripOp::div, StripOp::reversed_div},
    {ScalarOp::minimum, StripOp::minimum},
    {ScalarOp::maximum, StripOp::maximum},
    {ScalarOp::eq, StripOp::eq, StripOp::eq},
    {ScalarOp::ne, StripOp::ne, StripOp::ne},
    {ScalarOp::lt, StripOp::lt, StripOp::reversed_lt},
    {ScalarOp::le, StripOp::le, StripOp::reversed_le},
    {ScalarOp::where, StripOp::select},
};

// An instruction whose operands are still values.
struct Draft {
  StripOp op;
  SmallVector<int, 3> operands;
  int result = -1;
  ScalarOp called = ScalarOp::input;
};

class Assembler {
 public:
  Assembler(const TileCode& code, const Placements& placements, DType compute, int64_t columns)
      : values_(code.values),
        placements_(placements.values),
        compute_(compute),
        item_(static_cast<int64_t>(item_size(compute))),
        columns_(columns) {}

  StripPass run(std::span<const TileOperation> operations, std::span<const Prefetch> prefetches) {
    has_columns_ = (operations[0].covers & kColumns) != 0;
    pass_.dense_columns = columns_;
    for (const TileOperation& operation : operations) {
      for (const int operand : operation.operands) ++readers_[operand];
    }
    for (size_t index = 0; index < operations.size(); ++index) {
      if (index + 1 < operations.size() && add_product(operations[index], operations[index + 1])) {
        ++index;
      } else {
        add(operations[index]);
      }
    }
    for (const Draft& draft : drafts_) {
      if (draft.op == StripOp::store) continue;
      for (const int operand : draft.operands) last_read_[operand] = &draft;
    }
    for (const Draft& draft : drafts_) encode(draft);
    add_prefetches(prefetches);
    return std::move(pass_);
  }

 private:
  // A pass with one value for each row runs along the rows.
  bool is_broadcast(int value) const {
    const Placement& place = placements_[value];
    return values_[value].home != Home::strip &&
           (has_columns_ ? place.column_stride : place.row_stride) == 0;
  }

  void hold(int value) {
    if (std::exchange(held_, value) != value) drafts_.push_back({StripOp::load, {value}});
  }

  // The store is dropped later if every reader finds the value in the accumulator.
  void finish(int result) {
    held_ = result;
    drafts_.push_back({StripOp::store, {result}});
  }

  // Adds a product to what the accumulator holds, which then need not be stored.
  bool add_product(const TileOperation& product, const TileOperation& sum) {
    const int id = product.results[0];
    const bool is_added = sum.op == ScalarOp::add && std::ranges::count(sum.operands, held_) == 1;
    const bool is_subtracted = sum.op == ScalarOp::sub && sum.operands[0] == held_;
    if (product.op != ScalarOp::mul || (!is_added && !is_subtracted) ||
        values_[id].home != Home::strip || readers_[id] != 1 ||
        std::ranges::count(sum.operands, id) != 1) {
      return false;
    }
    SmallVector<int, 3> factors = product.operands;
    if (is_broadcast(factors[0])) std::swap(factors[0], factors[1]);
    drafts_.push_back({is_added ? StripOp::add_product : StripOp::sub_product, factors});
    finish(sum.results[0]);
    return true;
  }

  void add(const TileOperation& operation) {
    SmallVector<int, 3> operands = operation.operands;
    const int result = operation.results[0];
    if (operation.op == ScalarOp::input) {
      hold(operands[0]);
      if (const std::optional<DType> type = operation.rounds_to)
        drafts_.push_back(
            {*type == DType::float16 ? StripOp::round_to_float16 : StripOp::round_to_bfloat16});
      if (operation.kind == Kind::apply) return finish(result);
      return drafts_.push_back(
          {is_broadcast(result) ? StripOp::sum_to : StripOp::add_to, {result}});
    }
    const Forms* forms = std::ranges::find(kForms, operation.op, &Forms::op);
    if (forms == std::end(kForms)) {
      held_ = result;
      return drafts_.push_back({StripOp::call, operands, result, operation.op});
    }
    const bool is_reversed = forms->second && operands[0] != held_ &&
                             (operands[1] == held_ || is_broadcast(operands[0]));
    if (is_reversed) std::swap(operands[0], operands[1]);
    hold(operands[0]);
    operands.erase(0);
    drafts_.push_back(operation.op == ScalarOp::mul && operands[0] == held_
                          ? Draft{StripOp::square}
                          : Draft{is_reversed ? *forms->second : forms->first, operands});
    finish(result);
  }

  uint16_t add_place(const StripPass::Place& place) {
    const int64_t row_stride = place.value < 0 ? 0 : placements_[place.value].row_stride;
    const size_t item = place.value < 0 ? 0 : item_size(values_[place.value].dtype);
    pass_.places.push_back(place);
    pass_.program.row_bytes.push_back(row_stride * static_cast<int64_t>(item));
    if (place.value >= 0 && row_stride != (is_broadcast(place.value) ? 0 : columns_))
      pass_.dense_columns = 0;
    return pass_.places.size() - 1;
  }

  uint16_t add_scratch(int64_t bytes) {
    return add_place({.offset = std::exchange(pass_.scratch_bytes, pass_.scratch_bytes + bytes)});
  }

  StripOperand operand_of(int value) {
    const bool is_strip = values_[value].home == Home::strip;
    const auto [entry, is_new] = place_of_.try_emplace(value);
    if (is_new && is_strip && !free_strips_.empty()) {
      entry->second = free_strips_.back();
      free_strips_.pop_back();
    } else if (is_new) {
      entry->second = is_strip ? add_scratch(kStripBytes) : add_place({value});
    }
    return {entry->second, is_broadcast(value),
            is_strip || is_broadcast(value) ? StripOperand::kStays : uint8_t{0}};
  }

  void encode(const Draft& draft) {
    StripInstruction instruction{.op = draft.op, .function = draft.called};
    const int first = draft.operands.empty() ? -1 : draft.operands[0];
    if (draft.op == StripOp::store && values_[first].home == Home::strip &&
        !last_read_.contains(first))
      return;
    if (draft.op == StripOp::sum_to) {
      instruction.operands[0] = {.place = add_scratch(kStripRows * kAlignment),
                                 .shift = StripOperand::kStays};
      pass_.program.sums.push_back({instruction.operands[0].place, operand_of(first).place});
    } else {
      for (size_t i = 0; i < draft.operands.size(); ++i)
        instruction.operands[i] = operand_of(draft.operands[i]);
    }
    for (const int operand : draft.operands) {
      const auto found = last_read_.find(operand);
      if (values_[operand].home != Home::strip || found == last_read_.end() ||
          found->second != &draft)
        continue;
      free_strips_.push_back(place_of_.at(operand));
      last_read_.erase(found);
    }
    if (draft.op == StripOp::call) {
      instruction.result = operand_of(draft.result);
      instruction.loop = scalar_loops(compute_)->plain[static_cast<size_t>(draft.called)];
      if (values_[draft.result].home == Home::strip && !last_read_.contains(draft.result))
        free_strips_.push_back(instruction.result.place);
    }
    pass_.program.instructions.push_back(instruction);
  }

  void add_prefetches(std::span<const Prefetch> prefetches) {
    std::map<int, uint16_t> places;
    for (const auto& [value, ahead, quarter] : prefetches) {
      const auto [entry, is_new] = places.try_emplace(value);
      if (is_new) entry->second = add_place({value, ahead});
      const int shift =
          std::countr_zero(std::max<size_t>(item_ / item_size(values_[value].dtype), 1));
      pass_.program.prefetches.push_back(
          {entry->second, static_cast<uint8_t>(shift), static_cast<uint8_t>(quarter)});
    }
    std::vector<size_t> costs;
    costs.reserve(pass_.program.instructions.size());
    for (const StripInstruction& instruction : pass_.program.instructions)
      costs.push_back(instruction.op == StripOp::call ? 2 * cycles_of(instruction.function) : 1);
    const std::vector<size_t> shares = share_out(prefetches.size(), costs);
    for (size_t i = 0; i < shares.size(); ++i) pass_.program.instructions[i].prefetches = shares[i];
  }

  const std::vector<TileValue>& values_;
  const std::vector<Placement>& placements_;
  DType compute_;
  int64_t item_;
  int64_t columns_;
  bool has_columns_ = true;
  StripPass pass_;
  std::vector<Draft> drafts_;
  int held_ = -1;  // the value in the accumulator
  std::map<int, int> readers_;
  std::map<int, const Draft*> last_read_;  // from memory
  std::map<int, uint16_t> place_of_;
  std::vector<uint16_t> free_strips_;
};

}  // namespace

StripPass assemble(std::span<const TileOperation> operations, std::span<const Prefetch> prefetches,
                   const TileCode& code, const FusedTiling& tiling, const Placements& placements,
                   DType compute) {
  const int64_t columns = (operations[0].covers & kColumns) != 0 ? tiling.columns().chunk : 1;
  return Assembler(code, placements, compute, columns).run(operations, prefetches);
}

}  // namespace upslope::cpu
