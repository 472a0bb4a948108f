#include "kernels/cpu/fused/strip_pass.h"

#include <algorithm>
#include <map>

#include "kernels/cpu/fused/portable_loops.h"
#include "kernels/cpu/fused/strip_steps.h"

namespace upslope::cpu {
namespace {

using Home = TileValue::Home;
using Kind = TileOperation::Kind;

class PassBuilder {
 public:
  PassBuilder(const TileCode& code, const FusedTiling& tiling, const Placements& placements,
              DType compute, bool has_columns)
      : code_(code), placements_(placements.values), compute_(compute), has_columns_(has_columns) {
    pass_.item_bytes = static_cast<int64_t>(item_size(compute));
    pass_.dense_columns = has_columns ? tiling.columns().chunk : 1;
  }

  // Nothing if a native loop cannot be had.
  std::optional<StripPass> run(const std::vector<StepDraft>& drafts,
                               std::span<const Prefetch> prefetches) && {
    for (const StepDraft& draft : drafts) {
      for (const TileOperation* operation : draft.operations) {
        for (const int operand : operation->operands) last_reader_[operand] = &draft;
      }
    }
    const auto shares = share_prefetches(drafts, prefetches);
    for (size_t i = 0; i < drafts.size(); ++i) {
      pass_.steps.push_back(drafts[i].is_native ? native_step(drafts[i], shares[i])
                                                : scalar_step(*drafts[i].operations[0], shares[i]));
      if (drafts[i].is_native && !pass_.steps.back().native) return std::nullopt;
      release_operands(drafts[i]);
    }
    return std::move(pass_);
  }

 private:
  bool is_temporary(int value) const { return code_.values[value].home == Home::strip; }
  int64_t item_of(int value) const {
    return static_cast<int64_t>(item_size(code_.values[value].dtype));
  }
  // A pass with one value for each row runs along the rows.
  bool is_broadcast(int value) const {
    const Placement& place = placements_[value];
    return !is_temporary(value) && (has_columns_ ? place.column_stride : place.row_stride) == 0;
  }

  int add_place(int value, int64_t offset) {
    const int64_t row_stride = placements_[value].row_stride;
    const int64_t item = item_of(value);
    if (row_stride != (is_broadcast(value) ? 0 : pass_.dense_columns)) pass_.dense_columns = 0;
    pass_.places.push_back({value, offset, row_stride * item, is_broadcast(value) ? 0 : item});
    return static_cast<int>(pass_.places.size() - 1);
  }

  int place_of(int value) {
    const auto [entry, is_new] = place_of_.try_emplace(value);
    if (!is_new) return entry->second;
    if (!is_temporary(value)) return entry->second = add_place(value, 0);
    if (free_strips_.empty()) {
      free_strips_.push_back(static_cast<int>(pass_.places.size()));
      pass_.places.push_back({.offset = pass_.scratch_bytes});
      pass_.scratch_bytes += kStripBytes;
    }
    entry->second = free_strips_.back();
    free_strips_.pop_back();
    return entry->second;
  }

  void release_operands(const StepDraft& draft) {
    for (const TileOperation* operation : draft.operations) {
      for (const int value : operation->operands) {
        if (!is_temporary(value) || last_reader_[value] != &draft) continue;
        if (const auto entry = place_of_.extract(value)) free_strips_.push_back(entry.mapped());
      }
    }
  }

  int place_of(const Prefetch& prefetch) {
    const auto [entry, is_new] = upcoming_.try_emplace(prefetch.value);
    if (is_new) entry->second = add_place(prefetch.value, prefetch.ahead);
    return entry->second;
  }

  // A scalar loop can fetch all of one operand. The native loops share the rest.
  static std::vector<std::vector<Prefetch>> share_prefetches(const std::vector<StepDraft>& drafts,
                                                             std::span<const Prefetch> prefetches) {
    std::vector<Prefetch> left(prefetches.begin(), prefetches.end());
    std::vector<std::vector<Prefetch>> shares(drafts.size());
    std::vector<size_t> costs;
    for (size_t i = 0; i < drafts.size(); ++i) {
      costs.push_back(drafts[i].is_native ? drafts[i].operations.size() : 0);
      const auto first = std::ranges::find(left, 0, &Prefetch::quarter);
      if (drafts[i].is_native || left.end() - first < 4) continue;
      shares[i] = {*first};
      left.erase(first, first + 4);
    }
    const std::vector<size_t> counts = share_out(left.size(), costs);
    auto next = left.begin();
    for (size_t i = 0; i < drafts.size(); next += counts[i++])
      shares[i].insert(shares[i].end(), next, next + counts[i]);
    return shares;
  }

