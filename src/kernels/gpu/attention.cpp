// Attention on a GPU, without the matrix of scores.
//
// A work group takes 64 queries through the keys, 64 at a time. It computes a tile of scores as the
// GEMM does, and multiplies their exponentials by the values at once. Each row keeps the largest
// score so far; when that grows, the row's sums are scaled down to match (an online softmax).
#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/gpu/formulas.h"
#include "kernels/gpu/kernels.h"
#include "kernels/gpu/source.h"

namespace upslope::gpu {
namespace {

// A thread has the rows thread_y + 16 i, and of the keys and of the columns those at thread_x + 16
// j. `a_tile` also passes a number for each row between the 16 threads that share the row. Each
// loop with a barrier runs at least once, which PoCL needs to compile it quickly.
constexpr const char* kBody = R"(
  SHARED f32 a_tile[16][65];
  SHARED f32 b_tile[16][16 * SPAN];
  SHARED f32 weights[64][65];
  const Index column_tiles = (columns + 16 * SPAN - 1) / (16 * SPAN), row_tiles = (rows + 63) / 64;
  const Index first_column = (Index)GROUP % column_tiles * (16 * SPAN);
  const Index first_row = (Index)GROUP / column_tiles % row_tiles * 64;
  const Index batch = (Index)GROUP / column_tiles / row_tiles;
  const int thread_x = THREAD % 16, thread_y = THREAD / 16;
  FIND_BATCH
  f32 peaks[4], totals[4], sums[4][SPAN];
  for (int i = 0; i < 4; ++i) {
    peaks[i] = HIDDEN;
    totals[i] = 0;
    for (int j = 0; j < SPAN; ++j) sums[i][j] = 0;
  }
  Index first_key = 0;
  do {
    f32 scores[4][4];
    for (int i = 0; i < 4; ++i) for (int j = 0; j < 4; ++j) scores[i][j] = 0;
    Index start = 0;
    do {
      for (int i = 0; i < 4; ++i) {
        const Index row = first_row + thread_y + 16 * i, key = first_key + thread_y + 16 * i, k = start + thread_x;
        a_tile[thread_x][thread_y + 16 * i] = row < rows && k < depth ? QUERY(row, k) * SCALE : 0;
        b_tile[thread_x][(thread_y + 16 * i + thread_x) % 64] = key < keys && k < depth ? KEY(k, key) : 0;
      }
      BARRIER;
      for (int k = 0; k < 16; ++k) for (int i = 0; i < 4; ++i) for (int j = 0; j < 4; ++j)
        scores[i][j] = fma(a_tile[k][thread_y + 16 * i], b_tile[k][(thread_x + 16 * j + k) % 64], scores[i][j]);
      BARRIER;
      start += 16;
    } while (start < depth);

    for (int i = 0; i < 4; ++i) {
      f32 peak = HIDDEN;
      for (int j = 0; j < 4; ++j) {
        const Index row = first_row + thread_y + 16 * i, key = first_key + thread_x + 16 * j;
        const f32 product = scores[i][j];
        scores[i][j] = HIDDEN;
        if (row < rows && key < keys && key <= row + causal_offset) { SCORE scores[i][j] = score; }
        peak = fmax(peak, scores[i][j]);
      }
      a_tile[thread_x][thread_y + 16 * i] = peak;
    }
    BARRIER;
    for (int i = 0; i < 4; ++i) {
      f32 peak = peaks[i];
      for (int k = 0; k < 16; ++k) peak = fmax(peak, a_tile[k][thread_y + 16 * i]);
      const f32 shift = peak == HIDDEN ? 0 : peak;
      const f32 decay = exp(peaks[i] - shift);
      peaks[i] = peak;
      totals[i] *= decay;
      for (int j = 0; j < SPAN; ++j) sums[i][j] *= decay;
      for (int j = 0; j < 4; ++j) {
        const f32 weight = exp(scores[i][j] - shift);
        totals[i] += weight;
        weights[thread_y + 16 * i][thread_x + 16 * j] = weight;
      }
    }

    start = 0;
    do {
      for (int j = 0; j < SPAN; ++j) {
        const Index key = first_key + start + thread_y, column = first_column + thread_x + 16 * j;
        b_tile[thread_y][thread_x + 16 * j] = key < keys && column < columns ? VALUE(key, column) : 0;
      }
      BARRIER;
      for (int k = 0; k < 16; ++k) for (int i = 0; i < 4; ++i) for (int j = 0; j < SPAN; ++j)
        sums[i][j] = fma(weights[thread_y + 16 * i][start + k], b_tile[k][thread_x + 16 * j], sums[i][j]);
      BARRIER;
      start += 16;
    } while (start < 64);
    first_key += 64;
  } while (first_key < keys && first_key < first_row + 64 + causal_offset);

