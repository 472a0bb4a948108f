// Fused attention. For each head, the keys and values are packed as the weights of two GEMMs. Then,
// for a block of queries at a time:
//
//   scores = score(queries x keys)    a GEMM, with the `score` program as its epilogue
//   scores = exp(scores - row max)    the softmax's numerators
//   out = (scores x values) / row sum
//
// Very few queries would not repay the packing, so theirs are thin products (thin.h).
#include "kernels/cpu/gemm/attention.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/threads.h"
#include "kernels/cpu/gemm/attention_heads.h"
#include "kernels/cpu/gemm/thin_loops.h"
#include "kernels/cpu/movement/staging.h"

namespace upslope::cpu {
namespace {

class AttentionKernel final : public Kernel {
 public:
  explicit AttentionKernel(AttentionHeads heads)
      : heads_(std::move(heads)),
        key_bytes_(heads_.packed_bytes(heads_.key_size, heads_.keys)),
        value_bytes_(heads_.packed_bytes(heads_.keys, heads_.value_size)) {}

  size_t scratch_bytes() const override { return max_threads() * slot_bytes(); }

  void run(const Launch& launch) const override {
    const int64_t count = heads_.count();
    const int64_t blocks = heads_.query_blocks();
    const ThreadLimit limit(heads_.thread_limit());
    // The tasks for each head, each of which packs its keys and values.
    const int64_t chunks = parts_for_threads(blocks, 1, count, /*fixed_rows=*/0.25);
    parallel_for(count * chunks, [&](int64_t task, int slot) {
      const Tiles head = heads_.matrices_of(launch, task / chunks);
      std::byte* const scratch = launch.scratch.host() + slot * slot_bytes();
      std::byte* const scores = scratch + key_bytes_ + value_bytes_;
      const PackedWeights keys = heads_.pack(head[kKeys], heads_.key_size, heads_.keys, scratch);
      const PackedWeights values =
          heads_.pack(head[kValues], heads_.keys, heads_.value_size, scratch + key_bytes_);
      const Tiles next = chunks == 1 ? heads_.matrices_after(launch, task) : Tiles{};
      for (int64_t index = task % chunks; index < blocks; index += chunks) {
        QueryBlock block = heads_.block_at(index, scores);
        heads_.score(head, block, scaled_queries(head, block), keys);
        heads_.exponentiate(block, heads_.upcoming_rows(next, block, 1));
        const Tile out = head.back().from(block.top, 0, heads_.dtype);
        heads_.multiply(block.scores, values, block.rows, heads_.value_size, block.columns, out);
        heads_.loops.scale_rows(out, block.rows, heads_.value_size, block.scales);
      }
    });
  }

 private:
  // Each thread's scratch: packed keys, packed values, a block of scores, and their queries.
  int64_t slot_bytes() const {
    return key_bytes_ + value_bytes_ + heads_.score_bytes() +
           heads_.matrix_bytes(kQueryBlockRows, heads_.key_size);
  }

  Tile scaled_queries(const Tiles& head, const QueryBlock& block) const {
    const bool is_ready = heads_.layouts[kQueries].dtype == heads_.dtype &&
                          head[kQueries].column_stride == 1 && heads_.problem.scale == 1;
    return is_ready ? head[kQueries].from(block.top, 0, heads_.dtype)
                    : heads_.copy_queries(head, block, block.scores.data + heads_.score_bytes());
  }

  AttentionHeads heads_;
  int64_t key_bytes_;
  int64_t value_bytes_;
};

// The loop that reads this batch of K x N matrices in place, if there is one.
ThinLoop loop_over(const Layout& matrices) {
  if (matrices.strides.back() == 1) return thin_loop(kN, matrices.dtype);
  return *(matrices.strides.end() - 2) == 1 ? thin_loop(kK, matrices.dtype) : nullptr;
}

class ThinAttentionKernel final : public Kernel {
 public:
  explicit ThinAttentionKernel(AttentionHeads heads)
      : heads_(std::move(heads)),
        key_loop_(loop_over(heads_.layouts[kKeys])),
        value_loop_(loop_over(heads_.layouts[kValues])),
        key_bytes_(extent_of(heads_.layouts[kKeys]).after),
        value_bytes_(extent_of(heads_.layouts[kValues]).after) {
    if (heads_.problem.score->is_identity()) return;
    DTypes inputs{heads_.dtype};
    for (size_t i = kScoreInputs; i + 1 < heads_.layouts.size(); ++i)
      inputs.push_back(heads_.layouts[i].dtype);
    score_.emplace(*heads_.problem.score, heads_.dtype, inputs, heads_.dtype);
  }

