// Outputs are reduced a block at a time. A block's elements come in steps of one tile each, and the
// steps' partial results are merged pairwise, which keeps long sums accurate. Where blocks are too
// few to share out, runs of steps become tasks of their own. All of this follows from the layouts
// alone, so the result does not depend on the number of threads.
#include "kernels/cpu/reduce/reduce.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/threads.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/reduce/term_loader.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kMaxBlockOutputs = 512;
constexpr int64_t kMaxStepsPerPiece = 256;
constexpr int kMergeLevels = 10;  // enough for that many steps
// A step is read twice for logsumexp, so it must stay in the first-level cache.
constexpr int64_t kStepBytes = 16 * 1024;
// A row shorter than this costs more to fold across lanes than to gather into columns.
constexpr int64_t kShortRow = 32;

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

Ints axes_by_stride(const Layout& layout, const Ints& reduced, bool want_reduced) {
  Ints axes;
  for (const int64_t axis : axis_order(layout)) {
    if (std::ranges::binary_search(reduced, axis) == want_reduced) axes.push_back(axis);
  }
  return axes;
}

class ReduceKernel final : public Kernel {
 public:
  ReduceKernel(const ReduceProblem& problem, const Operands& operands, std::span<const Layout> all,
               size_t lead)
      : kind_(problem.kind),
        compute_(problem.compute),
        item_(static_cast<int64_t>(item_size(compute_))),
        result_type_(finds_position(kind_) ? DType::int64 : compute_),
        dtypes_(dtypes_of(all)),
        finish_program_(finishing_program(problem)),
        load_(problem, dtypes_),
        finish_(*finish_program_, result_type_, {result_type_, result_type_, DType::int64},
                operands.outputs[0].dtype),
        loops_(load_.gives_factors() ? sum_of_products_loops(compute_)
                                     : reduce_loops(kind_, compute_)),
        outer_kept_(all, axes_by_stride(all[lead], problem.axes, false)),
        outer_reduced_(all, axes_by_stride(all[lead], problem.axes, true)),
        kept_(outer_kept_.take_innermost()),
        reduced_(outer_reduced_.take_innermost()),
        count_(outer_reduced_.iterations() * reduced_.size) {
    choose_tiles(lead);
    choose_tasks();
  }

  size_t scratch_bytes() const override {
    return pieces_ == 1 ? 0 : blocks_ * pieces_ * 2 * partials_bytes();
  }

  void run(const Launch& launch) const override {
    const auto saved = [&](int64_t block, int64_t piece) {
      return partials_at(launch.scratch.host(), block * pieces_ + piece);
    };
    const int64_t units = blocks_ * pieces_;
    parallel_for(ceil_div(units, units_per_task_), [&](int64_t task, int) {
      TermLoader::Memory registers;
      alignas(kAlignment) std::byte stack[kMergeLevels * 2 * kMaxBlockOutputs * sizeof(int64_t)];
      for (int64_t unit = task * units_per_task_;
           unit < std::min(units, (task + 1) * units_per_task_); ++unit) {
        const Block block = block_at(unit / pieces_);
        reduce_piece(launch, block, unit % pieces_, stack, registers);
        if (pieces_ == 1) {
          finish(launch, block, partials_at(stack, 0), registers[0]);
        } else {
          std::memcpy(saved(0, unit).value, stack, 2 * partials_bytes());
        }
      }
    });
    if (pieces_ == 1) return;
    Registers registers;
    for (int64_t index = 0; index < blocks_; ++index) {
      const Block block = block_at(index);
      for (int64_t gap = 1; gap < pieces_; gap *= 2) {
        for (int64_t piece = 0; piece + gap < pieces_; piece += 2 * gap) {
          loops_.merge(saved(index, piece), saved(index, piece + gap), block.outputs);
        }
      }
      finish(launch, block, saved(index, 0), registers);
    }
  }

 private:
  struct Block {
    Ints offsets;  // of each operand, in elements
    int64_t outputs;
  };

