#include "kernels/cpu/gemm/block_matmul.h"

#include <algorithm>

#include "kernels/cpu/gemm/block_loops.h"
#include "kernels/cpu/gemm/driver.h"
#include "kernels/cpu/reduce/rows.h"

namespace upslope::cpu {
namespace {

// With more rows of float32, dequantizing the weights once is faster than once for each.
constexpr int64_t kMaxGroupedFloatRows = 2;
constexpr int64_t kDequantizedKc = 256;
constexpr int64_t kMaxTaskRows = 192;
// A task's rows stay in the second-level cache while its weights stream past them.
constexpr int64_t kMaxTaskInputBytes = 128 << 10;
constexpr int64_t kMinTaskMultiplyAdds = 64 << 10;

// The codes, read in place.
class BlockCodes final : public WeightSource {
 public:
  BlockCodes(const std::byte* codes, int64_t bits, const BlockScales& scales)
      : codes_(codes, /*taps=*/1, scales.blocks * scales.block_size * bits / 32, kWordBytes),
        all_scales_(scales) {}

  WeightStrip locate(const KBlock&, int64_t column, int64_t columns) const override {
    return codes_.locate({}, column, columns);
  }
  WeightStrip load(const KBlock& k_block, int64_t column, int64_t columns, int64_t) override {
    scales_ = all_scales_;
    const int64_t index =
        column / kPanelWidth * scales_.blocks * kPanelWidth + column % kPanelWidth;
    for (BlockFactors* factors : {&scales_.scales, &scales_.zero_points})
      factors->data += index * factors->item_bytes;
    WeightStrip strip = locate(k_block, column, columns);
    strip.scales = &scales_;
    return strip;
  }

 private:
  PackedWeights codes_;
  BlockScales all_scales_;
  BlockScales scales_;  // of the last strip
};

class DequantizedWeights final : public WeightSource {
 public:
  DequantizedWeights(BlockCodes& codes, const BlockLoops& loops) : codes_(codes), loops_(loops) {}

  WeightStrip locate(const KBlock& k_block, int64_t column, int64_t columns) const override {
    return codes_.locate(k_block, column, columns);
  }
  WeightStrip load(const KBlock& k_block, int64_t column, int64_t columns, int64_t tiles) override {
    const int64_t kc = round_up(k_block.kc, kBlockUnit);
    loops_.dequantize(codes_.load(k_block, column, columns, tiles), k_block.k, kc, columns,
                      buffer_);
    return PackedWeights(reinterpret_cast<std::byte*>(buffer_), /*taps=*/1, kc, sizeof(float))
        .locate({}, 0, columns);
  }

 private:
  BlockCodes& codes_;
  const BlockLoops& loops_;
  alignas(kAlignment) float buffer_[kDequantizedKc * kBlockColumns];
};

// The input, as the microkernels read it.
struct InputRows {
  const MicrokernelSet& kernels;
  KBlocks k_blocks;
  int64_t row_bytes;
  bool is_grouped;
};

class BlockMatmulKernel final : public Kernel {
 public:
  BlockMatmulKernel(const BlockMatmulProblem& problem, const Operands& operands,
                    const TiledProblem& sizes, const InputRows& input, Epilogue epilogue)
      : bits_(problem.bits),
        loops_(block_loops(problem, sizes.m)),
        input_(input),
        epilogue_(std::move(epilogue)),
        m_(sizes.m),
        n_(sizes.n),
        row_blocks_(
            ceil_div(m_, std::clamp(kMaxTaskInputBytes / (input.is_grouped ? input.row_bytes : 1),
                                    4 * input.kernels.mr, kMaxTaskRows))),
        task_columns_(round_up(ceil_div(kMinTaskMultiplyAdds, m_ * sizes.k), kBlockColumns)) {
    const Layout& scales = operands.inputs[kBlockScales];
    const Layout& zero_points = operands.inputs[kBlockZeroPoints];
    scales_ = {.blocks = scales.sizes[1], .block_size = problem.block_size};
    scales_.scales.item_bytes = static_cast<int64_t>(item_size(scales.dtype));
    if (zero_points.rank() > 0)
      scales_.zero_points.item_bytes = static_cast<int64_t>(item_size(zero_points.dtype));
  }

