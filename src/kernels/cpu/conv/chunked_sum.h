// A small output that sums very many terms, as the gradient of a convolution's weights does.
// Threads split the output into blocks, and the terms into chunks.
#pragma once

#include <functional>

#include "kernels/kernel.h"

namespace upslope::cpu {

struct Chunk {
  int64_t block;
  int64_t begin;  // the terms; there is at least one
  int64_t end;
  std::byte* sums;  // a whole output, in which the block must be overwritten
  std::byte* scratch;
};

struct ChunkedSum {
  DType dtype = DType::float32;  // or float64
  int64_t elements = 0;          // of the output, which is dense
  int64_t blocks = 1;
  int64_t terms = 1;
  int64_t scratch_bytes = 0;  // for each thread
  std::function<void(const Launch&, const Chunk&)> sum_chunk;
};

KernelPtr prepare_chunked_sum(ChunkedSum sum);

}  // namespace upslope::cpu
