#pragma once

#include <cstddef>
#include <memory>

namespace upslope {

// Aligned to a cache line. Throws if there is no memory left.
void* allocate_host_memory(size_t bytes);
void release_host_memory(void* memory) noexcept;

// Small pages, each of which takes memory only once it is written. Throws if there are none.
std::shared_ptr<void> reserve_pages(size_t bytes);

// Gives the pages of freed blocks back to the system, which must zero them before their next use.
void trim_host_memory();

// While it lives, each large block that this thread allocates has pages of its own. It is for
// blocks that may never be written: they cost nothing, and leave no holes among the others.
class SeparatePages {
 public:
  SeparatePages();
  SeparatePages(const SeparatePages&) = delete;
  SeparatePages& operator=(const SeparatePages&) = delete;
  ~SeparatePages();
};

}  // namespace upslope