  void run(const Launch& launch) const override {
    const EpilogueOperands operands = epilogue_.bind(launch);
    BlockScales scales = scales_;
    scales.scales.data = launch.inputs[kBlockScales].host();
    if (scales.zero_points.item_bytes == 0) {
      scales.zero_point = *launch.inputs[kBlockZeroPoints].host<float>();
    } else {
      scales.zero_points.data = launch.inputs[kBlockZeroPoints].host();
    }
    const int64_t column_blocks = ceil_div(n_, task_columns_);
    parallel_for(row_blocks_ * column_blocks, [&](int64_t task, int) {
      const int64_t row = even_start(m_, row_blocks_, task / column_blocks);
      const int64_t rows = even_start(m_, row_blocks_, task / column_blocks + 1) - row;
      const int64_t column = task % column_blocks * task_columns_;
      const std::byte* table[kMaxTaskRows];
      for (int64_t i = 0; i < rows; ++i)
        table[i] = launch.inputs[kBlockX].host() + (row + i) * input_.row_bytes;
      const GemmBlock block{.kernels = input_.kernels,
                            .k_blocks = input_.k_blocks,
                            .m = rows,
                            .n = std::min(task_columns_, n_ - column),
                            .out_row = row,
                            .out_column = column,
                            .weight_column = column,
                            .rows = table,
                            .input_k_stride = sizeof(float)};
      BlockCodes codes(launch.inputs[kBlockCodes].host(), bits_, scales);
      if (input_.is_grouped) return multiply_block(block, codes, epilogue_, operands);
      DequantizedWeights weights(codes, loops_);
      multiply_block(block, weights, epilogue_, operands);
    });
  }

 private:
  int64_t bits_;
  BlockLoops loops_;
  InputRows input_;
  Epilogue epilogue_;
  int64_t m_;
  int64_t n_;
  int64_t row_blocks_;
  int64_t task_columns_;
  BlockScales scales_;  // without addresses
};

// Has the input turned into groups, in the scratch, where the microkernels want that.
InputRows stage_input(const BlockMatmulProblem& problem, const TiledProblem& sizes, int64_t blocks,
                      Staging& staging) {
  const int64_t m = sizes.m;
  const int64_t k = sizes.k;
  if (!problem.rounds_input && m > kMaxGroupedFloatRows) {
    return {.kernels = microkernels(TileOp::gemm, DType::float32),
            .k_blocks = KBlocks(1, k, kDequantizedKc),
            .row_bytes = k * int64_t{sizeof(float)},
            .is_grouped = false};
  }
  const BlockLoops loops = block_loops(problem, m);
  const int64_t size = group_size_for(problem.block_size);
  const int64_t groups = blocks * problem.block_size / size;
  const int64_t row_bytes = groups * (sizeof(GroupHeader) + size * (problem.rounds_input ? 1 : 4));
  staging.convert_input(kBlockX, m * row_bytes, kernel_of([=](const Launch& launch) {
                          for_each_row(m, k, [&](int64_t row, int) {
                            loops.group_row(launch.inputs[0].host<float>() + row * k, k, groups,
                                            size, launch.outputs[0].host() + row * row_bytes);
                          });
                        }));
  return {.kernels = *loops.kernels,
          .k_blocks = KBlocks(1, groups, groups),
          .row_bytes = row_bytes,
          .is_grouped = true};
}

}  // namespace

KernelPtr prepare_block_matmul(const BlockMatmulProblem& problem, const Operands& operands) {
  const Layout& x = operands.inputs[kBlockX];
  const Layout& output = operands.outputs[0];
  const TiledProblem sizes{
      .m = output.count() / output.sizes.back(), .n = output.sizes.back(), .k = x.sizes.back()};
  Staging dense;
  dense.make_contiguous(kBlockX, x, x.dtype);
  dense.make_contiguous(kBlockCodes, operands.inputs[kBlockCodes], DType::uint8);
  Staging staging;
  const InputRows input =
      stage_input(problem, sizes, operands.inputs[kBlockScales].sizes[1], staging);
  Epilogue epilogue(problem.epilogue, sizes, operands, axis_range(0, output.rank()), staging);
  return dense.around(staging.around(
      std::make_unique<BlockMatmulKernel>(problem, operands, sizes, input, std::move(epilogue))));
}

}  // namespace upslope::cpu
