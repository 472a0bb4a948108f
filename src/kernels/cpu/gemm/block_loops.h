// The vector loops of a matmul with block-quantized weights. block_matmul.h explains the method.
#pragma once

#include "kernels/cpu/gemm/microkernels.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// A row of the input, as the microkernels here read it, is a run of groups. Each is this header
// and then its elements, as int8 or float32.
struct GroupHeader {
  float scale;  // 1 for float32
  float sum;    // of the elements, as they are stored
};

// The scales or the zero points of some panels, as [panel, block, kPanelWidth].
struct BlockFactors {
  const std::byte* data = nullptr;
  int64_t item_bytes = 0;  // 2 for bfloat16, or 4 for float32
};

// What a WeightStrip of codes needs besides. The factors start at the strip's first column.
struct BlockScales {
  BlockFactors scales;
  BlockFactors zero_points;  // with items of no bytes if all are `zero_point`
  float zero_point = 0;
  int64_t blocks = 0;  // in a column
  int64_t block_size = 0;
};

struct BlockLoops {
  // They read grouped rows, and take the whole of K at once.
  const MicrokernelSet* kernels = nullptr;
  // Writes `groups` groups of `size`, from a row of `length` floats and then zeros.
  void (*group_row)(const float* row, int64_t length, int64_t groups, int64_t size,
                    std::byte* to) = nullptr;
  // Only for an input that is not rounded. Writes the strip's weights from k to k + kc as float32
  // panels of kc rows. Both are multiples of kBlockUnit.
  void (*dequantize)(const WeightStrip& strip, int64_t k, int64_t kc, int64_t columns,
                     float* to) = nullptr;
};

// `rows` counts those of the whole input.
BlockLoops block_loops(const BlockMatmulProblem& problem, int64_t rows);

}  // namespace upslope::cpu
