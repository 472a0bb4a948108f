#include "kernels/cpu/gemm/attention_heads.h"

#include <algorithm>
#include <cstring>

#include "core/dtype.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kKc = 256;
constexpr int64_t kMinParallelMultiplyAdds = 64 * 1024;
constexpr int64_t kMaxPrefetchedQueries = 256;

// Whole cache lines, since the softmax takes whole vectors. An odd number of them spreads the rows
// over all of the cache's sets.
int64_t score_stride(int64_t columns, int64_t item) {
  return (round_up(columns * item, kAlignment) | kAlignment) / item;
}

Epilogue float_epilogue(ProgramPtr program, DType dtype, std::span<const Layout> further_inputs) {
  Tiles matrices{Tile{nullptr, 0, 1}};
  DTypes dtypes{dtype};
  for (const Layout& input : further_inputs) {
    matrices.push_back({nullptr, 0, input.strides.back()});
    dtypes.push_back(input.dtype);
  }
  return {std::move(program), std::move(matrices), std::move(dtypes)};
}

}  // namespace

std::optional<Layouts> attention_layouts(std::span<const Layout> inputs, const Layout& result) {
  const int64_t queries = *(result.sizes.end() - 2);
  const int64_t keys = *(inputs[kValues].sizes.end() - 2);
  // The score program's further inputs may broadcast the scores beyond queries x keys.
  if (inputs[kKeys].count() == 0 || *(inputs[kQueries].sizes.end() - 2) != queries ||
      inputs[kKeys].sizes.back() != keys) {
    return std::nullopt;
  }
  Layouts layouts;
  for (const Layout& input : inputs) {
    Ints sizes = result.sizes;
    sizes.back() = keys;
    if (layouts.size() < kScoreInputs) std::copy_n(input.sizes.end() - 2, 2, sizes.end() - 2);
    layouts.push_back(broadcast_layout(input, sizes));
  }
  return layouts;
}

AttentionHeads::AttentionHeads(AttentionProblem given_problem, Layouts given_layouts)
    : problem(std::move(given_problem)),
      layouts(std::move(given_layouts)),
      nest(layouts, axis_range(0, layouts[kQueries].rank() - 2)),
      dtype(compute_type(layouts[kQueries].dtype)),
      item(static_cast<int64_t>(item_size(dtype))),
      queries(*(layouts[kQueries].sizes.end() - 2)),
      keys(layouts[kKeys].sizes.back()),
      key_size(layouts[kQueries].sizes.back()),
      value_size(layouts[kValues].sizes.back()),
      loops(attention_loops(dtype)),
      kernels_(microkernels(TileOp::gemm, dtype)),
      score_epilogue_(float_epilogue(problem.score, dtype,
                                     std::span<const Layout>(layouts).subspan(
                                         kScoreInputs, problem.score->input_count() - 1))),
      no_epilogue_(float_epilogue(nullptr, dtype, {})) {}

int AttentionHeads::thread_limit() const {
  return count() * queries * keys * key_size < kMinParallelMultiplyAdds ? 1 : 0;
}

Tiles AttentionHeads::matrices_of(const Launch& launch, int64_t head) const {
  Ints offsets(layouts.size(), 0);
  nest.add_offsets(head, offsets.data());
  Tiles tiles;
  for (const Layout& layout : layouts) {
    const size_t i = tiles.size();
    const size_t inputs = launch.inputs.size();
    std::byte* data = (i < inputs ? launch.inputs[i] : launch.outputs[i - inputs]).host();
    tiles.push_back({data + offsets[i] * static_cast<int64_t>(item_size(layout.dtype)),
                     *(layout.strides.end() - 2), layout.strides.back()});
  }
  return tiles;
}

Tiles AttentionHeads::matrices_after(const Launch& launch, int64_t head) const {
  const bool pays = queries <= kMaxPrefetchedQueries && thread_limit() == 0;
  return pays && head + 1 < count() ? matrices_of(launch, head + 1) : Tiles{};
}

AttentionHeads::Upcoming AttentionHeads::upcoming_rows(const Tiles& next, const QueryBlock& block,
                                                       size_t results) const {
  Upcoming rows;
  for (size_t i = 0; i < next.size(); ++i) {
    if (i >= kScoreInputs && i + results < next.size()) continue;
    const auto bytes = static_cast<int64_t>(item_size(layouts[i].dtype));
    // The keys have a column for each key.
    const auto [stride, step] = i == kKeys ? std::pair(next[i].column_stride, next[i].row_stride)
                                           : std::pair(next[i].row_stride, next[i].column_stride);
    const int64_t length = i == kKeys ? key_size : layouts[i].sizes.back();
    if (step == 1)
      rows.push_back({next[i].data + block.top * stride * bytes, stride * bytes, length * bytes});
  }
  return rows;
}

