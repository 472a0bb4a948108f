// What bounds the memory, time and stack that a file can ask for. docs/limits.md states these.
#pragma once

#include <cstddef>
#include <cstdint>

namespace upslope {

inline constexpr size_t kMaxRank = 64;
inline constexpr int64_t kMaxNodes = 1'000'000;
// Of loops and branches. A composite's body adds a level or two in an .om file.
inline constexpr int kMaxNesting = 16;
inline constexpr int kMaxStoredNesting = 2 * kMaxNesting;

// Of one tensor; a view may have as many elements. The fuzzers lower it, to stay quick.
extern int64_t max_tensor_bytes;

void check_rank(size_t rank);
void check_node_count(int64_t nodes);
void check_nesting(int depth);

}  // namespace upslope
