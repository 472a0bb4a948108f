// For kernels that move elements without looking at them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "upslope/dtype.h"

namespace upslope::cpu {

// Calls visit with a zero of the unsigned integer type that is as wide as `dtype`.
template <typename Visit>
auto for_bits_of(DType dtype, const Visit& visit) {
  if (item_size(dtype) == 1) return visit(uint8_t{});
  if (item_size(dtype) == 2) return visit(uint16_t{});
  return item_size(dtype) == 4 ? visit(uint32_t{}) : visit(uint64_t{});
}

// memcpy, but a short run takes two overlapping moves, which cost less than the call would.
[[gnu::always_inline]] inline void copy_bytes(void* to, const void* from, size_t bytes) {
  const auto both_ends = [&](size_t width) {
    std::memcpy(to, from, width);
    std::memcpy(static_cast<std::byte*>(to) + bytes - width,
                static_cast<const std::byte*>(from) + bytes - width, width);
  };
  if (bytes > 64 || bytes < 2) {
    std::memcpy(to, from, bytes);
  } else if (bytes >= 16) {
    bytes >= 32 ? both_ends(32) : both_ends(16);
  } else if (bytes >= 4) {
    bytes >= 8 ? both_ends(8) : both_ends(4);
  } else {
    both_ends(2);
  }
}

}  // namespace upslope::cpu
