// Lays out a plan's intermediate results in one workspace, reusing the memory of those that are
// dead.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace upslope {

// Memory that is needed from one step to another, both included.
struct Lifetime {
  int64_t bytes = 0;
  int64_t first_step = 0;
  int64_t last_step = 0;
  // A block of the same size whose last step is this one's first, and which that step overwrites.
  std::optional<size_t> overwritten;
  int64_t offset = 0;  // set by pack_lifetimes
};

// Places the blocks so that no two overlap while both live, and returns the bytes that takes.
int64_t pack_lifetimes(std::span<Lifetime> blocks);

}  // namespace upslope
