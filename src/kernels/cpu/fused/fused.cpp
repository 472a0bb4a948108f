// tiling.h explains the terms. Everything but the addresses is decided while preparing.
#include "kernels/cpu/fused/fused.h"

#include <algorithm>
#include <cstring>

#include "core/threads.h"
#include "kernels/cpu/fused/scheduling.h"
#include "kernels/cpu/fused/strip_pass.h"
#include "kernels/cpu/reduce/reduce.h"
#include "kernels/cpu/reduce/reduce_loops.h"

namespace upslope::cpu {
namespace {

using Home = TileValue::Home;
using Kind = TileOperation::Kind;

// One pass over a tile.
struct Pass {
  TileOperation operation;  // its first
  StripPass strips;
  TileCopy copy = nullptr;
  ReduceLoops reduce{};
};

// Adds up the tasks' partial sums, into an output.
struct FinalSum {
  KernelPtr kernel;
  int64_t offset;
  size_t output;
};

// What a task knows as it runs.
struct Cursor {
  Ints indices;  // of each loop
  int64_t rows = 1;
  int64_t columns = 1;
  std::byte* scratch = nullptr;
  SmallVector<std::byte*, 128> starts;  // of each value, at the first tile
  SmallVector<std::byte*, 128> tiles;   // and at this one
};

class FusedKernel final : public Kernel {
 public:
  FusedKernel(const FusedProblem& problem, const Operands& operands, FusedTiling tiling,
              const TileCode& code)
      : tiling_(std::move(tiling)),
        values_(code.values),
        places_(code, tiling_, problem.compute),
        item_(static_cast<int64_t>(item_size(problem.compute))),
        slots_(std::min<int64_t>(max_threads(), tiling_.tasks)),
        scratch_bytes_(places_.scratch_bytes) {
    add_passes(code, problem.compute);
    for (size_t id = 0; id < values_.size(); ++id) {
      if (!places_.values[id].steps.empty()) moving_.push_back(id);
      if (values_[id].home == Home::partial_sums) add_final_sums(problem, operands, id);
    }
  }

  size_t scratch_bytes() const override {
    size_t bytes = slots_ * scratch_bytes_;
    for (const FinalSum& sum : final_sums_) bytes = std::max(bytes, sum.kernel->scratch_bytes());
    return all_partial_sums_bytes() + bytes;
  }

  void run(const Launch& launch) const override {
    const Address scratch = launch.scratch + all_partial_sums_bytes();
    parallel_for(tiling_.tasks, [&](int64_t task, int slot) {
      const int64_t share = slots_ == tiling_.tasks ? task : slot;
      run_task(launch, task, scratch.host() + share * scratch_bytes_);
    });
    for (const auto& [kernel, offset, output] : final_sums_) {
      const Address sums = launch.scratch + offset;
      kernel->run({{&sums, 1}, launch.outputs.subspan(output, 1), scratch, launch.stream});
    }
  }

 private:
  int64_t all_partial_sums_bytes() const { return tiling_.tasks * places_.partial_sums_bytes; }

  void add_passes(const TileCode& code, DType compute) {
    const auto prefetches = plan_prefetches(code, tiling_, places_);
    for (std::span rest(code.operations); !rest.empty();) {
      const TileOperation& first = rest.front();
      const size_t count =
          std::ranges::upper_bound(rest, first.pass, {}, &TileOperation::pass) - rest.begin();
      while (std::ssize(stage_starts_) <= first.stage) stage_starts_.push_back(passes_.size());
      Pass& pass = passes_.emplace_back(Pass{.operation = first});
      if (first.runs_on_strips()) {
        pass.strips =
            assemble(rest.first(count), prefetches[first.pass], code, tiling_, places_, compute);
        scratch_bytes_ =
            std::max(scratch_bytes_, places_.scratch_bytes + pass.strips.scratch_bytes);
      } else if (first.kind == Kind::reduce) {
        pass.reduce = reduce_loops(first.reduction, compute);
      } else {
        pass.copy =
            tile_copy(first.kind == Kind::copy ? values_[first.operands[0]].dtype : DType::float64,
                      values_[first.results[0]].dtype);
      }
      rest = rest.subspan(count);
    }
    stage_starts_.push_back(passes_.size());
  }

