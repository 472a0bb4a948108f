// Attention over a cache. Keys and values are read where they lie, and only as far as each
// sequence's length, which is data. No scratch depends on more than one block of scores.
//
// Few queries are bound by memory. The queries of all the heads that share a head of keys are taken
// together, so that the cache is read once. Each task takes one block of keys, and the blocks'
// results are merged at the end.
//
// Many queries are bound by arithmetic. A task takes a block of one head's queries through all the
// keys, with an online softmax. It works on the transposes, so that the GEMM microkernels need
// neither the keys nor the values packed:
//
//   scores^T = keys x queries^T     results^T += values^T x exp(scores^T - max)
#include "kernels/cpu/decoder/cached_attention.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/error.h"
#include "core/threads.h"
#include "kernels/cpu/decoder/attention_loops.h"
#include "kernels/cpu/elementwise/evaluator.h"
#include "kernels/cpu/gemm/attention_loops.h"
#include "kernels/cpu/gemm/microkernels.h"
#include "kernels/cpu/movement/staging.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kMaxFewQueries = 8;
constexpr int64_t kMinParallelMultiplyAdds = 16 * 1024;
constexpr int64_t kItem = sizeof(float);

// The keys from `first` up to `end`.
struct KeyRange {
  int64_t first;
  int64_t end;
};

Tile tile_of(const float* data, int64_t row_stride, int64_t column_stride) {
  return {reinterpret_cast<std::byte*>(const_cast<float*>(data)), row_stride, column_stride};
}

// What the two methods share.
class CachedAttention : public Kernel {
 public:
  CachedAttention(CachedAttentionProblem problem, const Operands& operands)
      : problem_(std::move(problem)),
        queries_(operands.inputs[kCachedQueries]),
        output_(operands.outputs[0]),
        batch_(queries_.sizes[0]),
        heads_(queries_.sizes[1]),
        count_(queries_.sizes[2]),
        key_width_(queries_.sizes[3]),
        value_width_(output_.sizes[3]),
        cache_heads_(operands.inputs[kCachedKeys].sizes[1]),
        capacity_(operands.inputs[kCachedKeys].sizes[2]),
        cache_type_(operands.inputs[kCachedKeys].dtype),
        loops_(cached_attention_loops(cache_type_)),
        scale_rows_(attention_loops(DType::float32).scale_rows),
        copy_(tile_copy(DType::float32, DType::float32)) {
    DTypes dtypes{DType::float32};
    for (size_t i = kCachedInputs; i < operands.inputs.size(); ++i) {
      masks_.push_back(broadcast_layout(operands.inputs[i], {batch_, heads_, count_, capacity_}));
      dtypes.push_back(masks_.back().dtype);
    }
    if (!problem_.score->is_identity())
      score_.emplace(*problem_.score, DType::float32, dtypes, DType::float32);
  }

 protected:
  // Checks the lengths, and returns the longest.
  int64_t longest(const Launch& launch) const {
    const std::span lengths(launch.inputs[kCachedLengths].host<int64_t>(), batch_);
    const auto [shortest, longest] = std::ranges::minmax(lengths);
    if (shortest < 1 || longest > capacity_) {
      fail("a sequence has the length {}, but the cache holds from 1 to {} positions",
           shortest < 1 ? shortest : longest, capacity_);
    }
    return longest;
  }

  int thread_limit(int64_t keys) const {
    return batch_ * heads_ * count_ * keys * key_width_ < kMinParallelMultiplyAdds ? 1 : 0;
  }

  KeyRange seen_by(const Launch& launch, int64_t sequence, int64_t query) const {
    const int64_t length = launch.inputs[kCachedLengths].host<int64_t>()[sequence];
    if (!problem_.is_causal) return {0, length};
    const int64_t end = std::min(std::max<int64_t>(length - count_, 0) + query + 1, length);
    return {problem_.window > 0 ? std::max<int64_t>(end - problem_.window, 0) : 0, end};
  }

  // A matrix of queries, masks or results, from that row on.
  static Tile rows_of(Address address, const Layout& layout, int64_t sequence, int64_t head,
                      int64_t query) {
    const Ints& strides = layout.strides;
    const int64_t index = sequence * strides[0] + head * strides[1] + query * strides[2];
    return {address.host() + index * static_cast<int64_t>(item_size(layout.dtype)), strides[2],
            strides[3]};
  }