  // Each dot product ends in a sum of lanes, so short keys allow fewer queries.
  static bool suits(const AttentionHeads& heads) {
    return heads.queries <= std::clamp<int64_t>(heads.key_size / 8, 2, 16) &&
           loop_over(heads.layouts[kKeys]) != nullptr &&
           loop_over(heads.layouts[kValues]) != nullptr;
  }

  size_t scratch_bytes() const override { return max_threads() * slot_bytes(); }

  void run(const Launch& launch) const override {
    const ThreadLimit limit(heads_.thread_limit());
    parallel_for(heads_.count(), [&](int64_t task, int slot) {
      const Tiles head = heads_.matrices_of(launch, task);
      std::byte* const scratch = launch.scratch.host() + slot * slot_bytes();
      const auto multiply = [&](ThinLoop loop, const Tile& a, const Tile& b, const std::byte* end,
                                int64_t n, int64_t k, const Tile& c, bool accumulates) {
        const ThinOperand sums{c.data, {0, c.row_stride, 1, 0}, c.data};
        loop({.sizes = {1, heads_.queries, n, k},
              .a = {a.data, {0, a.row_stride, 0, 1}, scratch + slot_bytes()},
              .b = {b.data, {0, 0, b.column_stride, b.row_stride}, end},
              .c = sums,
              .base = accumulates ? sums : ThinOperand{}});
      };
      QueryBlock block = heads_.block_at(0, scratch);
      multiply(key_loop_, heads_.copy_queries(head, block, scratch + heads_.score_bytes()),
               head[kKeys], launch.inputs[kKeys].host() + key_bytes_, block.columns,
               heads_.key_size, block.scores, false);
      if (score_) {
        score_->run_in_pieces(heads_.score_operands(head, block), block.scores, block.rows,
                              block.columns);
      }
      heads_.exponentiate(block);
      for (int64_t key = 0; key < block.columns; key += kKeysAtOnce) {
        multiply(value_loop_, block.scores.from(0, key, heads_.dtype),
                 head[kValues].from(key, 0, heads_.layouts[kValues].dtype),
                 launch.inputs[kValues].host() + value_bytes_, heads_.value_size,
                 std::min(kKeysAtOnce, block.columns - key), head.back(), key > 0);
      }
      heads_.loops.scale_rows(head.back(), block.rows, heads_.value_size, block.scales);
    });
  }

 private:
  // Their values stay in the first-level cache while each tile reads them.
  static constexpr int64_t kKeysAtOnce = 64;

  // Each thread's scratch: the scores, and the queries.
  int64_t slot_bytes() const {
    return heads_.score_bytes() + heads_.matrix_bytes(heads_.queries, heads_.key_size);
  }

  AttentionHeads heads_;
  ThinLoop key_loop_;
  ThinLoop value_loop_;
  int64_t key_bytes_;  // from the input's first element to the end of its last
  int64_t value_bytes_;
  std::optional<Evaluator> score_;
};

}  // namespace

KernelPtr prepare_attention(const AttentionProblem& problem, const Operands& operands) {
  Layout output = operands.outputs[0];
  std::optional<Layouts> layouts = attention_layouts(operands.inputs, output);
  if (!layouts) return nullptr;
  Staging staging;
  if (const DType compute = compute_type(output.dtype); output.dtype != compute)
    output = staging.copy_output(0, output, contiguous_layout(compute, output.sizes));
  layouts->push_back(output);
  AttentionHeads heads(problem, *std::move(layouts));
  if (ThinAttentionKernel::suits(heads))
    return staging.around(std::make_unique<ThinAttentionKernel>(std::move(heads)));
  return staging.around(std::make_unique<AttentionKernel>(std::move(heads)));
}

}  // namespace upslope::cpu
