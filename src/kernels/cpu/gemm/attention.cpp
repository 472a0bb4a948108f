#include "kernels/cpu/gemm/attention.h"

#include <algorithm>
#include <span>

#include "core/dtype.h"
#include "core/threads.h"
#include "kernels/cpu/elementwise/evaluator.h"
#include "kernels/cpu/gemm/microkernels.h"
#include "kernels/cpu/movement/staging.h"
#include "kernels/loop_nest.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/attention.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

float largest_score(const float* row, int64_t seen) {
  Floats top = splat(kLowest<float>);
  Floats other = top;
  for_each_vector<float>(seen, [&](int64_t i, int64_t lanes) HWY_ATTR {
    top = hn::Max(std::exchange(other, top), load_first(row + i, lanes, kLowest<float>));
  });
  return hn::GetLane(hn::MaxOfLanes(Tag<float>(), hn::Max(top, other)));
}

// Turns scores into weights that do not yet sum to 1, and returns their sum.
float exponentiate(float* row, int64_t seen, float largest) {
  Floats total = splat(0.0F);
  for_each_vector<float>(seen, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Floats weight =
        exp_of_nonpositive(hn::Sub(load_first(row + i, lanes, kLowest<float>), splat(largest)));
    total = hn::Add(total, weight);
    store_first(weight, row + i, lanes);
  });
  return hn::GetLane(hn::SumOfLanes(Tag<float>(), total));
}