  // Its axes are the tasks, and then the loops along which the sums vary.
  void add_final_sums(const FusedProblem& problem, const Operands& operands, size_t id) {
    const auto& [kept, compute, home, step] = values_[id];
    auto value = std::ssize(operands.inputs);
    for (size_t before = 0; before < step; ++before) value += problem.steps[before].result_count();
    ProgramPtr finish;
    if (problem.steps[step].reduction == Reduction::mean) {
      const auto count = static_cast<double>(tiling_.elements_in(tiling_.all & ~kept));
      finish = make_program("mean", 1, Expr::input(0) / count);
    }
    for (size_t output = 0; output < problem.results.size(); ++output) {
      if (problem.results[output] != value) continue;
      Layout from{compute, {tiling_.tasks}, {places_.partial_sums_bytes / item_}};
      Layout to{operands.outputs[output].dtype, {1}, {0}};
      for (size_t loop = tiling_.loops.size(); loop-- > 0;) {
        if ((kept >> loop & 1) == 0) continue;
        for (Layout* layout : {&from, &to}) layout->sizes.push_back(tiling_.loops[loop].size);
        from.strides.push_back(places_.values[id].steps[loop] / item_);
        to.strides.push_back(tiling_.loops[loop].strides[operands.inputs.size() + output]);
      }
      const ReduceProblem sum{Reduction::sum, from.sizes, {0}, compute, identity_program(), finish};
      final_sums_.push_back(
          {prepare_reduce(sum, {{from}, {to}}), places_.values[id].offset, output});
    }
  }

  void run_task(const Launch& launch, int64_t task, std::byte* scratch) const {
    std::byte* const sums = launch.scratch.host() + task * places_.partial_sums_bytes;
    std::memset(sums, 0, places_.partial_sums_bytes);
    Cursor cursor{.indices = Ints(tiling_.loops.size(), 0), .scratch = scratch};
    const size_t inputs = launch.inputs.size();
    for (size_t id = 0; id < values_.size(); ++id) {
      const auto& [varies, dtype, home, index] = values_[id];
      cursor.starts.push_back(
          home != Home::operand
              ? (home == Home::partial_sums ? sums : scratch) + places_.values[id].offset
              : (index < inputs ? launch.inputs[index] : launch.outputs[index - inputs]).host());
    }
    cursor.tiles = cursor.starts;
    run_stages(0, 1, cursor, true);

    const int64_t first = task * tiling_.blocks_per_task;
    int64_t rest = first;
    for (size_t loop = 0; loop < tiling_.loops.size(); ++loop) {
      if ((tiling_.reduced >> loop & 1) != 0) continue;
      const int64_t chunks = ceil_div(tiling_.loops[loop].size, tiling_.loops[loop].chunk);
      cursor.indices[loop] = rest % chunks * tiling_.loops[loop].chunk;
      rest /= chunks;
    }
    locate(cursor);
    for (int64_t left = std::min(tiling_.blocks_per_task, tiling_.blocks - first); left > 0;
         --left) {
      run_block(cursor);
      advance(cursor, ~tiling_.reduced);
    }
  }

  void run_block(Cursor& cursor) const {
    const int stages = static_cast<int>(stage_starts_.size() - 1);
    if (tiling_.tiles_per_block == 1) return run_stages(1, stages, cursor, true);
    for (int stage = 1; stage < stages; ++stage) {
      run_stages(stage, stage + 1, cursor, true);
      if (!is_sweep(stage)) continue;
      while (advance(cursor, tiling_.reduced)) run_stages(stage, stage + 1, cursor, false);
    }
  }

  // Goes to the next chunk of these loops. Returns false if they start over instead.
  bool advance(Cursor& cursor, LoopSet loops) const {
    bool has_moved = false;
    for (size_t loop = 0; loop < tiling_.loops.size() && !has_moved; ++loop) {
      if ((loops >> loop & 1) == 0) continue;
      int64_t& index = cursor.indices[loop];
      index += tiling_.loops[loop].chunk;
      has_moved = index < tiling_.loops[loop].size;
      if (!has_moved) index = 0;
    }
    locate(cursor);
    return has_moved;
  }

