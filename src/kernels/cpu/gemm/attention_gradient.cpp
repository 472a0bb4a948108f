// The gradient of attention, in memory that is linear in the length. For a block of queries at a
// time, it computes the softmax p again. Then, with g the gradient of the block's result:
//
//   d(values) += p^T x g
//   d(scores) = the softmax's gradient, given g x values^T
//   d(queries) = scale * d(scores) x keys
//   d(keys) += d(scores)^T x (scale * queries)
//
// p is left as its numerators. The rows of g, which are shorter, are divided by their sums instead.
#include <algorithm>
#include <cstring>

#include "core/threads.h"
#include "kernels/cpu/gemm/attention.h"
#include "kernels/cpu/gemm/attention_heads.h"

namespace upslope::cpu {
namespace {

// With fewer heads than this, each is shared among several tasks, which have sums of their own.
constexpr int64_t kMinTasks = 16;
// Enough to repay a task's packing, and adding its sums to the others'.
constexpr int64_t kMinTaskQueries = 512;

// The operands that follow attention's own, counted from the end.
enum GradientOperand : uint8_t { kOfValues = 1, kOfKeys, kOfQueries, kOfResult };

Tile transposed(const Tile& tile) { return {tile.data, tile.column_stride, tile.row_stride}; }

class AttentionGradientKernel final : public Kernel {
 public:
  explicit AttentionGradientKernel(AttentionHeads heads)
      : heads_(std::move(heads)),
        chunks_(std::max<int64_t>(
            std::min(kMinTasks / heads_.count(), heads_.queries / kMinTaskQueries), 1)),
        kernels_(microkernels(TileOp::strided_gemm, heads_.dtype)),
        accumulate_(program_of(ScalarOp::add), Tiles(2, {nullptr, 0, 1}), DTypes(2, heads_.dtype)) {
    const auto reserve = [&](int64_t bytes) {
      return std::exchange(slot_bytes_, slot_bytes_ + bytes);
    };
    offsets_ = {
        .keys_across = reserve(heads_.packed_bytes(heads_.key_size, heads_.keys)),
        .keys_down = reserve(heads_.packed_bytes(heads_.keys, heads_.key_size)),
        .values_across = reserve(heads_.packed_bytes(heads_.value_size, heads_.keys)),
        .scores = reserve(heads_.score_bytes()),
        .score_gradients = reserve(heads_.score_bytes()),
        .queries = reserve(heads_.matrix_bytes(kQueryBlockRows, heads_.key_size)),
        .result_gradients = reserve(heads_.matrix_bytes(kQueryBlockRows, heads_.value_size))};
  }

  // Each thread's scratch, and then the sums of each thread, or of each task if heads are shared.
  size_t scratch_bytes() const override {
    return max_threads() * slot_bytes_ +
           (chunks_ > 1 ? heads_.count() * chunks_ : max_threads()) * sum_bytes();
  }

  void run(const Launch& launch) const override {
    std::byte* const scratch = launch.scratch.host();
    std::byte* const all_sums = scratch + max_threads() * slot_bytes_;
    const ThreadLimit limit(heads_.thread_limit());
    parallel_for(heads_.count() * chunks_, [&](int64_t task, int slot) {
      const Tiles head = heads_.matrices_of(launch, task / chunks_);
      std::byte* const sums = all_sums + (chunks_ > 1 ? task : slot) * sum_bytes();
      const Tiles next = heads_.matrices_after(launch, task / chunks_);
      differentiate(head, next, task % chunks_, scratch + slot * slot_bytes_, sums);
      if (chunks_ == 1) write(sums, head);
    });
    if (chunks_ == 1) return;
    const Evaluator add(*program_of(ScalarOp::add), heads_.dtype, DTypes(2, heads_.dtype),
                        heads_.dtype);
    parallel_for(heads_.count(), [&](int64_t head, int) {
      const int64_t count = sum_bytes() / heads_.item;
      const Tile total{all_sums + head * chunks_ * sum_bytes(), count, 1};
      for (int64_t chunk = 1; chunk < chunks_; ++chunk)
        add.run_in_pieces({total, total.from(chunk, 0, heads_.dtype)}, total, 1, count);
      write(total.data, heads_.matrices_of(launch, head));
    });
  }

 private:
  // Where each part of a thread's scratch starts. The first three are packed, with a column for
  // each key (across) or a row for each (down).
  struct Offsets {
    int64_t keys_across;
    int64_t keys_down;
    int64_t values_across;
    int64_t scores;
    int64_t score_gradients;
    int64_t queries;
    int64_t result_gradients;
  };

  // The sums are the keys' gradients and then the values', both dense.
  int64_t sum_bytes() const {
    return heads_.matrix_bytes(heads_.keys, heads_.key_size + heads_.value_size);
  }
  Tile key_sums(std::byte* sums) const { return {sums, heads_.key_size, 1}; }
  Tile value_sums(std::byte* sums) const {
    return {sums + heads_.keys * heads_.key_size * heads_.item, heads_.value_size, 1};
  }

