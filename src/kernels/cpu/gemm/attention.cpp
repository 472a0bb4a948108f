// Fused attention. For each head, the keys and values are packed as the weights of two GEMMs. Then,
// for a block of queries at a time, so that their scores stay in the cache:
//
//   scores = score(queries x keys)    a GEMM, with the `score` program as its epilogue
//   scores = exp(scores - row max)    the softmax's numerators
//   out = (scores x values) / row sum
#include "kernels/cpu/gemm/attention.h"

#include <algorithm>
#include <span>

#include "core/dtype.h"
#include "core/threads.h"
#include "kernels/cpu/gemm/driver.h"
#include "kernels/cpu/movement/staging.h"
#include "kernels/loop_nest.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/attention.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

float max_score(const float* row, int64_t seen) {
  Floats top = splat(kLowest<float>);
  Floats other = top;  // two chains, to hide the latency of Max
  for_each_vector<float>(seen, [&](int64_t i, int64_t lanes) HWY_ATTR {
    top = hn::Max(std::exchange(other, top), load_first(row + i, lanes, kLowest<float>));
  });
  return hn::GetLane(hn::MaxOfLanes(Tag<float>(), hn::Max(top, other)));
}

// Replaces each score by exp(score - max), and returns their sum.
float exponentiate(float* row, int64_t seen, float max) {
  Floats total = splat(0.0F);
  for_each_vector<float>(seen, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Floats weight =
        exp_of_nonpositive(hn::Sub(load_first(row + i, lanes, kLowest<float>), splat(max)));
    total = hn::Add(total, weight);
    store_first(weight, row + i, lanes);
  });
  return hn::GetLane(hn::SumOfLanes(Tag<float>(), total));
}

// Row r's softmax is over its first seen[r] scores, and is zero after them. It is left undivided:
// scales[r] is the factor that is still to be applied. All the maxima are found first, so that
// their latencies overlap. Memory would be idle here, so each row prefetches a row of each
// `upcoming` matrix.
void softmax_numerators(float* scores, int64_t rows, int64_t length, const int64_t* seen,
                        bool zeroes_nan, float* scales, std::span<const UpcomingRows> upcoming) {
  for (int64_t r = 0; r < rows; ++r) scales[r] = max_score(scores + r * length, seen[r]);
  for (int64_t r = 0; r < rows; ++r) {
    for (const auto& [data, stride, bytes] : upcoming) {
      for (int64_t byte = 0; byte < bytes; byte += 64)
        __builtin_prefetch(data + r * stride + byte, 0, 2);
    }
    float* const row = scores + r * length;
    const float sum = exponentiate(row, seen[r], scales[r]);
    scales[r] = sum > 0 ? 1 / sum : zeroes_nan ? 0 : std::numeric_limits<float>::quiet_NaN();
    std::fill(row + (sum > 0 ? seen[r] : 0), row + length, 0);
  }
}

void scale_rows(float* data, int64_t stride, int64_t rows, int64_t columns, const float* scales) {
  for (int64_t r = 0; r < rows; ++r, data += stride) {
    const Floats scale = splat(scales[r]);
    for_each_vector<float>(columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
      store_first(hn::Mul(load_first(data + i, lanes), scale), data + i, lanes);
    });
  }
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(softmax_numerators);
HWY_EXPORT(scale_rows);

namespace {

// Enough queries to pay for bringing a tile of keys into the first-level cache.
constexpr int64_t kBlockRows = 48;
constexpr int64_t kKc = 256;
constexpr int64_t kMinParallelMultiplyAdds = 64 * 1024;
constexpr int64_t kFloatBytes = sizeof(float);

std::byte* as_bytes(float* data) { return reinterpret_cast<std::byte*>(data); }

int64_t packed_count(int64_t k, int64_t n) { return k * round_up(n, kPanelWidth); }

// From a k x n matrix to float32 panels.
void pack(const Tile& from, DType dtype, int64_t k, int64_t n, float* to) {
  const TileCopy copy = tile_copy(dtype, DType::float32);
  for (int64_t column = 0; column < n; column += kPanelWidth, to += k * kPanelWidth) {
    const int64_t width = std::min(kPanelWidth, n - column);
    if (width < kPanelWidth) std::fill_n(to, k * kPanelWidth, 0);
    copy(from.from(0, column, dtype), {as_bytes(to), kPanelWidth, 1}, k, width);
  }
}

// The kernel's operands. The score program's further inputs follow these, and the output is last.
enum Operand : uint8_t { kQueries, kKeys, kValues, kScoreInputs };

Epilogue float_epilogue(ProgramPtr program, std::span<const Layout> further_inputs) {
  Tiles matrices{Tile{nullptr, 0, 1}};
  DTypes dtypes{DType::float32};
  for (const Layout& input : further_inputs) {
    matrices.push_back({nullptr, 0, input.strides.back()});
    dtypes.push_back(input.dtype);
  }
  return {std::move(program), std::move(matrices), std::move(dtypes)};
}

class AttentionKernel final : public Kernel {
 public:
  // The layouts are the inputs' and then the output's, all with the same batch axes.
  AttentionKernel(AttentionProblem problem, Layouts layouts)
      : problem_(std::move(problem)),
        layouts_(std::move(layouts)),
        heads_(layouts_, axis_range(0, layouts_[kQueries].rank() - 2)),
        queries_(*(layouts_[kQueries].sizes.end() - 2)),
        key_size_(layouts_[kQueries].sizes.back()),
        keys_(layouts_[kKeys].sizes.back()),
        value_size_(layouts_[kValues].sizes.back()),
        blocks_(ceil_div(queries_, kBlockRows)),
        chunks_(std::min(blocks_, ceil_div(2 * int64_t{max_threads()}, heads_.iterations()))),
        kernels_(microkernels(TileOp::gemm, DType::float32)),
        score_epilogue_(
            float_epilogue(problem_.score, {layouts_.begin() + kScoreInputs, layouts_.end() - 1})),
        no_epilogue_(float_epilogue(nullptr, {})) {}

