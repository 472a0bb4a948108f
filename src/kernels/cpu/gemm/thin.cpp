#include "kernels/cpu/gemm/thin.h"

#include <algorithm>
#include <utility>

#include "core/threads.h"
#include "kernels/cpu/gemm/blocks.h"
#include "kernels/cpu/gemm/thin_plan.h"
#include "kernels/cpu/movement/tile_copy.h"
#include "kernels/loop_nest.h"

namespace upslope::cpu {
namespace {

// Less work than this is not worth another thread.
constexpr double kMinParallelCycles = 16 * 1024;
// If the output has fewer blocks than this, a long K is cut into slices, which are summed at the
// end.
constexpr int64_t kMinTasks = 16;

int64_t bytes_of(DType dtype) { return static_cast<int64_t>(item_size(dtype)); }

// The axes, from the smallest stride to the largest.
std::array<ProductAxis, 4> innermost_first(const PerAxis& strides) {
  std::array axes{kK, kN, kM, kBatch};
  std::ranges::sort(axes, {}, [&](ProductAxis axis) { return std::abs(strides[axis]); });
  return axes;
}

// Copies a block along those axes on which `to` has a stride, which are at most three.
void copy_block(const ThinOperand& from, DType from_dtype, const ThinOperand& to, DType to_dtype,
                const PerAxis& sizes) {
  struct Loop {
    int64_t size = 1;
    int64_t from = 0;
    int64_t to = 1;
  };
  Loop loops[3];
  int count = 0;
  for (const ProductAxis axis : innermost_first(to.strides)) {
    if (sizes[axis] == 1 || to.strides[axis] == 0) continue;
    const Loop next{sizes[axis], from.strides[axis], to.strides[axis]};
    Loop& last = loops[std::max(count - 1, 0)];
    if (count > 0 && next.from == last.from * last.size && next.to == last.to * last.size) {
      last.size *= next.size;
    } else {
      loops[count++] = next;
    }
  }
  auto& [columns, rows, tiles] = loops;
  if (count == 3 && std::abs(tiles.from) < std::abs(rows.from)) std::swap(rows, tiles);
  const TileCopy copy = tile_copy(from_dtype, to_dtype);
  for (int64_t i = 0; i < tiles.size; ++i) {
    copy({from.data + i * tiles.from * bytes_of(from_dtype), rows.from, columns.from},
         {to.data + i * tiles.to * bytes_of(to_dtype), rows.to, columns.to}, rows.size,
         columns.size);
  }
}

// Where the blocks of one operand are copied to.
struct Buffer {
  PerAxis strides{};
  int64_t bytes = 0;

  Buffer() = default;
  // The lanes are innermost. The other axes keep their order, so that copies can merge them.
  Buffer(const ThinPlan& plan, ProductOperand operand, const PerAxis& block) {
    int64_t count = 1;
    if (plan.spans(operand, plan.lanes)) {
      strides[plan.lanes] = 1;
      count = block[plan.lanes];
      // An odd number of cache lines spreads the rows over all of the cache's sets.
      if (count >= 64) count = round_up(count, 16) | 16;
    }
    for (const ProductAxis axis : innermost_first(plan.strides[operand])) {
      if (axis != plan.lanes && plan.spans(operand, axis))
        strides[axis] = std::exchange(count, count * block[axis]);
    }
    // With room to load the last elements as a whole vector.
    bytes = round_up(count * bytes_of(sum_type(plan.dtype)), kAlignment) + kAlignment;
  }

  ThinOperand at(std::byte* data) const { return {data, strides, data + bytes}; }
};

class ThinKernel final : public Kernel {
 public:
  // `outer` loops over the axes that the plan does not have, for the inputs, output and bias.
  ThinKernel(const ThinPlan& plan, LoopNest outer, const Layouts& inputs)
      : plan_(plan),
        outer_(std::move(outer)),
        sums_(sum_type(plan.dtype)),
        block_(block_sizes(plan)) {
    for (size_t i = 0; i < inputs.size(); ++i)
      extents_[i < kC ? i : i + 1] = extent_of(inputs[i]).after;
    for (const ProductAxis axis : {kBatch, kM, kN, kK})
      counts_[axis] =
          block_[axis] == plan.sizes[axis] ? 1 : ceil_div(plan.sizes[axis], block_[axis]);
    blocks_ = outer_.iterations() * counts_[kBatch] * counts_[kM] * counts_[kN];
    if (counts_[kK] > 1 && blocks_ < kMinTasks) {
      const double worthwhile = std::min<double>(cycles() / kMinParallelCycles, kMinTasks);
      slices_ = std::clamp<int64_t>(static_cast<int64_t>(worthwhile) / blocks_, 1, counts_[kK]);
    }
    for (const ProductOperand operand : {kA, kB, kC}) {
      if (plan.is_buffered[operand] || (operand == kC && slices_ > 1))
        buffers_[operand] = Buffer(plan, operand, block_);
    }
  }