  // One chunk of the head's queries. Chunks take blocks in turn, since under a causal mask the
  // later ones cost more.
  void differentiate(const Tiles& head, const Tiles& next, int64_t chunk, std::byte* scratch,
                     std::byte* sums) const {
    const int64_t keys = heads_.keys;
    const int64_t key_size = heads_.key_size;
    const int64_t value_size = heads_.value_size;
    const PackedWeights keys_across =
        heads_.pack(head[kKeys], key_size, keys, scratch + offsets_.keys_across);
    const PackedWeights keys_down =
        heads_.pack(transposed(head[kKeys]), keys, key_size, scratch + offsets_.keys_down);
    const PackedWeights values_across =
        heads_.pack(transposed(head[kValues]), value_size, keys, scratch + offsets_.values_across);
    std::memset(sums, 0, sum_bytes());
    double scales[kQueryBlockRows];
    std::ranges::fill(scales, heads_.problem.scale);

    for (int64_t index = chunk; index < heads_.query_blocks(); index += chunks_) {
      QueryBlock block = heads_.block_at(index, scratch + offsets_.scores);
      const Tile queries = heads_.copy_queries(head, block, scratch + offsets_.queries);
      heads_.score(head, block, queries, keys_across);
      heads_.exponentiate(block);

      const DType given = (heads_.layouts.end() - kOfResult)->dtype;
      const Tile of_result{scratch + offsets_.result_gradients, value_size, 1};
      tile_copy(given, heads_.dtype)((head.end() - kOfResult)->from(block.top, 0, given), of_result,
                                     block.rows, value_size);
      heads_.loops.scale_rows(of_result, block.rows, value_size, block.scales);
      const AttentionHeads::Upcoming rows = heads_.upcoming_rows(next, block, kOfResult);
      const std::span<const UpcomingRows> upcoming = rows;
      const size_t half = (upcoming.size() + 1) / 2;
      add_transposed_product(block, block.scores, of_result, value_sums(sums),
                             upcoming.first(half));

      const Tile of_scores{scratch + offsets_.score_gradients, block.scores.row_stride, 1};
      heads_.multiply(of_result, values_across, block.rows, block.columns, value_size, of_scores);
      heads_.loops.softmax_gradients(block.scores, of_scores, block.rows, block.columns,
                                     block.scales);

      const Tile of_queries = (head.end() - kOfQueries)->from(block.top, 0, heads_.dtype);
      heads_.multiply(of_scores, keys_down, block.rows, key_size, block.columns, of_queries);
      heads_.loops.scale_rows(of_queries, block.rows, key_size, scales);
      add_transposed_product(block, of_scores, queries, key_sums(sums), upcoming.subspan(half));
    }
  }

  // sums += a^T x b, where `a` is shaped like the block's scores, and the other two are dense.
  void add_transposed_product(const QueryBlock& block, const Tile& a, const Tile& b,
                              const Tile& sums, std::span<const UpcomingRows> upcoming) const {
    constexpr int64_t kKeysAtOnce = 384;
    const int64_t item = heads_.item;
    const KBlocks k_blocks(1, block.rows, kQueryBlockRows);
    RowMajorWeights weights(b.data, b.row_stride * item, heads_.dtype);
    const EpilogueOperands operands{.matrices = {sums, sums}};
    for (int64_t first = 0; first < block.columns; first += kKeysAtOnce) {
      const int64_t count = std::min(kKeysAtOnce, block.columns - first);
      const std::byte* table[kKeysAtOnce];
      for (int64_t key = 0; key < count; ++key) table[key] = a.data + (first + key) * item;
      multiply_block({.kernels = kernels_,
                      .k_blocks = k_blocks,
                      .m = count,
                      .n = b.row_stride,
                      .out_row = first,
                      .rows = table,
                      .input_k_stride = a.row_stride * item,
                      .upcoming = upcoming},
                     weights, accumulate_, operands);
    }
  }

  void write(std::byte* sums, const Tiles& head) const {
    const TileCopy copy = tile_copy(heads_.dtype, heads_.dtype);
    copy(key_sums(sums), *(head.end() - kOfKeys), heads_.keys, heads_.key_size);
    copy(value_sums(sums), *(head.end() - kOfValues), heads_.keys, heads_.value_size);
  }

  AttentionHeads heads_;
  int64_t chunks_;  // tasks for each head; it depends on the shape alone, as the sums' order does
  const MicrokernelSet& kernels_;
  Epilogue accumulate_;  // its residual is the output itself, which is added in registers
  int64_t slot_bytes_ = 0;
  Offsets offsets_{};
};

}  // namespace

KernelPtr prepare_attention_gradient(const AttentionProblem& problem, const Operands& operands) {
  const std::span<const Layout> inputs = operands.inputs;
  std::optional<Layouts> layouts =
      attention_layouts(inputs.first(inputs.size() - 1), inputs.back());
  if (!layouts) return nullptr;
  layouts->push_back(inputs.back());
  layouts->append(operands.outputs.begin(), operands.outputs.end());
  return std::make_unique<AttentionGradientKernel>(AttentionHeads(problem, *std::move(layouts)));
}

}  // namespace upslope::cpu