  size_t scratch_bytes() const override { return max_threads() * slot_floats() * kFloatBytes; }

  void run(const Launch& launch) const override {
    const int64_t heads = heads_.iterations();
    const ThreadLimit limit(heads * queries_ * keys_ * key_size_ < kMinParallelMultiplyAdds ? 1
                                                                                            : 0);
    parallel_for(heads * chunks_, [&](int64_t task, int slot) {
      const Tiles head = matrices_of(launch, task / chunks_);
      float* const keys = launch.scratch.host<float>() + slot * slot_floats();
      float* const values = keys + packed_count(key_size_, keys_);
      pack(head[kKeys], layouts_[kKeys].dtype, key_size_, keys_, keys);
      pack(head[kValues], layouts_[kValues].dtype, keys_, value_size_, values);
      // Small heads have too little arithmetic to hide the wait for their operands.
      const Upcoming upcoming =
          blocks_ == 1 && task + 1 < heads ? rows_of(matrices_of(launch, task + 1)) : Upcoming{};
      for (int64_t block = task % chunks_; block < blocks_; block += chunks_) {
        attend(head, block * kBlockRows, keys, values, values + packed_count(keys_, value_size_),
               upcoming);
      }
    });
  }

 private:
  // Each thread's scratch: packed keys, packed values, a block of queries, and their scores.
  int64_t slot_floats() const {
    return packed_count(key_size_, keys_) + packed_count(keys_, value_size_) +
           kBlockRows * (key_size_ + keys_);
  }

  Tiles matrices_of(const Launch& launch, int64_t head) const {
    Ints offsets(layouts_.size(), 0);
    heads_.add_offsets(head, offsets.data());
    Tiles tiles;
    for (const auto& [dtype, sizes, strides] : layouts_) {
      const size_t i = tiles.size();
      std::byte* data = (i < launch.inputs.size() ? launch.inputs[i] : launch.outputs[0]).host();
      tiles.push_back({data + offsets[i] * static_cast<int64_t>(item_size(dtype)),
                       *(strides.end() - 2), strides.back()});
    }
    return tiles;
  }

  using Upcoming = SmallVector<UpcomingRows, 4>;

  // Those of a head's operands that have a contiguous row for each query or key.
  Upcoming rows_of(const Tiles& head) const {
    Upcoming rows;
    const auto add = [&](size_t i, int64_t stride, int64_t step, int64_t length) {
      const auto item = static_cast<int64_t>(item_size(layouts_[i].dtype));
      if (step == 1) rows.push_back({head[i].data, stride * item, length * item});
    };
    add(kQueries, head[kQueries].row_stride, head[kQueries].column_stride, key_size_);
    add(kKeys, head[kKeys].column_stride, head[kKeys].row_stride, key_size_);
    for (const size_t i : {size_t{kValues}, head.size() - 1})
      add(i, head[i].row_stride, head[i].column_stride, value_size_);
    return rows;
  }

  // How many keys the query attends to.
  int64_t seen_by(int64_t query) const {
    if (!problem_.causal_offset) return keys_;
    return std::clamp<int64_t>(query + *problem_.causal_offset + 1, 0, keys_);
  }