  StripPass::Step scalar_step(const TileOperation& operation, std::span<const Prefetch> share) {
    const int result = operation.results[0];
    const bool accumulates = operation.kind == Kind::accumulate;
    StripPass::Step step{
        .loop = portable_loop(operation, accumulates && is_broadcast(result), compute_),
        .result = place_of(result),
        .is_dense = is_temporary(result)};
    for (const int operand : operation.operands) {
      step.operands.push_back(place_of(operand));
      step.is_dense &= is_temporary(operand);
    }
    if (accumulates) step.operands.push_back(step.result);
    if (!share.empty()) step.upcoming = place_of(share[0]);
    return step;
  }

  int read(int value, VectorCode& body) {
    for (const TileOperation& operation : code_.operations) {
      if (operation.stage > 0) break;
      if (operation.kind == Kind::constant && operation.results[0] == value)
        return body.constant(operation.constant);
    }
    return body.add(is_broadcast(value) ? VectorOp::broadcast : VectorOp::load, {},
                    place_of(value));
  }

  StripPass::Step native_step(const StepDraft& draft, std::span<const Prefetch> share) {
    VectorCode body(compute_);
    std::map<int, int> vectors;
    for (const TileOperation* operation : draft.operations) {
      SmallVector<int, 3> operands;
      for (const int value : operation->operands) {
        if (!vectors.contains(value)) vectors[value] = read(value, body);
        operands.push_back(vectors[value]);
      }
      const int result = operation->results[0];
      if (operation->kind == Kind::accumulate && is_broadcast(result)) {
        body.add(VectorOp::sum, operands, place_of(result));
        continue;
      }
      if (operation->kind == Kind::accumulate) operands.push_back(read(result, body));
      vectors[result] = operation->kind == Kind::accumulate ? body.add(VectorOp::add, operands)
                        : operation->rounds_to ? body.round_to(*operation->rounds_to, operands[0])
                                               : body.apply(operation->op, operands);
      if (!is_temporary(result) || last_reader_[result] != &draft)
        body.add(VectorOp::store, {vectors[result]}, place_of(result));
    }
    std::vector<LoopPrefetch> prefetches;
    prefetches.reserve(share.size());
    for (const Prefetch& prefetch : share)
      prefetches.push_back({place_of(prefetch), item_of(prefetch.value), prefetch.quarter});
    return {.native = NativeLoop::of(body, prefetches)};
  }

  const TileCode& code_;
  const std::vector<Placement>& placements_;
  DType compute_;
  bool has_columns_;
  StripPass pass_;
  std::map<int, const StepDraft*> last_reader_;
  std::map<int, int> place_of_;
  std::map<int, int> upcoming_;  // the places that are prefetched
  std::vector<int> free_strips_;
};

void run_scalar_step(const StripPass::Step& step, const LoopOperand* places, int64_t rows,
                     int64_t columns) {
  LoopOperand operands[3];
  for (size_t i = 0; i < step.operands.size(); ++i) operands[i] = places[step.operands[i]];
  if (step.is_dense) columns *= std::exchange(rows, 1);
  const LoopOperand& result = places[step.result];
  step.loop(operands, {const_cast<std::byte*>(result.data), result.row_bytes, rows, columns},
            step.upcoming ? places[*step.upcoming].data : nullptr);
}

}  // namespace

void StripPass::run(std::byte* const* tiles, std::byte* scratch, int64_t rows,
                    int64_t columns) const {
  if (columns == dense_columns) columns *= std::exchange(rows, 1);
  const bool is_one_loop = steps.size() == 1 && steps[0].native;
  const int64_t capacity = item_bytes == 4 ? kStripBytes / 4 : kStripBytes / 8;
  const int64_t width = is_one_loop ? columns : std::min(columns, capacity);
  const int64_t height = is_one_loop ? rows : capacity / width;
  SmallVector<LoopOperand, 32> strips(places.size());
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      const int64_t strip_rows = std::min(height, rows - row);
      const int64_t strip_columns = std::min(width, columns - column);
      LoopOperand* strip = strips.data();
      for (const auto& [value, offset, row_bytes, column_bytes] : places) {
        *strip++ =
            value < 0 ? LoopOperand{scratch + offset, strip_columns * item_bytes, false}
                      : LoopOperand{tiles[value] + offset + row * row_bytes + column * column_bytes,
                                    row_bytes, column_bytes == 0};
      }
      for (const Step& step : steps) {
        if (step.native) {
          step.native->run(strips.data(), strip_rows, strip_columns);
        } else {
          run_scalar_step(step, strips.data(), strip_rows, strip_columns);
        }
      }
    }
  }
}

StripPass assemble(std::span<const TileOperation> operations, std::span<const Prefetch> prefetches,
                   const TileCode& code, const FusedTiling& tiling, const Placements& placements,
                   DType compute) {
  const PassBuilder start(code, tiling, placements, compute,
                          (operations[0].covers & kColumns) != 0);
  std::optional<StripPass> pass =
      PassBuilder(start).run(fewest_steps(operations, code), prefetches);
  return *(pass ? std::move(pass) : PassBuilder(start).run(one_step_each(operations), prefetches));
}

}  // namespace upslope::cpu
