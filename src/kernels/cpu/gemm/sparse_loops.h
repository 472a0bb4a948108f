// The loops of sparse.h. As in the driver, k counts floats, or words of four bytes.
#pragma once

#include <algorithm>

#include "kernels/cpu/gemm/strip_kernel.h"

namespace upslope::cpu {

inline constexpr int kSparseVectors = 8;  // of sums, for one row of a strip
inline constexpr int64_t kMaxSparseChunk = 64;

struct SparseLoops {
  int64_t lanes;
  // How many floats, or bytes, are not zero.
  int64_t (*count_nonzeros)(const std::byte* values, int64_t k);
  void (*list_rows)(const RowBlock& rows, const std::byte* const* table, int64_t chunk);
  // The buffer holds a strip's partial sums.
  void (*multiply)(const RowBlock& rows, const Strip& strip, int64_t chunk);
};

// For floats. They cut a K block into chunks, each within one tap. Its copy has a 64-bit mask of
// the non-zeros for each chunk and row, and then their values in the same order. Null unless the
// target is AVX2 or AVX-512: narrower vectors take too long to list the non-zeros.
const SparseLoops* sparse_float_loops();

// For bytes. A K block is one chunk. Its copy has four bytes for each row, and three for each
// non-zero. Null unless the CPU is one of AMD's with AVX-512.
const SparseLoops* sparse_byte_loops();

// Spreads the prefetching of one chunk of weights over the rows of the chunk before it. It takes
// one panel at a time, which the CPU's own prefetcher can follow.
class ChunkPrefetcher {
 public:
  ChunkPrefetcher(const WeightStrip& chunk, int64_t count, int64_t rows)
      : data_(chunk.data),
        panel_stride_(chunk.panel_stride),
        bytes_(count * kLineBytes),
        panels_(chunk.panels),
        for_each_row_(ceil_div(count, std::max<int64_t>(rows / chunk.panels, 1)) * kLineBytes) {}

  void advance() {
    if (panels_ == 0) return;
    const int64_t end = std::min(done_ + for_each_row_, bytes_);
    for (; done_ < end; done_ += kLineBytes) __builtin_prefetch(data_ + done_, 0, 2);
    if (done_ < bytes_) return;
    done_ = 0;
    data_ += panel_stride_;
    --panels_;
  }

 private:
  static constexpr int64_t kLineBytes = kPanelWidth * kWordBytes;

  const std::byte* data_;
  int64_t panel_stride_;
  int64_t bytes_;
  int64_t panels_;
  int64_t for_each_row_;
  int64_t done_ = 0;
};

}  // namespace upslope::cpu
