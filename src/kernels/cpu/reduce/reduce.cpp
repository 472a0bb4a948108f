// reduce_tiling.h explains the terms.
#include "kernels/cpu/reduce/reduce.h"

#include <algorithm>
#include <cstring>

#include "core/dtype.h"
#include "core/threads.h"
#include "kernels/cpu/movement/copy_list.h"
#include "kernels/cpu/reduce/reduce_tiling.h"
#include "kernels/cpu/reduce/term_loader.h"

namespace upslope::cpu {
namespace {

constexpr int kMergeLevels = 10;  // enough for kMaxStepsPerPiece
constexpr size_t kMaxPartialsBytes = 2 * ReduceTiling::kMaxBlockOutputs * sizeof(int64_t);

// From (value, extra, count) to the reduction's first result.
const ProgramPtr& result_program(Reduction kind) {
  static const auto mean = make_program("mean", 3, Expr::input(0) / Expr::input(2));
  static const auto logsumexp =
      make_program("logsumexp", 3, Expr::input(0) + scalar::log1p(Expr::input(1)));
  if (kind == Reduction::mean) return mean;
  return kind == Reduction::logsumexp ? logsumexp : identity_program();
}

ProgramPtr finishing_program(const ReduceProblem& problem) {
  const ProgramPtr& result = result_program(problem.kind);
  if (!problem.finish) return result;
  const Expr value = (*result)(input_exprs(3));
  return make_program(problem.finish->name(), 3, (*problem.finish)({&value, 1}));
}

// The inputs and then the outputs, all with the problem's sizes.
SmallVector<Layout, 4> broadcast_operands(const ReduceProblem& problem, const Operands& operands) {
  SmallVector<Layout, 4> all;
  for (const Layouts* side : {&operands.inputs, &operands.outputs}) {
    for (const Layout& layout : *side) all.push_back(broadcast_layout(layout, problem.sizes));
  }
  return all;
}

size_t largest_input(const Operands& operands) {
  return std::ranges::max_element(operands.inputs, {}, &Layout::count) - operands.inputs.begin();
}

// The largest of some small integers is found in their own type, of which a vector holds more.
// Bytes stand for booleans.
ReduceProblem narrowed(ReduceProblem problem, const Operands& operands) {
  const DType given = operands.inputs[0].dtype;
  const DType dtype = given == DType::boolean ? DType::uint8 : given;
  if (problem.compute != DType::int64 || !problem.load->is_identity() ||
      operands.inputs[0].count() == 0 ||
      (item_size(dtype) > 1 && dtype != DType::int16 && dtype != DType::int32)) {
    return problem;
  }
  if (problem.kind == Reduction::sum && given == DType::boolean && !problem.finish &&
      operands.outputs[0].dtype == DType::boolean) {
    problem.kind = Reduction::max;
  }
  if (problem.kind == Reduction::max || problem.kind == Reduction::min) problem.compute = dtype;
  return problem;
}

class ReduceKernel final : public Kernel {
 public:
  ReduceKernel(const ReduceProblem& problem, const Operands& operands, std::span<const Layout> all)
      : kind_(problem.kind),
        compute_(problem.compute),
        item_(static_cast<int64_t>(item_size(compute_))),
        result_type_(finds_position(kind_) ? DType::int64
                     : is_narrow()         ? all[0].dtype
                                           : compute_),
        dtypes_(dtypes_of(all)),
        finish_program_(finishing_program(problem)),
        load_(problem, is_narrow() ? DTypes{compute_} : dtypes_),
        finish_(*finish_program_, compute_type(result_type_),
                {result_type_, result_type_, DType::int64}, operands.outputs[0].dtype),
        loops_(load_.gives_factors() ? sum_of_products_loops(compute_)
                                     : reduce_loops(kind_, compute_)),
        tiling_(all, largest_input(operands), problem.axes,
                {.tile_elements = load_.capacity(),
                 .block_outputs = std::min(ReduceTiling::kMaxBlockOutputs, finish_.capacity()),
                 .item_bytes = item_,
                 .keeps_order = finds_position(kind_)}),
        partials_bytes_(tiling_.fold * tiling_.block_layers * tiling_.block_outputs *
                        static_cast<int64_t>(item_size(result_type_))) {}

  size_t scratch_bytes() const override {
    return tiling_.pieces == 1 ? 0 : tiling_.blocks * tiling_.pieces * 2 * partials_bytes_;
  }