int64_t AttentionHeads::matrix_bytes(int64_t rows, int64_t columns) const {
  return round_up(rows * columns * item, kAlignment) + kAlignment;
}

int64_t AttentionHeads::score_bytes() const {
  return std::min(queries, kQueryBlockRows) * score_stride(keys, item) * item;
}

PackedWeights AttentionHeads::pack(const Tile& from, int64_t k, int64_t n, std::byte* to) const {
  const DType stored = layouts[kQueries].dtype;
  const TileCopy copy = tile_copy(stored, dtype);
  for (int64_t column = 0; column < n; column += kPanelWidth) {
    std::byte* const panel = to + packed_bytes(k, column);
    const int64_t width = std::min(kPanelWidth, n - column);
    if (width < kPanelWidth) std::memset(panel, 0, packed_bytes(k, kPanelWidth));
    copy(from.from(0, column, stored), {panel, kPanelWidth, 1}, k, width);
  }
  return {to, /*taps=*/1, k, item};
}

void AttentionHeads::multiply(const Tile& input, const PackedWeights& weights, int64_t m, int64_t n,
                              int64_t k, const Tile& out) const {
  multiply(input, weights, m, n, k, no_epilogue_, {.matrices = {out}});
}

// The weights were just packed and are in the cache, so nothing is prefetched.
void AttentionHeads::multiply(const Tile& input, const PackedWeights& weights, int64_t m, int64_t n,
                              int64_t k, const Epilogue& epilogue,
                              const EpilogueOperands& operands) const {
  const std::byte* table[kQueryBlockRows];
  for (int64_t row = 0; row < m; ++row) table[row] = input.data + row * input.row_stride * item;
  const KBlocks k_blocks(1, k, kKc);
  PackedWeights source = weights;
  multiply_block({.kernels = kernels_,
                  .k_blocks = k_blocks,
                  .m = m,
                  .n = n,
                  .rows = table,
                  .input_k_stride = item},
                 source, epilogue, operands);
}

int64_t AttentionHeads::seen_by(int64_t query) const {
  if (!problem.causal_offset) return keys;
  return std::clamp<int64_t>(query + *problem.causal_offset + 1, 0, keys);
}

QueryBlock AttentionHeads::block_at(int64_t index, std::byte* scores) const {
  QueryBlock block;
  block.top = index * kQueryBlockRows;
  block.rows = std::min(kQueryBlockRows, queries - block.top);
  block.columns = std::max<int64_t>(seen_by(block.top + block.rows - 1), 1);
  block.scores = {scores, score_stride(block.columns, item), 1};
  return block;
}

Tile AttentionHeads::copy_queries(const Tiles& head, const QueryBlock& block, std::byte* to) const {
  const DType stored = layouts[kQueries].dtype;
  const Tile copy{to, key_size, 1};
  tile_copy(stored, dtype)(head[kQueries].from(block.top, 0, stored), copy, block.rows, key_size);
  // The copy is dense, and so can be scaled as one row.
  if (problem.scale != 1) loops.scale_rows(copy, 1, block.rows * key_size, &problem.scale);
  return copy;
}

Tiles AttentionHeads::score_operands(const Tiles& head, const QueryBlock& block) const {
  Tiles operands{block.scores};
  for (size_t i = kScoreInputs; std::ssize(operands) < problem.score->input_count(); ++i)
    operands.push_back(head[i].from(block.top, 0, layouts[i].dtype));
  return operands;
}

void AttentionHeads::score(const Tiles& head, const QueryBlock& block, const Tile& scaled_queries,
                           const PackedWeights& packed_keys) const {
  multiply(scaled_queries, packed_keys, block.rows, block.columns, key_size, score_epilogue_,
           {.matrices = score_operands(head, block)});
}

void AttentionHeads::exponentiate(QueryBlock& block, std::span<const UpcomingRows> upcoming) const {
  int64_t seen[kQueryBlockRows];
  for (int64_t row = 0; row < block.rows; ++row) seen[row] = seen_by(block.top + row);
  loops.softmax_numerators(block.scores, block.rows, block.columns, seen, problem.zeroes_nan,
                           block.scales, upcoming);
}

}  // namespace upslope::cpu