  // Each thread's buffers, and then the slices' partial sums.
  size_t scratch_bytes() const override {
    return max_threads() * slot_bytes() +
           (slices_ > 1 ? blocks_ * slices_ * buffers_[kC].bytes : 0);
  }

  void run(const Launch& launch) const override {
    std::byte* const scratch = launch.scratch.host();
    const auto partial_sums = [&](int64_t task) {
      return scratch + max_threads() * slot_bytes() + task * buffers_[kC].bytes;
    };
    const ThreadLimit limit(cycles() < kMinParallelCycles ? 1 : 0);
    parallel_for(blocks_ * slices_, [&](int64_t task, int slot) {
      const Strip strip = strip_at(launch, task / slices_);
      std::byte* const own = scratch + slot * slot_bytes();
      std::byte* const sums =
          slices_ > 1 ? partial_sums(task) : own + buffers_[kA].bytes + buffers_[kB].bytes;
      const bool is_in_place = buffers_[kC].bytes == 0;
      multiply(strip, task % slices_, own,
               is_in_place ? strip.operands[kC] : buffers_[kC].at(sums));
      if (!is_in_place && slices_ == 1) write(sums, strip);
    });
    for (int64_t block = 0; slices_ > 1 && block < blocks_; ++block) {
      std::byte* const sums = partial_sums(block * slices_);
      add_slices(sums);
      write(sums, strip_at(launch, block));
    }
  }

 private:
  // A block of C, with all of K.
  struct Strip {
    PerAxis sizes;
    std::array<ThinOperand, 4> operands;
  };

  double cycles() const { return plan_.cycles * outer_.iterations(); }
  int64_t slot_bytes() const {
    return buffers_[kA].bytes + buffers_[kB].bytes + buffers_[kC].bytes;
  }

  Strip strip_at(const Launch& launch, int64_t index) const {
    Strip strip{plan_.sizes, {}};
    PerAxis start{};
    for (const ProductAxis axis : {kM, kN, kBatch}) {
      if (counts_[axis] == 1) continue;
      start[axis] = index % counts_[axis] * block_[axis];
      index /= counts_[axis];
      strip.sizes[axis] = std::min(block_[axis], plan_.sizes[axis] - start[axis]);
    }
    int64_t offsets[4] = {};
    outer_.add_offsets(index, offsets);
    for (size_t given = kA; given <= (plan_.has_bias ? kBias : kC); ++given) {
      const size_t operand = given < kC && plan_.is_transposed ? kB - given : given;
      const PerAxis& strides = plan_.strides[operand];
      std::byte* const data =
          (given == kC ? launch.outputs[0] : launch.inputs[std::min<size_t>(given, 2)]).host();
      for (const ProductAxis axis : {kM, kN, kBatch}) offsets[given] += start[axis] * strides[axis];
      std::byte* const first = data + offsets[given] * bytes_of(plan_.dtype);
      // Other threads write to the rest of C, so nothing past the elements in use may be read.
      strip.operands[operand] = {first, strides, given == kC ? first : data + extents_[given]};
    }
    return strip;
  }

  // Sums one slice of the strip's K into `sums`. `scratch` has room for A's buffer and B's.
  void multiply(const Strip& strip, int64_t slice, std::byte* scratch,
                const ThinOperand& sums) const {
    ThinBlock block{.sizes = strip.sizes, .c = sums};
    if (plan_.has_bias && slice == 0) {
      block.base = plan_.copies_bias ? sums : strip.operands[kBias];
      if (plan_.copies_bias)
        copy_block(strip.operands[kBias], plan_.dtype, sums, sums_, block.sizes);
    }
    const auto input = [&](ProductOperand operand, int64_t k, std::byte* buffer) {
      ThinOperand stored = strip.operands[operand];
      stored.data += k * stored.strides[kK] * bytes_of(plan_.dtype);
      if (!plan_.is_buffered[operand]) return stored;
      const ThinOperand copy = buffers_[operand].at(buffer);
      copy_block(stored, plan_.dtype, copy, sums_, block.sizes);
      return copy;
    };
    const int64_t end = even_start(counts_[kK], slices_, slice + 1);
    for (int64_t index = even_start(counts_[kK], slices_, slice); index < end; ++index) {
      const int64_t k = index * block_[kK];
      block.sizes[kK] = std::min(block_[kK], plan_.sizes[kK] - k);
      block.a = input(kA, k, scratch);
      block.b = input(kB, k, scratch + buffers_[kA].bytes);
      plan_.loop(block);
      block.base = sums;
    }
  }