  // The keys or values that a head of queries reads, from that position on.
  Tile cache_at(const Launch& launch, CachedInput input, int64_t sequence, int64_t head,
                int64_t key) const {
    const int64_t matrix = sequence * cache_heads_ + head / (heads_ / cache_heads_);
    const Tile all{launch.inputs[input].host(), input == kCachedKeys ? key_width_ : value_width_,
                   1};
    return all.from(matrix * capacity_ + key, 0, cache_type_);
  }

  // Runs the score program on the scores of some queries and keys, and hides those that are not
  // seen. `scores` has a row for each query, and either of its strides is 1.
  void mask(const Launch& launch, int64_t sequence, int64_t head, int64_t query, int64_t queries,
            KeyRange keys, const Tile& scores) const {
    const int64_t count = keys.end - keys.first;
    if (score_) {
      Tiles tiles{scores};
      for (const Layout& layout : masks_) {
        const Address address = launch.inputs[kCachedInputs + tiles.size() - 1];
        tiles.push_back(
            rows_of(address, layout, sequence, head, query).from(0, keys.first, layout.dtype));
      }
      const bool is_transposed = scores.column_stride != 1;
      for (Tile& tile : tiles) {
        if (is_transposed) std::swap(tile.row_stride, tile.column_stride);
      }
      score_->run_in_pieces(tiles, tiles[0], is_transposed ? count : queries,
                            is_transposed ? queries : count);
    }
    for (int64_t row = 0; row < queries; ++row) {
      const KeyRange seen = seen_by(launch, sequence, query + row);
      float* const first = reinterpret_cast<float*>(scores.data) + row * scores.row_stride;
      for (int64_t i = 0; i < std::min(seen.first - keys.first, count); ++i)
        first[i * scores.column_stride] = -INFINITY;
      for (int64_t i = std::max<int64_t>(seen.end - keys.first, 0); i < count; ++i)
        first[i * scores.column_stride] = -INFINITY;
    }
  }

  // Divides a row of results by its softmax's sum.
  void normalize(const Tile& row, float sum) const {
    const double scale = sum > 0 ? 1 / sum : NAN;
    if (!(sum > 0) && problem_.zeroes_nan) {
      std::fill_n(reinterpret_cast<float*>(row.data), value_width_, 0.0F);
    } else {
      scale_rows_(row, 1, value_width_, &scale);
    }
  }

  CachedAttentionProblem problem_;
  Layout queries_;
  Layout output_;
  int64_t batch_;
  int64_t heads_;
  int64_t count_;  // of a head's queries
  int64_t key_width_;
  int64_t value_width_;
  int64_t cache_heads_;
  int64_t capacity_;
  DType cache_type_;
  const CachedAttentionLoops& loops_;
  decltype(AttentionLoops::scale_rows) scale_rows_;
  TileCopy copy_;

 private:
  Layouts masks_;
  std::optional<Evaluator> score_;
};

class FewQueryAttention final : public CachedAttention {
 public:
  using CachedAttention::CachedAttention;

  // The scaled queries, and then the partial results of each block of keys.
  size_t scratch_bytes() const override {
    return rows() * (key_width_ + ceil_div(capacity_, kKeys) * (value_width_ + 2)) * kItem;
  }

  void run(const Launch& launch) const override {
    const int64_t length = longest(launch);
    const int64_t blocks = ceil_div(length, kKeys);
    float* const queries = launch.scratch.host<float>();
    for (int64_t head = 0; head < batch_ * heads_; ++head) {
      copy_(rows_of(launch.inputs[kCachedQueries], queries_, head / heads_, head % heads_, 0),
            tile_of(queries + head * count_ * key_width_, key_width_, 1), count_, key_width_);
    }
    scale_rows_(tile_of(queries, 0, 1), 1, rows() * key_width_, &problem_.scale);

    const int64_t sharing = heads_ / cache_heads_ * count_;  // the rows that read one cache
    const int64_t parts = ceil_div(sharing, FewQueries::kMaxRows);
    const ThreadLimit limit(thread_limit(length));
    parallel_for(batch_ * cache_heads_ * blocks, [&](int64_t task, int) {
      for (int64_t part = 0; part < parts; ++part) {
        const int64_t row = sharing * part / parts;
        attend(launch, task / blocks * sharing + row, sharing * (part + 1) / parts - row,
               task % blocks);
      }
    });
    for (int64_t row = 0; row < rows(); ++row) merge(launch, row, blocks);
  }

 private:
  static constexpr int64_t kKeys = FewQueries::kMaxKeys;