  for (int i = 0; i < 4; ++i) a_tile[thread_x][thread_y + 16 * i] = totals[i];
  BARRIER;
  for (int i = 0; i < 4; ++i) {
    f32 total = 0;
    for (int k = 0; k < 16; ++k) total += a_tile[k][thread_y + 16 * i];
    for (int j = 0; j < SPAN; ++j) {
      const Index row = first_row + thread_y + 16 * i, column = first_column + thread_x + 16 * j;
      const f32 result = ZEROES_NAN && !(total > 0) ? 0 : sums[i][j] / total;
      if (row < rows && column < columns) { STORE }
    }
  }
)";

constexpr int64_t kTile = 64;
// Fewer queries would leave most of a tile idle, and their scores take less memory than the keys.
constexpr int64_t kMinQueries = 16;
constexpr size_t kOwnInputs = 3;

}  // namespace

KernelPtr prepare_attention(const AttentionProblem& problem, const Operands& operands) {
  const Layout& output = operands.outputs[0];
  const Ints batch(output.sizes.begin(), output.sizes.end() - 2);
  const int64_t rows = output.sizes[batch.size()];
  const int64_t columns = output.sizes.back();
  const int64_t depth = operands.inputs[0].sizes.back();
  const int64_t keys = *(operands.inputs[2].sizes.end() - 2);
  // Tiles of float64 would not fit the 32 KB of shared memory that every device has.
  if (compute_type(output.dtype) != DType::float32 || rows < kMinQueries || keys == 0)
    return nullptr;

  // Operand i is x{i}: the queries, keys and values, the score's inputs, and last the output.
  std::vector<Operand> all = inputs_of(operands);
  all.push_back(output_of(operands));
  const Ints own_sizes[kOwnInputs] = {{rows, depth}, {depth, keys}, {keys, columns}};
  Source source(operands);
  Layouts layouts;
  std::vector<std::string> offsets;
  std::string find_batch;
  for (size_t i = 0; i < all.size(); ++i) {
    const Ints matrix =
        i < kOwnInputs ? own_sizes[i] : Ints{rows, i + 1 < all.size() ? keys : columns};
    Ints sizes = batch;
    sizes.append(matrix.begin(), matrix.end());
    layouts.push_back(broadcast_layout(all[i].layout, sizes));
    const std::string name = fmt::format("x{}", i);
    source.add_operand(name, all[i]);
    source.add_value(name + "_row", layouts[i].strides[batch.size()]);
    source.add_value(name + "_column", layouts[i].strides.back());
    find_batch += fmt::format("Index {} = 0; ", offsets.emplace_back(name + "_at"));
  }
  const auto element = [&](size_t i, std::string_view row, std::string_view column) {
    return fmt::format("x{0}[x{0}_at + ({1}) * x{0}_row + ({2}) * x{0}_column]", i, row, column);
  };
  const auto widened = [&](size_t i, std::string_view row, std::string_view column) {
    return converted(element(i, row, column), layouts[i].dtype, DType::float32);
  };
  std::vector<std::string> scored{"product"};
  for (size_t i = kOwnInputs; i + 1 < all.size(); ++i) scored.push_back(widened(i, "row", "key"));

  const LoopNest batches(layouts, axis_range(0, std::ssize(batch)));
  const int64_t span = columns <= kTile ? 4 : 8;
  source.add_value("rows", rows);
  source.add_value("columns", columns);
  source.add_value("depth", depth);
  source.add_value("keys", keys);
  source.add_value("causal_offset", std::clamp(problem.causal_offset.value_or(keys), -rows, keys));
  source.define("FIND_BATCH", find_batch + source.offsets_at("batch", batches, offsets));
  source.define("SPAN", std::to_string(span));
  source.define("SCALE", literal(problem.scale, DType::float32));
  source.define("HIDDEN", literal(-std::numeric_limits<double>::infinity(), DType::float32));
  source.define("ZEROES_NAN", problem.zeroes_nan ? "1" : "0");
  source.define("QUERY(i, j)", widened(0, "i", "j"));
  source.define("KEY(i, j)", widened(1, "i", "j"));
  source.define("VALUE(i, j)", widened(2, "i", "j"));
  source.define("SCORE", source.evaluate(*problem.score, DType::float32, scored, "score"));
  source.define("STORE", fmt::format("{} = {};", element(all.size() - 1, "row", "column"),
                                     converted("result", DType::float32, output.dtype)));
  return sequence_of({source.finish(
      batches.iterations() * ceil_div(rows, kTile) * ceil_div(columns, 16 * span), kBody)});
}

}  // namespace upslope::gpu
