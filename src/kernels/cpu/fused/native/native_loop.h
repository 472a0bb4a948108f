// A loop over rows, as machine code that is written when the kernel is prepared. An interpreter
// spends more on dispatch than on cheap arithmetic; this keeps a whole chain in registers.
#pragma once

#include <memory>
#include <optional>

#include "kernels/cpu/elementwise/scalar_loops.h"
#include "kernels/cpu/fused/native/vector_code.h"

namespace upslope::cpu {

// The loop takes four cache lines of a row at a time, while it can. This fetches one of the four.
struct LoopPrefetch {
  int place = 0;
  int64_t item_bytes = 0;
  int quarter = 0;
};

class NativeLoop {
 public:
  // Nothing unless the SIMD target is AVX2 or better, and the system lets a process run code that
  // it has written.
  static std::optional<NativeLoop> of(const VectorCode& code,
                                      std::span<const LoopPrefetch> prefetches);

  // There must be a row at least. It touches nothing past the columns.
  void run(const LoopOperand* places, int64_t rows, int64_t columns) const {
    entry_(places, rows, columns);
  }

 private:
  std::shared_ptr<const std::byte> pages_;
  void (*entry_)(const LoopOperand*, int64_t, int64_t) = nullptr;
};

}  // namespace upslope::cpu