  struct Partial {
    SoftmaxSums state;
    float* results;
  };

  int64_t rows() const { return batch_ * heads_ * count_; }

  Partial partial_at(const Launch& launch, int64_t block, int64_t row) const {
    float* const first =
        launch.scratch.host<float>() + rows() * (key_width_ + block * (value_width_ + 2));
    return {{first + row, first + rows() + row}, first + 2 * rows() + row * value_width_};
  }

  // Takes some rows of queries, which share a cache, through one block of its keys.
  void attend(const Launch& launch, int64_t row, int64_t rows, int64_t block) const {
    const int64_t sequence = row / count_ / heads_;
    const auto head_of = [&](int64_t i) { return (row + i) / count_ % heads_; };
    const Partial partial = partial_at(launch, block, row);
    const KeyRange keys{std::max(block * kKeys, seen_by(launch, sequence, 0).first),
                        std::min((block + 1) * kKeys, seen_by(launch, sequence, count_ - 1).end)};
    if (keys.first >= keys.end) {
      std::fill_n(partial.state.maxima, rows, -INFINITY);
      std::fill_n(partial.state.sums, rows, 0.0F);
      return;
    }
    alignas(kAlignment) float scores[FewQueries::kMaxRows * kKeys];
    const FewQueries few{.rows = rows, .keys = keys.end - keys.first, .scores = scores};
    loops_.score_rows(few, launch.scratch.host<float>() + row * key_width_,
                      cache_at(launch, kCachedKeys, sequence, head_of(0), keys.first).data,
                      key_width_);
    for (int64_t i = 0; i < rows; ++i)
      mask(launch, sequence, head_of(i), (row + i) % count_, 1, keys,
           tile_of(scores + i * kKeys, 0, 1));
    loops_.exponentiate_rows(few, partial.state);
    loops_.weigh_values(few, cache_at(launch, kCachedValues, sequence, head_of(0), keys.first).data,
                        value_width_, partial.results);
  }

  void merge(const Launch& launch, int64_t row, int64_t blocks) const {
    const int64_t head = row / count_;
    const Tile tile =
        rows_of(launch.outputs[0], output_, head / heads_, head % heads_, row % count_);
    auto* const out = reinterpret_cast<float*>(tile.data);
    float max = -INFINITY;
    for (int64_t block = 0; block < blocks; ++block)
      max = std::max(max, *partial_at(launch, block, row).state.maxima);
    std::fill_n(out, value_width_, 0.0F);
    float sum = 0;
    for (int64_t block = 0; block < blocks; ++block) {
      const auto [state, results] = partial_at(launch, block, row);
      if (*state.sums == 0) continue;
      const float weight = std::exp(*state.maxima - max);
      sum += weight * *state.sums;
      for (int64_t i = 0; i < value_width_; ++i) out[i] += weight * results[i];
    }
    normalize(tile, sum);
  }
};

class ManyQueryAttention final : public CachedAttention {
 public:
  using CachedAttention::CachedAttention;

  size_t scratch_bytes() const override { return max_threads() * slot_floats() * kItem; }

  void run(const Launch& launch) const override {
    const int64_t blocks = ceil_div(count_, kQueries);
    const ThreadLimit limit(thread_limit(longest(launch)));
    parallel_for(batch_ * heads_ * blocks, [&](int64_t task, int slot) {
      const int64_t head = task / blocks;
      attend(launch, head / heads_, head % heads_, task % blocks * kQueries,
             launch.scratch.host<float>() + slot * slot_floats());
    });
  }

 private:
  // A block of scores and the queries or results fit in the first-level cache.
  static constexpr int64_t kQueries = 64;
  static constexpr int64_t kKeys = 96;

  int64_t slot_floats() const {
    return (key_width_ + kKeys + value_width_ + 2) * kQueries +
           kKeys * std::max(key_width_, value_width_);
  }

  // Some keys or values as float32, for which those of float16 need the buffer.
  Tile widened(const Tile& rows, int64_t count, float* buffer) const {
    if (cache_type_ == DType::float32) return rows;
    const Tile wide = tile_of(buffer, rows.row_stride, 1);
    widen_(rows, wide, count, rows.row_stride);
    return wide;
  }

