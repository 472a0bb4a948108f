// The GEMM driver: C = epilogue(A x B), for one block of C, on the calling thread. Matmul,
// convolution and attention all go through it, in float32, float64, int8 and bfloat16, and on
// block-quantized weights (block_matmul.h). Thin products (thin.h), a plain matmul of bfloat16
// (bfloat16_matmul.h) and attention over a cache (decoder/cached_attention.cpp) do not.
//
// A (M x K) is the input, B (K x N) the weights and C (M x N) the output. The caller cuts C into
// blocks of m x n, shares them among threads, and chooses kc (tiled_kernel.h, or
// attention_heads.h). The driver cuts a block into strips of nr columns, a strip into tiles of mr
// rows, and K into blocks of kc. A microkernel computes one tile over one K block, with its mr x nr
// accumulators in registers (microkernels.h).
//
//                                     <nr>
//                                    +----+----+----+
//                                 kc |####|    |    |  B
//                                    +----+----+----+
//                                    |    |    |    |
//              <- kc ->              +----+----+----+
//             +--------+--------+    +----+----+----+
//          mr |########|        |    |####|    |    |     for each band of rows
//             +--------+--------+    +----+----+----+       for each K block
//         A   |        |        |    |    |    |    |  C      for each strip: load its weights
//             +--------+--------+    +----+----+----+           for each tile: microkernel
//             |        |        |    |    |    |    |       finish the band
//             +--------+--------+    +----+----+----+
//              <------ K ------>      <----- n ---->
//
// The tile loop is innermost so that a strip's kc x nr weights stay in the cache while A streams
// past them. A band is the rows that go through all of K together. A float GEMM keeps its partial
// sums in C itself, so its whole block is one band. A quantized GEMM (int8 or bfloat16) must still
// scale and convert its sums, so it keeps them in a buffer that fits the L1 cache, and a band is as
// many rows as that holds (epilogue.h).
//
// A is never packed: it is read through a table of row pointers (row_source.h). For a convolution
// a row is an output pixel, and has a pointer for each tap (position in the filter's window) to the
// k channels of the input pixel there. So K = taps x k. A matmul has one tap.
//
// B comes from a WeightSource (weight_source.h). Its usual form, which .om files store, is packed
// into panels of kPanelWidth = 16 columns, with zeros past column N:
//
//                   panel 0             panel 1         Memory holds all of panel 0, row by row,
//               +--------------+    +--------------+    then all of panel 1, and so on.
//     tap 0, 0  | 0  1  ..  15 |    | 16 17 ..  31 |
//     tap 0, 1  | 0  1  ..  15 |    | 16 17 ..  31 |    An entry is one float. In a quantized GEMM
//        ..     |      ..      |    |      ..      |    it is a word: four bytes that hold 4 int8
//     tap 1, 0  | 0  1  ..  15 |    | 16 17 ..  31 |    or 2 bfloat16 of consecutive k. Then k, kc
//        ..     |      ..      |    |      ..      |    and K all count words.
//               +--------------+    +--------------+
//
// The driver never packs. Constant weights are packed when the model is compiled
// (ops/gemm/packing.cpp), and others by the caller on each run.
//
// The order in which an element's products are added depends only on the K blocks, and so not on
// how C was cut or on the number of threads.
#pragma once

#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/gemm/microkernels.h"
#include "kernels/cpu/gemm/weight_source.h"

namespace upslope::cpu {

// Cuts K = taps x k into blocks of at most kc. If a tap is longer than that, each tap is cut after
// every kc. Otherwise whole taps are shared evenly among as few blocks as will hold them.
class KBlocks {
 public:
  KBlocks(int64_t taps, int64_t k, int64_t kc);

  int64_t count() const { return count_; }
  KBlock at(int64_t index) const;

 private:
  int64_t taps_;
  int64_t k_;
  int64_t kc_;
  int64_t blocks_per_tap_ = 1;
  int64_t count_ = 1;
};

// One block of C, and the rows of A that it needs.
struct GemmBlock {
  const MicrokernelSet& kernels;
  const KBlocks& k_blocks;
  int64_t m = 0;        // at least 1
  int64_t n = 0;        // at most kBlockColumns, if the GEMM is quantized
  int64_t out_row = 0;  // where the block starts in C
  int64_t out_column = 0;
  int64_t weight_column = 0;  // and in B, which differs if each group has its own B

  const std::byte* const* rows = nullptr;  // A, as [tap][m] pointers
  int64_t input_k_stride = 0;              // bytes from one k to the next in a row of A
  // Not zero for depthwise microkernels, where each column reads its own channel of A: the bytes
  // from one channel to the next.
  int64_t input_column_stride = 0;

  // The first K block of the weights of the caller's next block, to prefetch. If its data is null,
  // the driver prefetches no packed weights at all, not even this block's.
  WeightStrip next_weights;
  // For TileOp::strided_gemm on operands that may not be in the cache, the size of an element. The
  // driver then prefetches them within the block.
  int64_t in_place_item_bytes = 0;
  // For TileOp::strided_gemm on operands that are in the cache: other matrices to prefetch, a row
  // for each k.
  std::span<const UpcomingRows> upcoming;
};

// Computes the block and applies the epilogue. C itself is the first of `operands.matrices`.
void multiply_block(const GemmBlock& block, WeightSource& weights, const Epilogue& epilogue,
                    const EpilogueOperands& operands);

}  // namespace upslope::cpu