  void run(const Launch& launch) const override {
    const int64_t pieces = tiling_.pieces;
    const auto saved = [&](int64_t block, int64_t piece) {
      return partials_at(launch.scratch.host(), block * pieces + piece);
    };
    const int64_t units = tiling_.blocks * pieces;
    const int64_t per_task = tiling_.pieces_per_task;
    parallel_for(ceil_div(units, per_task), [&](int64_t task, int) {
      TermLoader::Memory registers;
      alignas(kAlignment) std::byte stack[kMergeLevels * kMaxPartialsBytes];
      for (int64_t unit = task * per_task; unit < std::min(units, (task + 1) * per_task); ++unit) {
        const Block block = block_at(unit / pieces);
        reduce_piece(launch, block, unit % pieces, stack, registers);
        if (pieces == 1) {
          finish(launch, block, partials_at(stack, 0), registers[0]);
        } else {
          std::memcpy(saved(0, unit).value, stack, 2 * partials_bytes_);
        }
      }
    });
    if (pieces == 1) return;
    Registers registers;
    for (int64_t index = 0; index < tiling_.blocks; ++index) {
      const Block block = block_at(index);
      for (int64_t gap = 1; gap < pieces; gap *= 2) {
        for (int64_t piece = 0; piece + gap < pieces; piece += 2 * gap) {
          loops_.merge(saved(index, piece), saved(index, piece + gap),
                       block.layers * block.outputs);
        }
      }
      finish(launch, block, saved(index, 0), registers);
    }
  }

 private:
  struct Block {
    Ints offsets;     // of each operand, in elements
    int64_t outputs;  // in each layer
    int64_t layers;
  };

  bool is_narrow() const { return compute_ != compute_type(compute_); }

  Partials partials_at(std::byte* memory, int64_t index) const {
    return {memory + 2 * index * partials_bytes_, memory + (2 * index + 1) * partials_bytes_};
  }
  Partials skipping(Partials partials, int64_t count) const {
    return {partials.value + count * item_,
            partials.extra + count * static_cast<int64_t>(item_size(result_type_))};
  }

  Block block_at(int64_t index) const {
    const ReduceTiling& t = tiling_;
    const int64_t first = index % t.blocks_per_row * t.block_outputs;
    const int64_t layer = index / t.blocks_per_row % t.blocks_per_stack * t.block_layers;
    Block block{{},
                std::min(t.block_outputs, t.kept.size - first),
                std::min(t.block_layers, t.layers.size - layer)};
    for (size_t i = 0; i < dtypes_.size(); ++i) {
      block.offsets.push_back(first * t.kept.strides[i] + layer * t.layers.strides[i]);
    }
    t.outer_kept.add_offsets(index / t.blocks_per_row / t.blocks_per_stack, block.offsets.data());
    return block;
  }

  // Leaves the result at the bottom of the stack.
  void reduce_piece(const Launch& launch, const Block& block, int64_t piece, std::byte* stack,
                    TermLoader::Memory& registers) const {
    const Partials result = partials_at(stack, 0);
    // With no rows nothing is read, but the loops still offset the address.
    if (tiling_.steps == 0)
      return loops_.each_column({{result.value, 0, 1}}, 0, block.outputs, 0, result);
    const int64_t width = tiling_.fold * block.layers * block.outputs;
    int64_t depth = 0;
    const auto merge_top = [&] {
      --depth;
      loops_.merge(partials_at(stack, depth - 1), partials_at(stack, depth), width);
    };
    const int64_t first = piece * tiling_.steps_per_piece;
    for (int64_t done = 1; done <= std::min(tiling_.steps_per_piece, tiling_.steps - first);
         ++done) {
      reduce_step(launch, block, first + done - 1, partials_at(stack, depth++), registers);
      for (int64_t carry = done; carry % 2 == 0; carry /= 2) merge_top();
    }
    while (depth > 1) merge_top();
    for (int64_t half = tiling_.fold / 2; half > 0; half /= 2) {
      loops_.merge(result, skipping(result, half * block.outputs), half * block.outputs);
    }
  }