  void choose_tiles(size_t lead) {
    const bool reduced_is_inner =
        kept_.size == 1 || std::abs(reduced_.strides[lead]) < std::abs(kept_.strides[lead]);
    by_rows_ = kept_.size < 8 ? reduced_.size > kept_.size
                              : reduced_is_inner && reduced_.size >= kShortRow;
    const int64_t capacity = std::min(load_.capacity(), kStepBytes / item_);
    const int64_t length = std::max<int64_t>(reduced_.size, 1);
    if (choose_folding(lead, capacity)) return;
    const int64_t widest =
        std::clamp<int64_t>(kept_.size, 1, std::min(kMaxBlockOutputs, finish_.capacity()));
    if (by_rows_) {
      // Rows that interleave in memory are read together.
      const int64_t together = reduced_is_inner ? 1 : widest;
      step_length_ = std::min(length, capacity / together);
      rows_per_tile_ = capacity / step_length_;
      block_outputs_ =
          length > step_length_ ? together : std::clamp<int64_t>(kTaskElements / length, 1, widest);
    } else {
      // Sixteen rows or more spread the cost of merging; over 64, a running sum loses accuracy.
      step_length_ =
          std::min({length, load_.capacity(), std::clamp<int64_t>(capacity / widest, 16, 64)});
      block_outputs_ = std::min(widest, load_.capacity() / step_length_);
    }
  }

  // A few columns would leave lanes idle. If their rows are adjacent, several are read as one long
  // row, and its parts are merged at the end. A load may hand over the first input as it lies.
  bool choose_folding(size_t lead, int64_t capacity) {
    constexpr int64_t kMinRows = 8;  // in a step, to spread the cost of merging
    const int64_t columns = kept_.size;
    if (finds_position(kind_) || columns < 2 || columns > finish_.capacity() ||
        kept_.strides[lead] != 1 || reduced_.strides[lead] != columns ||
        (kept_.strides[0] == 1 && reduced_.strides[0] != columns)) {
      return false;
    }
    const int64_t most =
        std::min({std::min(kMaxBlockOutputs, capacity / kMinRows) / columns,
                  reduced_.size / (2 * kMinRows), std::max<int64_t>(128 / columns, 16)});
    if (most < 2) return false;
    fold_ = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
    by_rows_ = false;
    block_outputs_ = columns;
    step_length_ = fold_ * std::min<int64_t>(load_.capacity() / (fold_ * columns), 32);
    return true;
  }

