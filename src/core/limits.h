// What bounds the memory, time and stack that a file can ask for. docs/limits.md states these.
#pragma once

#include <cstddef>
#include <cstdint>

namespace upslope {

inline constexpr size_t kMostRank = 64;
inline constexpr int64_t kMostNodes = 1'000'000;
// Of loops and branches. A composite's body adds a level or two in an .om file.
inline constexpr int kMostNesting = 16;
inline constexpr int kMostStoredNesting = 2 * kMostNesting;

// Of one tensor; a view may have as many elements. The fuzzers lower it, to stay quick.
extern int64_t most_tensor_bytes;

void check_rank(size_t rank);
void check_node_count(int64_t nodes);
void check_nesting(int depth);

}  // namespace upslope