// Row r sees its first seen[r] scores, and its other weights are zero. The results of the weights
// must then be multiplied by scales[r]. No row waits for its own maximum, which takes long to
// gather. Memory would be idle here, so each row fetches a row of each upcoming matrix.
void weigh_rows(float* scores, int64_t rows, int64_t length, const int64_t* seen, bool zeroes_nan,
                float* scales, std::span<const UpcomingRows> upcoming) {
  for (int64_t r = 0; r < rows; ++r) scales[r] = largest_score(scores + r * length, seen[r]);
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
HWY_EXPORT(weigh_rows);
HWY_EXPORT(scale_rows);

namespace {

// Enough queries to pay for bringing a tile of keys into the first-level cache.
constexpr int64_t kBlockRows = 48;
constexpr int64_t kPassDepth = 256;
constexpr int64_t kParallelWork = 64 * 1024;
constexpr int64_t kFloat = sizeof(float);

std::byte* as_bytes(float* data) { return reinterpret_cast<std::byte*>(data); }

int64_t packed_count(int64_t depth, int64_t columns) {
  return depth * round_up(columns, kPanelWidth);
}

// To the panels that the microkernel reads.
void pack(const Tile& from, DType dtype, int64_t depth, int64_t columns, float* to) {
  const TileCopy copy = tile_copy(dtype, DType::float32);
  for (int64_t left = 0; left < columns; left += kPanelWidth, to += depth * kPanelWidth) {
    const int64_t width = std::min(kPanelWidth, columns - left);
    if (width < kPanelWidth) std::fill_n(to, depth * kPanelWidth, 0);
    copy(from.from(0, left, dtype), {as_bytes(to), kPanelWidth, 1}, depth, width);
  }
}

class AttentionKernel final : public Kernel {
 public:
  // The layouts are the inputs' and then the output's, all with the same batch axes.
  AttentionKernel(AttentionProblem problem, Layouts layouts)
      : problem_(std::move(problem)),
        layouts_(std::move(layouts)),
        heads_(layouts_, axis_range(0, layouts_[0].rank() - 2)),
        queries_(*(layouts_[0].sizes.end() - 2)),
        depth_(layouts_[0].sizes.back()),
        keys_(layouts_[1].sizes.back()),
        width_(layouts_[2].sizes.back()),
        blocks_(ceil_div(queries_, kBlockRows)),
        chunks_(std::min(blocks_, ceil_div(2 * int64_t{max_threads()}, heads_.iterations()))),
        kernels_(microkernels(TileOp::gemm, DType::float32)),
        score_(*problem_.score, DType::float32, score_types(), DType::float32) {}

  size_t scratch_bytes() const override { return max_threads() * slot_floats() * kFloat; }

  void run(const Launch& launch) const override {
    const int64_t heads = heads_.iterations();
    const ThreadLimit limit(heads * queries_ * keys_ * depth_ < kParallelWork ? 1 : 0);
    parallel_for(heads * chunks_, [&](int64_t task, int slot) {
      const Tiles head = matrices_of(launch, task / chunks_);
      float* const keys = launch.scratch.host<float>() + slot * slot_floats();
      float* const values = keys + packed_count(depth_, keys_);
      pack(head[1], layouts_[1].dtype, depth_, keys_, keys);
      pack(head[2], layouts_[2].dtype, keys_, width_, values);
      // Small heads have too little arithmetic to hide the wait for their operands.
      const Upcoming upcoming =
          blocks_ == 1 && task + 1 < heads ? rows_of(matrices_of(launch, task + 1)) : Upcoming{};
      for (int64_t block = task % chunks_; block < blocks_; block += chunks_) {
        attend(head, block * kBlockRows, keys, values, values + packed_count(keys_, width_),
               upcoming);
      }
    });
  }

 private:
  DTypes score_types() const {
    DTypes dtypes{DType::float32};
    for (size_t i = 3; i + 1 < layouts_.size(); ++i) dtypes.push_back(layouts_[i].dtype);
    return dtypes;
  }

  int64_t slot_floats() const {
    return packed_count(depth_, keys_) + packed_count(keys_, width_) +
           kBlockRows * (depth_ + keys_);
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

  Upcoming rows_of(const Tiles& head) const {
    Upcoming rows;
    const auto add = [&](size_t i, int64_t stride, int64_t step, int64_t length) {
      const auto item = static_cast<int64_t>(item_size(layouts_[i].dtype));
      if (step == 1) rows.push_back({head[i].data, stride * item, length * item});
    };
    add(0, head[0].row_stride, head[0].column_stride, depth_);
    add(1, head[1].column_stride, head[1].row_stride, depth_);
    for (const size_t i : {size_t{2}, head.size() - 1})
      add(i, head[i].row_stride, head[i].column_stride, width_);
    return rows;
  }

  int64_t seen_by(int64_t query) const {
    if (!problem_.causal_offset) return keys_;
    return std::clamp<int64_t>(query + *problem_.causal_offset + 1, 0, keys_);
  }

  void attend(const Tiles& head, int64_t top, float* keys, float* values, float* queries,
              std::span<const UpcomingRows> upcoming) const {
    const int64_t rows = std::min(kBlockRows, queries_ - top);
    const int64_t columns = std::max<int64_t>(seen_by(top + rows - 1), 1);
    float* const scores = queries + kBlockRows * depth_;
    Tile own = head[0].from(top, 0, layouts_[0].dtype);
    if (layouts_[0].dtype != DType::float32 || own.column_stride != 1 || problem_.scale != 1) {
      const Tile copy{as_bytes(queries), depth_, 1};
      tile_copy(layouts_[0].dtype, DType::float32)(std::exchange(own, copy), copy, rows, depth_);
    }
    float scales[kBlockRows];
    if (problem_.scale != 1) {
      std::ranges::fill(scales, static_cast<float>(problem_.scale));
      HWY_DYNAMIC_DISPATCH(scale_rows)(queries, depth_, rows, depth_, scales);
    }
    const Tile block{as_bytes(scores), columns, 1};
    multiply(own, rows, depth_, keys, depth_, block, columns);
    if (!problem_.score->is_identity()) rescore(head, top, block, rows, columns);
    int64_t seen[kBlockRows];
    for (int64_t row = 0; row < rows; ++row) seen[row] = seen_by(top + row);
    HWY_DYNAMIC_DISPATCH(weigh_rows)(scores, rows, columns, seen, problem_.zeroes_nan, scales,
                                     upcoming);
    const Tile out = head.back().from(top, 0, DType::float32);
    multiply(block, rows, columns, values, keys_, out, width_);
    HWY_DYNAMIC_DISPATCH(scale_rows)(reinterpret_cast<float*>(out.data), out.row_stride, rows,
                                     width_, scales);
  }

  void rescore(const Tiles& head, int64_t top, const Tile& block, int64_t rows,
               int64_t columns) const {
    Tiles tiles{block};
    for (size_t i = 3; i + 1 < head.size(); ++i)
      tiles.push_back(head[i].from(top, 0, layouts_[i].dtype));
    score_.run_in_pieces(tiles, block, rows, columns);
  }

  // The rows of `left` are dense, and `panels` were packed with `packed_depth` rows.
  void multiply(const Tile& left, int64_t rows, int64_t depth, float* panels, int64_t packed_depth,
                const Tile& out, int64_t columns) const {
    const std::byte* table[kBlockRows];
    for (int64_t row = 0; row < rows; ++row)
      table[row] = left.data + row * left.row_stride * kFloat;
    const TileColumn tiles(kernels_, rows);
    for (int64_t column = 0; column < columns; column += kernels_.columns) {
      for (int64_t start = 0; start < depth; start += kPassDepth) {
        const std::byte* weights =
            as_bytes(panels + (column / kPanelWidth * packed_depth + start) * kPanelWidth +
                     column % kPanelWidth);
        TileInput input{.rows = table,
                        .taps = 1,
                        .row_offset = start * kFloat,
                        .depth = std::min(kPassDepth, depth - start),
                        .weights = weights,
                        .panel_stride = packed_depth * kPanelWidth * kFloat,
                        .prefetch = weights};
        TileOutput output{.out_stride = out.row_stride * kFloat,
                          .base_stride = start > 0 ? out.row_stride * kFloat : 0,
                          .columns = std::min(kernels_.columns, columns - column)};
        output.out = out.from(0, column, DType::float32).data;
        output.base = start > 0 ? output.out : nullptr;
        tiles.run(0, tiles.tiles(), input, output);
      }
    }
  }

  AttentionProblem problem_;
  Layouts layouts_;
  LoopNest heads_;
  int64_t queries_;
  int64_t depth_;
  int64_t keys_;
  int64_t width_;
  int64_t blocks_;
  int64_t chunks_;  // tasks for each head, each of which packs its keys and values
  const MicrokernelSet& kernels_;
  Evaluator score_;
};

}  // namespace

KernelPtr prepare_attention(const AttentionProblem& problem, const Operands& operands) {
  const Layouts& inputs = operands.inputs;
  Layout output = operands.outputs[0];
  const int64_t queries = *(output.sizes.end() - 2);
  const int64_t keys = *(inputs[2].sizes.end() - 2);
  // The score's further inputs may have made the scores larger than the product.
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
