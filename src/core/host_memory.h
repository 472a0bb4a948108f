#pragma once

#include <cstddef>

namespace upslope {

// Aligned to a cache line. Throws if there is no memory left.
void* allocate_host_memory(size_t bytes);
void release_host_memory(void* memory) noexcept;

}  // namespace upslope
