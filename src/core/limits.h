// Limits on the memory, time and stack that a file can ask for. docs/limits.md states them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace upslope {

inline constexpr size_t kMaxRank = 64;
inline constexpr int64_t kMaxNodes = 1'000'000;
// How deep loops and branches may nest. In an .om file, composites' bodies add further levels.
inline constexpr int kMaxNesting = 16;
inline constexpr int kMaxStoredNesting = 2 * kMaxNesting;

// The largest tensor, and the most elements in a view. The fuzzers lower it, to stay quick.
extern int64_t max_tensor_bytes;

void check_rank(size_t rank);
void check_node_count(int64_t nodes);
void check_nesting(int depth);

}  // namespace upslope
