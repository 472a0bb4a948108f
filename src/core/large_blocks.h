#pragma once

#include <bit>
#include <cstddef>
#include <utility>

namespace upslope {

// Decides which freed blocks an allocator should cache. A large size that recurs, as in training,
// is worth caching; a single huge input is not.
class LargeBlocks {
 public:
  static constexpr size_t kThreshold = size_t{64} << 20;

  // Call it as each block is freed. It is false for the first large block of each size class, where
  // a class runs from one power of two to the next.
  bool is_worth_keeping(size_t bytes) {
    if (bytes <= kThreshold) return true;
    const size_t size_class = std::bit_floor(bytes);
    return (std::exchange(seen_classes_, seen_classes_ | size_class) & size_class) != 0;
  }

 private:
  size_t seen_classes_ = 0;
};

}  // namespace upslope