  void locate(Cursor& cursor) const {
    const Ints& indices = cursor.indices;
    cursor.columns = std::min(tiling_.columns().chunk, tiling_.columns().size - indices[0]);
    cursor.rows = std::min(tiling_.rows().chunk, tiling_.rows().size - indices[1]);
    for (const size_t id : moving_) {
      const Ints& steps = places_.values[id].steps;
      int64_t offset = indices[0] * steps[0] + indices[1] * steps[1];
      for (size_t loop = 2; loop < indices.size(); ++loop) offset += indices[loop] * steps[loop];
      cursor.tiles[id] = cursor.starts[id] + offset;
    }
  }

  Tile tile_of(int id, const Cursor& cursor) const {
    return {cursor.tiles[id], places_.values[id].row_stride, places_.values[id].column_stride};
  }

  void run_stages(int first, int end, Cursor& cursor, bool is_first_tile) const {
    for (size_t index = stage_starts_[first]; index < stage_starts_[end]; ++index) {
      const Pass& pass = passes_[index];
      const TileOperation& operation = pass.operation;
      const int64_t rows = (operation.covers & kRows) != 0 ? cursor.rows : 1;
      const int64_t columns = (operation.covers & kColumns) != 0 ? cursor.columns : 1;
      if (operation.runs_on_strips()) {
        pass.strips.run(cursor.tiles.data(), cursor.scratch + places_.scratch_bytes, rows, columns);
      } else if (operation.kind == Kind::reduce) {
        reduce(pass, cursor, is_first_tile);
      } else {
        double number = operation.constant;
        pass.copy(operation.kind == Kind::copy ? tile_of(operation.operands[0], cursor)
                                               : Tile{reinterpret_cast<std::byte*>(&number), 0, 0},
                  tile_of(operation.results[0], cursor), rows, columns);
      }
    }
  }

  // Along the loops of the tile that the result does not vary along.
  void reduce(const Pass& pass, const Cursor& cursor, bool is_first) const {
    const auto& results = pass.operation.results;
    const Partials total{cursor.tiles[results[0]], cursor.tiles[results.back()]};
    const Partials spare{cursor.scratch + places_.spare_offsets[0],
                         cursor.scratch + places_.spare_offsets[1]};
    Terms terms{tile_of(pass.operation.operands[0], cursor)};
    const auto fold = [&](ReduceLoops::Start start, int64_t rows, int64_t columns, int64_t count) {
      start(terms, rows, columns, 0, is_first ? total : spare);
      if (!std::exchange(is_first, false)) pass.reduce.merge(total, spare, count);
    };
    const LoopSet kept = values_[results[0]].varies;
    const int64_t rows = cursor.rows;
    const int64_t columns = cursor.columns;
    if ((kept & kColumns) != 0) return fold(pass.reduce.each_column, rows, columns, columns);
    if ((kept & kRows) != 0) return fold(pass.reduce.each_row, rows, columns, rows);
    if (terms.row_stride == columns) return fold(pass.reduce.each_row, 1, rows * columns, 1);
    for (int64_t row = 0; row < rows; ++row, terms.data += terms.row_stride * item_)
      fold(pass.reduce.each_row, 1, columns, 1);
  }

  FusedTiling tiling_;
  std::vector<TileValue> values_;
  Placements places_;
  int64_t item_;
  int64_t slots_;          // how many tasks may need scratch at once
  int64_t scratch_bytes_;  // for each of them
  std::vector<Pass> passes_;
  std::vector<size_t> stage_starts_;
  std::vector<size_t> moving_;  // the values whose address differs from tile to tile
  std::vector<FinalSum> final_sums_;
};

}  // namespace

KernelPtr prepare_fused(const FusedProblem& problem, const Operands& operands) {
  std::optional<FusedTiling> tiling = FusedTiling::of(problem, operands);
  if (!tiling) return nullptr;
  TileCode code = lower(problem, operands, *tiling);
  schedule(code, *tiling);
  return std::make_unique<FusedKernel>(problem, operands, *std::move(tiling), code);
}

}  // namespace upslope::cpu