  void reduce_step(const Launch& launch, const Block& block, int64_t step, Partials out,
                   TermLoader::Memory& registers) const {
    const ReduceTiling& t = tiling_;
    const int64_t position = step % t.steps_per_row * t.step_length;
    const int64_t length = std::min(t.step_length, t.reduced.size - position);
    Ints offsets = block.offsets;
    t.outer_reduced.add_offsets(step / t.steps_per_row, offsets.data());
    Tiles tiles(launch.inputs.size());
    const auto load = [&](int64_t layer, int64_t output, int64_t outputs) {
      for (size_t i = 0; i < tiles.size(); ++i) {
        const int64_t offset = offsets[i] + position * t.reduced.strides[i] +
                               layer * t.layers.strides[i] + output * t.kept.strides[i];
        tiles[i] = {launch.inputs[i].host() + offset * static_cast<int64_t>(item_size(dtypes_[i])),
                    t.reduced.strides[i], t.kept.strides[i]};
        if (t.by_rows) std::swap(tiles[i].row_stride, tiles[i].column_stride);
      }
      return t.by_rows ? load_.load(tiles.data(), outputs, length, registers)
                       : load_.load(tiles.data(), length, outputs, registers);
    };
    if (t.fold > 1) return reduce_folded(load(0, 0, block.outputs), length, out);
    if (t.by_rows) {
      for (int64_t layer = 0; layer < block.layers; ++layer, out = skipping(out, block.outputs)) {
        for (int64_t row = 0; row < block.outputs; row += t.rows_per_tile) {
          const int64_t rows = std::min(t.rows_per_tile, block.outputs - row);
          loops_.each_row(load(layer, row, rows), rows, length, position, skipping(out, row));
        }
      }
      return;
    }
    // A layer may be a few vectors, which take less time than a load that has nothing to do.
    Terms terms = load(0, 0, block.outputs);
    const bool is_in_place = terms.data == tiles[0].data && !load_.gives_factors();
    for (int64_t layer = 0; layer < block.layers; ++layer) {
      if (layer > 0 && is_in_place) terms.data += t.layers.strides[0] * item_;
      if (layer > 0 && !is_in_place) terms = load(layer, 0, block.outputs);
      loops_.each_column(terms, length, block.outputs, position,
                         skipping(out, layer * block.outputs));
    }
  }

  // The terms are dense.
  void reduce_folded(Terms terms, int64_t rows, Partials out) const {
    const int64_t width = tiling_.fold * tiling_.block_outputs;
    const int64_t whole = rows / tiling_.fold;
    terms.row_stride = terms.factor.row_stride = width;
    loops_.each_column(terms, whole, width, 0, out);
    if (const int64_t rest = rows % tiling_.fold * tiling_.block_outputs; rest > 0) {
      alignas(kAlignment) std::byte memory[kMaxPartialsBytes];
      const Terms last{terms.from(whole, 0, compute_), terms.factor.from(whole, 0, compute_)};
      loops_.each_column(last, 1, rest, 0, partials_at(memory, 0));
      loops_.merge(out, partials_at(memory, 0), rest);
    }
  }

  void finish(const Launch& launch, const Block& block, Partials partials,
              Registers& registers) const {
    int64_t count = tiling_.count();
    const Tile state[] = {
        {finds_position(kind_) ? partials.extra : partials.value, block.outputs, 1},
        {partials.extra, block.outputs, 1},
        {reinterpret_cast<std::byte*>(&count), 0, 0}};
    for (size_t index = 0; index < launch.outputs.size(); ++index) {
      const size_t i = launch.inputs.size() + index;
      const auto item = static_cast<int64_t>(item_size(dtypes_[i]));
      const Tile output{launch.outputs[index].host() + block.offsets[i] * item,
                        tiling_.layers.strides[i], tiling_.kept.strides[i]};
      finish_.run(state + index, output, block.layers, block.outputs, registers);
    }
  }

  Reduction kind_;
  DType compute_;
  int64_t item_;
  DType result_type_;
  DTypes dtypes_;
  ProgramPtr finish_program_;
  TermLoader load_;
  Evaluator finish_;
  ReduceLoops loops_;
  ReduceTiling tiling_;
  int64_t partials_bytes_;
};

}  // namespace

KernelPtr prepare_reduce(const ReduceProblem& problem, const Operands& operands) {
  const auto is_single = [&](int64_t axis) { return problem.sizes[axis] == 1; };
  if (finds_position(problem.kind) && std::ranges::all_of(problem.axes, is_single)) {
    auto zeros = std::make_unique<CopyList>();
    zeros->add_zeros(operands.outputs[0], 0);
    return zeros;
  }
  return std::make_unique<ReduceKernel>(narrowed(problem, operands), operands,
                                        broadcast_operands(problem, operands));
}

}  // namespace upslope::cpu
