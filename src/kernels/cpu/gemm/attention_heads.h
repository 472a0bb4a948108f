// What attention and its gradient share. Both take one head at a time, and within it a block of
// queries at a time, so that only that block's scores exist and they stay in the cache.
#pragma once

#include "kernels/cpu/gemm/attention_loops.h"
#include "kernels/cpu/gemm/driver.h"
#include "kernels/loop_nest.h"

namespace upslope::cpu {

// The first operands of both kernels. The score program's further inputs follow these.
enum AttentionOperand : uint8_t { kQueries, kKeys, kValues, kScoreInputs };

// Enough queries to pay for bringing a tile of keys into the first-level cache.
inline constexpr int64_t kQueryBlockRows = 48;

struct QueryBlock {
  int64_t top;  // its first query
  int64_t rows;
  // Under a causal mask, the GEMMs skip the keys that even the block's last query cannot see.
  int64_t columns;
  Tile scores;
  double scales[kQueryBlockRows];  // what the softmax's numerators must be multiplied by
};

// The inputs' layouts, broadcast to the batch axes of `result`, which is [batch..., queries, any].
// Nothing unless there are keys, and the scores are exactly queries x keys.
std::optional<Layouts> attention_layouts(std::span<const Layout> inputs, const Layout& result);

// Sizes and steps. A tile is of `dtype`, unless it is one of a head's inputs.
struct AttentionHeads {
  // The layouts are those of all the kernel's inputs and then its outputs.
  AttentionHeads(AttentionProblem problem, Layouts layouts);

  int64_t count() const { return nest.iterations(); }
  int64_t query_blocks() const { return ceil_div(queries, kQueryBlockRows); }
  // For a ThreadLimit: 1 if the work is not worth waking another thread for, or else 0.
  int thread_limit() const;
  // The head's matrix of each operand.
  Tiles matrices_of(const Launch& launch, int64_t head) const;

  // Small heads have too little arithmetic to hide the wait for their operands. So while a block is
  // computed, its rows in the next head are prefetched: of that head's queries, keys and values,
  // and of its last `results` operands. `next` is empty where that would not pay.
  using Upcoming = SmallVector<UpcomingRows, 8>;
  Tiles matrices_after(const Launch& launch, int64_t head) const;
  Upcoming upcoming_rows(const Tiles& next, const QueryBlock& block, size_t results) const;

  // Scratch for a dense matrix, which may be read in whole vectors; for a packed one; for scores.
  int64_t matrix_bytes(int64_t rows, int64_t columns) const;
  int64_t packed_bytes(int64_t k, int64_t n) const { return k * round_up(n, kPanelWidth) * item; }
  int64_t score_bytes() const;

  // From a k x n matrix of an input to panels.
  PackedWeights pack(const Tile& from, int64_t k, int64_t n, std::byte* to) const;
  void multiply(const Tile& input, const PackedWeights& weights, int64_t m, int64_t n, int64_t k,
                const Tile& out) const;

  QueryBlock block_at(int64_t index, std::byte* scores) const;
  // Copies the block's queries, times the scale.
  Tile copy_queries(const Tiles& head, const QueryBlock& block, std::byte* to) const;
  // The block's scores, and its part of each further input of the score program.
  Tiles score_operands(const Tiles& head, const QueryBlock& block) const;
  void score(const Tiles& head, const QueryBlock& block, const Tile& scaled_queries,
             const PackedWeights& packed_keys) const;
  // Turns the scores into the numerators of their softmax, and sets the scales.
  void exponentiate(QueryBlock& block, std::span<const UpcomingRows> upcoming = {}) const;

  AttentionProblem problem;
  Layouts layouts;
  LoopNest nest;
  DType dtype;  // that it computes in
  int64_t item;
  int64_t queries;  // how many, in each head; so is keys
  int64_t keys;
  int64_t key_size;
  int64_t value_size;
  const AttentionLoops& loops;

 private:
  // How many keys the query attends to.
  int64_t seen_by(int64_t query) const;
  void multiply(const Tile& input, const PackedWeights& weights, int64_t m, int64_t n, int64_t k,
                const Epilogue& epilogue, const EpilogueOperands& operands) const;

  const MicrokernelSet& kernels_;
  Epilogue score_epilogue_;
  Epilogue no_epilogue_;
};

}  // namespace upslope::cpu