  // Adds a block's later slices to its first, as a product: a row of ones by the slices.
  void add_slices(std::byte* sums) const {
    double one = 1;
    alignas(double) std::byte converted[sizeof(double)];
    tile_copy(DType::float64, sums_)({reinterpret_cast<std::byte*>(&one), 0, 1}, {converted, 0, 1},
                                     1, 1);
    const int64_t bytes = buffers_[kC].bytes;
    const int64_t count = bytes / bytes_of(sums_);
    const ThinOperand first{sums, {0, 0, 1, 0}, sums + bytes};
    thin_loop(kN, sums_)({.sizes = {1, 1, count, slices_ - 1},
                          .a = {converted},
                          .b = {sums + bytes, {0, 0, 1, count}, sums + slices_ * bytes},
                          .c = first,
                          .base = first});
  }

  void write(std::byte* sums, const Strip& strip) const {
    copy_block(buffers_[kC].at(sums), sums_, strip.operands[kC], plan_.dtype, strip.sizes);
  }

  ThinPlan plan_;
  LoopNest outer_;
  DType sums_;
  PerAxis block_;
  int64_t extents_[4] = {};  // the bytes from each input's first element to the end of its last
  PerAxis counts_{};         // of blocks
  int64_t blocks_;           // of the output
  int64_t slices_ = 1;
  Buffer buffers_[3];  // of no bytes for an operand that is used in place
};

// Takes the longest of the loops that `suits` out of the nest, or else a loop that runs once.
template <typename Suits>
LoopAxis take_longest(LoopNest& nest, const Suits& suits) {
  int64_t best = -1;
  for (int64_t i = 0; i < std::ssize(nest.axes()); ++i) {
    if (suits(nest.axes()[i]) && (best < 0 || nest.axes()[i].size >= nest.axes()[best].size))
      best = i;
  }
  return best < 0 ? LoopAxis{1, Ints(nest.innermost().strides.size(), 0)} : nest.take(best);
}

}  // namespace

KernelPtr prepare_thin_product(const Operands& operands, double rival_cycles) {
  const Layouts& inputs = operands.inputs;
  const Layout& output = operands.outputs[0];
  ThinPlan product{.dtype = output.dtype, .has_bias = inputs.size() > 2};
  product.sizes[kK] = inputs[0].sizes.back();
  // With K taken out, both inputs broadcast to the output.
  SmallVector<Layout, 4> layouts;
  for (const ProductOperand operand : {kA, kB}) {
    Layout input = inputs[operand];
    const int64_t k_axis = input.rank() - 1 - operand;
    product.strides[operand][kK] = input.strides[k_axis];
    input.sizes[k_axis] = 1;
    layouts.push_back(broadcast_layout(input, output.sizes));
  }
  layouts.push_back(output);
  if (product.has_bias) layouts.push_back(broadcast_layout(inputs[2], output.sizes));

  // Any axis along which one input stays the same can serve as M or N, a batch axis too.
  LoopNest nest(layouts, axis_range(0, output.rank()));
  const auto assign = [&](ProductAxis axis, const LoopAxis& loop) {
    product.sizes[axis] = loop.size;
    for (size_t i = 0; i < layouts.size(); ++i) product.strides[i][axis] = loop.strides[i];
  };
  assign(kN, take_longest(nest, [](const LoopAxis& loop) { return loop.strides[kA] == 0; }));
  assign(kM, take_longest(nest, [](const LoopAxis& loop) { return loop.strides[kB] == 0; }));
  // The innermost suits the caches best, if it is long enough to repay a call of the loop.
  assign(kBatch, nest.innermost().size >= 16
                     ? nest.take_innermost()
                     : take_longest(nest, [](const LoopAxis&) { return true; }));

  const ThinPlan plan = fastest_plan(product);
  if (plan.cycles * nest.iterations() >= rival_cycles) return nullptr;
  return std::make_unique<ThinKernel>(plan, std::move(nest), inputs);
}

}  // namespace upslope::cpu