  // c = a x b, or c += a x b. `b` and `c` have dense rows of n.
  void multiply(const Tile& a, const float* b, float* c, int64_t m, int64_t n, int64_t k,
                bool accumulates) const {
    for (int64_t top = 0; top < m; top += kKeys) {
      const int64_t rows = std::min(kKeys, m - top);
      const std::byte* table[kKeys];
      for (int64_t i = 0; i < rows; ++i) table[i] = a.from(top + i, 0, DType::float32).data;
      const TileColumn tiles(kernels_, rows);
      for (int64_t column = 0; column < n; column += kernels_.nr) {
        const Tile strip = tile_of(b + column, n, 1);
        TileInput input{.rows = table,
                        .input_k_stride = a.column_stride * kItem,
                        .taps = 1,
                        .kc = k,
                        .weights = {.data = strip.data, .k_stride = n * kItem},
                        .prefetch = strip.data};
        TileOutput output{.out = tile_of(c + top * n + column, n, 1).data,
                          .out_stride = n * kItem,
                          .columns = std::min(kernels_.nr, n - column)};
        output.base = accumulates ? output.out : nullptr;
        output.base_stride = accumulates ? output.out_stride : 0;
        tiles.run(0, tiles.count(), input, output);
      }
    }
  }

  void attend(const Launch& launch, int64_t sequence, int64_t head, int64_t query,
              float* scratch) const {
    const int64_t rows = std::min(kQueries, count_ - query);
    const int64_t columns = round_up(rows, kPanelWidth);
    float* const queries = scratch;
    float* const results = queries + key_width_ * columns;
    const SoftmaxSums state{.maxima = results + (value_width_ + 1) * columns,
                            .sums = results + value_width_ * columns};
    float* const scores = state.maxima + columns;
    float* const buffer = scores + kKeys * columns;
    std::fill(queries, state.maxima, 0.0F);
    std::fill_n(state.maxima, columns, -INFINITY);
    copy_(rows_of(launch.inputs[kCachedQueries], queries_, sequence, head, query),
          tile_of(queries, 1, columns), rows, key_width_);
    scale_rows_(tile_of(queries, 0, 1), 1, key_width_ * columns, &problem_.scale);

    const int64_t end = seen_by(launch, sequence, query + rows - 1).end;
    for (int64_t key = seen_by(launch, sequence, query).first; key < end; key += kKeys) {
      const int64_t keys = std::min(kKeys, end - key);
      multiply(widened(cache_at(launch, kCachedKeys, sequence, head, key), keys, buffer), queries,
               scores, keys, columns, key_width_, /*accumulates=*/false);
      mask(launch, sequence, head, query, rows, {key, key + keys}, tile_of(scores, 1, columns));
      loops_.exponentiate_columns(scores, keys, columns, state, results, value_width_);
      const Tile values =
          widened(cache_at(launch, kCachedValues, sequence, head, key), keys, buffer);
      multiply({values.data, 1, value_width_}, scores, results, value_width_, columns, keys,
               /*accumulates=*/true);
    }
    const Tile out = rows_of(launch.outputs[0], output_, sequence, head, query);
    copy_(tile_of(results, 1, columns), out, rows, value_width_);
    for (int64_t row = 0; row < rows; ++row)
      normalize(out.from(row, 0, DType::float32), state.sums[row]);
  }

  const MicrokernelSet& kernels_ = microkernels(TileOp::strided_gemm, DType::float32);
  TileCopy widen_ = tile_copy(cache_type_, DType::float32);
};

}  // namespace

KernelPtr prepare_cached_attention(const CachedAttentionProblem& problem, Operands operands) {
  Layout& queries = operands.inputs[kCachedQueries];
  Layout& output = operands.outputs[0];
  const DType cache_type = operands.inputs[kCachedKeys].dtype;
  if ((cache_type != DType::float32 && cache_type != DType::float16) ||
      queries.dtype == DType::float64 || queries.count() == 0)
    return nullptr;
  Staging staging;
  for (const size_t i : {kCachedKeys, kCachedValues, kCachedLengths})
    staging.make_contiguous(i, operands.inputs[i], operands.inputs[i].dtype);
  if (queries.dtype != DType::float32) {
    queries = staging.copy_input(kCachedQueries, queries,
                                 contiguous_layout(DType::float32, queries.sizes));
    output = staging.copy_output(0, output, contiguous_layout(DType::float32, output.sizes));
  }
  if (queries.sizes[2] <= kMaxFewQueries)
    return staging.around(std::make_unique<FewQueryAttention>(problem, operands));
  return staging.around(std::make_unique<ManyQueryAttention>(problem, operands));
}

}  // namespace upslope::cpu
