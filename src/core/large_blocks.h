#pragma once

#include <bit>
#include <cstddef>
#include <utility>

namespace upslope {

// Tells an allocator's cache a large block that recurs, as in training, from one huge input.
class LargeBlocks {
 public:
  static constexpr size_t kThreshold = size_t{64} << 20;

  // Asked as each block is freed. False for the first large one between two powers of two.
  bool is_worth_keeping(size_t bytes) {
    if (bytes <= kThreshold) return true;
    const size_t size_class = std::bit_floor(bytes);
    return (std::exchange(seen_classes_, seen_classes_ | size_class) & size_class) != 0;
  }

 private:
  size_t seen_classes_ = 0;
};

}  // namespace upslope
