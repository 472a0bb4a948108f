// Weights of 4 or 8 bits that stay so in memory. Each channel's K weights are cut into blocks, and
// a weight stands for (code - its block's zero point) * its block's scale.
//
// The codes are uint8 [panel, word, 16, 4], with the channels in panels as in packing.h. A word is
// four bytes of one channel. With 8 bits, its byte i has the code of k = 4 * word + i. With 4 bits,
// that byte's low half has k = 8 * word + i, and its high half the code 4 further on. The scales
// are [panel, block, 16], as bfloat16 or float32. So are the zero points, unless there is only one,
// as a float32 number. .om files hold them so.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Inputs: those of BlockInput (kernels/problems.h), and then the epilogue's. Attributes: bits,
// depth, epilogue; and rounds_input, whether x is rounded to int8, with a scale for each group.
extern const Op kBlockMatmulOp;
// Gives channels' weights as float32 rows. Inputs: the codes, the scales, the zero points, and the
// indices of those channels, without which it gives all. Attributes: bits, depth, channels.
extern const Op kBlockRowsOp;

struct BlockWeights {
  Tensor codes;
  Tensor scales;
  Tensor zero_points;
  int64_t bits = 4;
  int64_t channels = 0;
  int64_t depth = 0;  // K, before it was padded to whole blocks
};

// Whether pack_block_weights takes blocks of that size.
bool is_packable_block_size(int64_t block_size);

// `codes` is uint8 [channels, K], with one in each byte. The scales are [channels, blocks]; so are
// the zero points, unless they are one number. All must be constants.
BlockWeights pack_block_weights(const Tensor& codes, const Tensor& scales,
                                const Tensor& zero_points, int64_t bits, int64_t block_size);

// Those of a node of kBlockMatmulOp, or of kBlockRowsOp.
BlockWeights block_weights_of(const Op& op, TensorSpan inputs, const Attrs& attrs);

// x * weights^T + bias, in float32. The bias may be undefined.
Tensor block_matmul(const Tensor& x, const BlockWeights& weights, const Tensor& bias,
                    bool rounds_input);
// The indices may be undefined, for all the rows.
Tensor block_rows(const BlockWeights& weights, const Tensor& indices = {});

}  // namespace upslope
