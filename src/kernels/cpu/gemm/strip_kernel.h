// A GEMM whose method first copies the rows of A into a form of its own, and then
// multiplies all of them by one strip of packed weights at a time. driver.h explains the terms.
#pragma once

#include "kernels/cpu/gemm/driver.h"
#include "kernels/cpu/gemm/row_source.h"

namespace upslope::cpu {

// The rows of a block, over one K block.
struct RowBlock {
  int64_t group;
  int64_t m;
  int64_t k_index;
  KBlock k_block;
  std::byte* copy;    // of StripMethod::copy_bytes
  std::byte* buffer;  // of StripMethod::buffer_bytes
  const Launch& launch;
};

struct Strip {
  int64_t column;  // where it starts within its group
  WeightStrip weights;
  WeightStrip next;  // to prefetch
  TileOutput output;
};

class StripMethod {
 public:
  struct Sizes {
    int64_t nr;
    int64_t kc;
    int64_t max_rows;       // of a block
    int64_t block_columns;  // a multiple of nr
  };

  virtual ~StripMethod() = default;
  virtual Sizes sizes() const = 0;
  // For m rows of any one K block.
  virtual int64_t copy_bytes(int64_t m) const = 0;
  virtual int64_t buffer_bytes(int64_t /*m*/) const { return 0; }
  // `table` has [tap][m] pointers, from the K block's first tap on.
  virtual void copy_rows(const RowBlock& rows, const std::byte* const* table) const = 0;
  // A row's result must not depend on the other rows, since the threads decide how they are cut.
  // A quantized block is one strip. Its sums go to the buffer, as [any, m, kBlockColumns].
  virtual void multiply(const RowBlock& rows, const Strip& strip) const = 0;
};

KernelPtr prepare_strips(const TiledProblem& problem, std::shared_ptr<const RowSource> rows,
                         Epilogue epilogue, std::unique_ptr<StripMethod> method);

}  // namespace upslope::cpu