  void choose_tasks() {
    constexpr int64_t kEnoughTasks = 64;
    blocks_per_row_ = ceil_div(kept_.size, block_outputs_);
    blocks_ = outer_kept_.iterations() * blocks_per_row_;
    steps_per_row_ = ceil_div(reduced_.size, step_length_);
    steps_ = outer_reduced_.iterations() * steps_per_row_;
    const int64_t step_elements = block_outputs_ * step_length_;
    const int64_t wanted =
        std::max(ceil_div(kTaskElements, step_elements), ceil_div(steps_ * blocks_, kEnoughTasks));
    steps_per_piece_ = std::min(kMaxStepsPerPiece,
                                static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(wanted))));
    pieces_ = std::max<int64_t>(ceil_div(steps_, steps_per_piece_), 1);
    units_per_task_ =
        ceil_div(kTaskElements, step_elements * std::clamp<int64_t>(steps_, 1, steps_per_piece_));
  }

  int64_t partials_bytes() const {
    return fold_ * block_outputs_ * static_cast<int64_t>(item_size(result_type_));
  }

  Partials partials_at(std::byte* memory, int64_t index) const {
    return {memory + 2 * index * partials_bytes(), memory + (2 * index + 1) * partials_bytes()};
  }

  Block block_at(int64_t index) const {
    const int64_t first = index % blocks_per_row_ * block_outputs_;
    Block block{{}, std::min(block_outputs_, kept_.size - first)};
    for (const int64_t stride : kept_.strides) block.offsets.push_back(first * stride);
    outer_kept_.add_offsets(index / blocks_per_row_, block.offsets.data());
    return block;
  }

  // Leaves the result at the bottom of the stack.
  void reduce_piece(const Launch& launch, const Block& block, int64_t piece, std::byte* stack,
                    TermLoader::Memory& registers) const {
    if (steps_ == 0) return loops_.each_column({}, 0, block.outputs, 0, partials_at(stack, 0));
    int64_t depth = 0;
    const auto merge_top = [&] {
      --depth;
      loops_.merge(partials_at(stack, depth - 1), partials_at(stack, depth), fold_ * block.outputs);
    };
    const int64_t first = piece * steps_per_piece_;
    for (int64_t done = 1; done <= std::min(steps_per_piece_, steps_ - first); ++done) {
      reduce_step(launch, block, first + done - 1, partials_at(stack, depth++), registers);
      for (int64_t carry = done; carry % 2 == 0; carry /= 2) merge_top();
    }
    while (depth > 1) merge_top();
    const Partials result = partials_at(stack, 0);
    for (int64_t half = fold_ / 2 * block.outputs; half >= block.outputs; half /= 2) {
      loops_.merge(result, {result.value + half * item_, result.extra + half * item_}, half);
    }
  }

  void reduce_step(const Launch& launch, const Block& block, int64_t step, Partials out,
                   TermLoader::Memory& registers) const {
    const int64_t position = step % steps_per_row_ * step_length_;
    const int64_t length = std::min(step_length_, reduced_.size - position);
    Ints offsets = block.offsets;
    outer_reduced_.add_offsets(step / steps_per_row_, offsets.data());
    Tiles tiles;
    for (size_t i = 0; i < launch.inputs.size(); ++i) {
      const int64_t offset = offsets[i] + position * reduced_.strides[i];
      Tile tile{launch.inputs[i].host() + offset * static_cast<int64_t>(item_size(dtypes_[i])),
                reduced_.strides[i], kept_.strides[i]};
      if (by_rows_) std::swap(tile.row_stride, tile.column_stride);
      tiles.push_back(tile);
    }
    if (!by_rows_) {
      const Terms loaded = load_.load(tiles.data(), length, block.outputs, registers);
      if (fold_ == 1) return loops_.each_column(loaded, length, block.outputs, position, out);
      return reduce_folded(loaded, length, out);
    }
    for (int64_t row = 0; row < block.outputs; row += rows_per_tile_) {
      const int64_t rows = std::min(rows_per_tile_, block.outputs - row);
      loops_.each_row(load_.load(tiles.data(), rows, length, registers), rows, length, position,
                      {out.value + row * item_,
                       out.extra + row * static_cast<int64_t>(item_size(result_type_))});
      for (size_t i = 0; i < tiles.size(); ++i) tiles[i] = tiles[i].from(rows, 0, dtypes_[i]);
    }
  }

  // The terms are dense.
  void reduce_folded(Terms terms, int64_t rows, Partials out) const {
    const int64_t width = fold_ * block_outputs_;
    const int64_t whole = rows / fold_;
    terms.row_stride = terms.factor.row_stride = width;
    loops_.each_column(terms, whole, width, 0, out);
    if (const int64_t rest = rows % fold_ * block_outputs_; rest > 0) {
      alignas(kAlignment) std::byte memory[2 * kMaxBlockOutputs * sizeof(int64_t)];
      const Terms last{terms.from(whole, 0, compute_), terms.factor.from(whole, 0, compute_)};
      loops_.each_column(last, 1, rest, 0, partials_at(memory, 0));
      loops_.merge(out, partials_at(memory, 0), rest);
    }
  }

  void finish(const Launch& launch, const Block& block, Partials partials,
              Registers& registers) const {
    const auto output = [&](size_t index) {
      const size_t i = launch.inputs.size() + index;
      const auto item = static_cast<int64_t>(item_size(dtypes_[i]));
      return Tile{launch.outputs[index].host() + block.offsets[i] * item, 0, kept_.strides[i]};
    };
    int64_t count = count_;
    const Tile state[] = {{finds_position(kind_) ? partials.extra : partials.value, 0, 1},
                          {partials.extra, 0, 1},
                          {reinterpret_cast<std::byte*>(&count), 0, 0}};
    finish_.run(state, output(0), 1, block.outputs, registers);
    if (kind_ == Reduction::exp_sum) finish_.run(state + 1, output(1), 1, block.outputs, registers);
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

  LoopNest outer_kept_;
  LoopNest outer_reduced_;
  LoopAxis kept_;
  LoopAxis reduced_;
  int64_t count_;

  bool by_rows_ = false;  // whether vectors lie along the reduced axis, or along the kept one
  int64_t fold_ = 1;      // how many rows of a tile of columns are read as one
  int64_t step_length_ = 1;
  int64_t rows_per_tile_ = 1;
  int64_t block_outputs_ = 1;
  int64_t blocks_per_row_ = 0;
  int64_t blocks_ = 0;
  int64_t steps_per_row_ = 0;
  int64_t steps_ = 0;
  int64_t steps_per_piece_ = 1;
  int64_t pieces_ = 1;
  int64_t units_per_task_ = 1;
};

}  // namespace

KernelPtr prepare_reduce(const ReduceProblem& problem, const Operands& operands) {
  return std::make_unique<ReduceKernel>(problem, operands, broadcast_operands(problem, operands),
                                        largest_input(operands));
}

}  // namespace upslope::cpu