  // One block of queries, from row `top` on. `keys` and `values` are packed; `queries` is scratch.
  void attend(const Tiles& head, int64_t top, float* keys, float* values, float* queries,
              std::span<const UpcomingRows> upcoming) const {
    const int64_t rows = std::min(kBlockRows, queries_ - top);
    // Under a causal mask, both GEMMs skip the keys that even the block's last query cannot see.
    const int64_t columns = std::max<int64_t>(seen_by(top + rows - 1), 1);
    float* const scores = queries + kBlockRows * key_size_;
    Tile query_rows = head[kQueries].from(top, 0, layouts_[kQueries].dtype);
    if (layouts_[kQueries].dtype != DType::float32 || query_rows.column_stride != 1 ||
        problem_.scale != 1) {
      const Tile copy{as_bytes(queries), key_size_, 1};
      tile_copy(layouts_[kQueries].dtype, DType::float32)(std::exchange(query_rows, copy), copy,
                                                          rows, key_size_);
    }
    float scales[kBlockRows];
    if (problem_.scale != 1) {
      std::ranges::fill(scales, static_cast<float>(problem_.scale));
      HWY_DYNAMIC_DISPATCH(scale_rows)(queries, key_size_, rows, key_size_, scales);
    }
    const Tile block{as_bytes(scores), columns, 1};
    EpilogueOperands operands{.matrices = {block}};
    for (size_t i = kScoreInputs; i + 1 < head.size(); ++i)
      operands.matrices.push_back(head[i].from(top, 0, layouts_[i].dtype));
    const PackedWeights packed_keys(as_bytes(keys), /*taps=*/1, key_size_, kFloatBytes);
    multiply(query_rows, packed_keys, rows, columns, key_size_, score_epilogue_, operands);

    int64_t seen[kBlockRows];
    for (int64_t row = 0; row < rows; ++row) seen[row] = seen_by(top + row);
    HWY_DYNAMIC_DISPATCH(softmax_numerators)(scores, rows, columns, seen, problem_.zeroes_nan,
                                             scales, upcoming);

    const Tile out = head.back().from(top, 0, DType::float32);
    const PackedWeights packed_values(as_bytes(values), /*taps=*/1, keys_, kFloatBytes);
    multiply(block, packed_values, rows, value_size_, columns, no_epilogue_, {.matrices = {out}});
    HWY_DYNAMIC_DISPATCH(scale_rows)(reinterpret_cast<float*>(out.data), out.row_stride, rows,
                                     value_size_, scales);
  }

  // The weights were just packed and are in the cache, so nothing is prefetched.
  void multiply(const Tile& input, PackedWeights weights, int64_t m, int64_t n, int64_t k,
                const Epilogue& epilogue, const EpilogueOperands& operands) const {
    const std::byte* table[kBlockRows];
    for (int64_t row = 0; row < m; ++row)
      table[row] = input.data + row * input.row_stride * kFloatBytes;
    const KBlocks k_blocks(1, k, kKc);
    multiply_block({.kernels = kernels_,
                    .k_blocks = k_blocks,
                    .m = m,
                    .n = n,
                    .rows = table,
                    .input_k_stride = kFloatBytes},
                   weights, epilogue, operands);
  }

  AttentionProblem problem_;
  Layouts layouts_;
  LoopNest heads_;
  int64_t queries_;  // how many, in each head; so is keys_
  int64_t key_size_;
  int64_t keys_;
  int64_t value_size_;
  int64_t blocks_;  // of queries, in each head
  int64_t chunks_;  // tasks for each head, each of which packs its keys and values
  const MicrokernelSet& kernels_;
  Epilogue score_epilogue_;
  Epilogue no_epilogue_;
};

}  // namespace

KernelPtr prepare_attention(const AttentionProblem& problem, const Operands& operands) {
  const Layouts& inputs = operands.inputs;
  Layout output = operands.outputs[0];
  const int64_t queries = *(output.sizes.end() - 2);
  const int64_t keys = *(inputs[2].sizes.end() - 2);
  // The score program's further inputs may broadcast the scores beyond queries x keys.
  if (compute_type(output.dtype) != DType::float32 || inputs[1].count() == 0 ||
      *(inputs[0].sizes.end() - 2) != queries || inputs[1].sizes.back() != keys) {
    return nullptr;
  }
  Layouts layouts;
  for (const Layout& input : inputs) {
    Ints sizes = output.sizes;
    sizes.back() = keys;
    if (layouts.size() < 3) std::copy_n(input.sizes.end() - 2, 2, sizes.end() - 2);
    layouts.push_back(broadcast_layout(input, sizes));
  }
  Staging staging;
  if (output.dtype != DType::float32) {
    output = staging.copy_output(0, output, contiguous_layout(DType::float32, output.sizes));
  }
  layouts.push_back(output);
  return staging.around(std::make_unique<AttentionKernel>(problem, std::move(layouts)));
}

}  // namespace upslope::cpu
#endif
