// The loop that bandwidth.py times.

#include <stddef.h>
#include <stdint.h>

enum { kLineWords = 8 };

// ORs together `streams` consecutive runs of `length` words, taking a cache line of each in turn.
uint64_t read_memory(const uint64_t* words, size_t streams, size_t length) {
  typedef uint64_t Half __attribute__((vector_size(kLineWords * 4), aligned(8)));
  Half low = {0};
  Half high = {0};
  for (size_t offset = 0; offset + kLineWords <= length; offset += kLineWords) {
    for (size_t stream = 0; stream < streams; ++stream) {
      const Half* line = (const Half*)(words + stream * length + offset);
      low |= line[0];
      high |= line[1];
    }
  }
  low |= high;
  return low[0] | low[1] | low[2] | low[3];
}
