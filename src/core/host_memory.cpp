// A caching allocator for large blocks. malloc hands those back to the system, which must zero each
// page again on its next use: that cost a tenth of a training step.
#include "core/host_memory.h"

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <list>
#include <map>
#include <memory>

#include "core/device.h"
#include "core/error.h"
#include "core/large_blocks.h"
#include "core/locks.h"
#include "core/resources.h"

namespace upslope {
namespace {

#ifdef UPSLOPE_SANITIZED
constexpr size_t kSmallestBlock = SIZE_MAX;  // so that ASan sees each tensor's bounds
#else
constexpr size_t kSmallestBlock = size_t{128} << 10;
#endif
constexpr size_t kGrain = 4096;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kChunkBytes = LargeBlocks::kThreshold;
constexpr size_t kMaxIdleBytes = size_t{256} << 20;

thread_local int separate_pages_depth = 0;

// The first touch of huge pages is several times cheaper.
std::byte* map_pages(size_t bytes, int advice = MADV_HUGEPAGE) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  madvise(start, bytes, advice);
  return static_cast<std::byte*>(start);
}

class Chunks {
 public:
  // Never destroyed: tensors may outlive the process's statics.
  static Chunks& instance() {
    static Chunks& chunks = *new Chunks;
    return chunks;
  }

  void* take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    for (Chunk& chunk : chunks_) {
      if (void* memory = cut(chunk, bytes)) return memory;
    }
    drop_idle(0);
    const size_t size = std::max(bytes, kChunkBytes);
    std::byte* const start = map_pages(size);
    if (start == nullptr) return nullptr;
    chunks_.push_back({start, size, {{start, size}}, {}});
    return cut(chunks_.back(), bytes);
  }

  void* take_separate(size_t bytes) {
    const std::lock_guard lock(mutex_);
    std::byte* const start = map_pages(bytes);
    if (start != nullptr) separate_.emplace(start, bytes);
    return start;
  }

  // False if this allocator does not own the block.
  bool give_back(std::byte* memory) {
    const std::lock_guard lock(mutex_);
    for (Chunk& chunk : chunks_) {
      auto block = chunk.used.extract(memory);
      if (!block) continue;
      const auto range = chunk.free.insert(std::move(block)).position;
      join_next(chunk.free, range);
      if (range != chunk.free.begin()) join_next(chunk.free, std::prev(range));
      if (!chunk.used.empty()) return true;
      chunk.is_worth_keeping = large_blocks_.is_worth_keeping(chunk.bytes);
      drop_idle(max_idle_bytes_);
      return true;
    }
    const auto block = separate_.extract(memory);
    if (block) munmap(memory, block.mapped());
    return !block.empty();
  }

  // Only whole huge pages, which stay whole.
  void trim() {
    const std::lock_guard lock(mutex_);
    for (const Chunk& chunk : chunks_) {
      for (const auto& [start, size] : chunk.free) {
        void* first = start;
        size_t bytes = size;
        if (std::align(kHugePage, kHugePage, first, bytes) != nullptr)
          madvise(first, bytes / kHugePage * kHugePage, MADV_DONTNEED);
      }
    }
  }

 private:
  using Ranges = std::map<std::byte*, size_t>;
  struct Chunk {
    std::byte* start;
    size_t bytes;
    Ranges free;
    Ranges used;
    bool is_worth_keeping = true;
  };

  // First fit by address, which keeps down the number of pages that are ever touched.
  static void* cut(Chunk& chunk, size_t bytes) {
    const auto range =
        std::ranges::find_if(chunk.free, [&](const auto& r) { return r.second >= bytes; });
    if (range == chunk.free.end()) return nullptr;
    const auto [start, size] = *range;
    if (size > bytes) chunk.free.emplace(start + bytes, size - bytes);
    range->second = bytes;
    chunk.used.insert(chunk.free.extract(range));
    return start;
  }

  static void join_next(Ranges& ranges, Ranges::iterator range) {
    const auto next = std::next(range);
    if (next == ranges.end() || range->first + range->second != next->first) return;
    range->second += next->second;
    ranges.erase(next);
  }

  void drop_idle(size_t max_bytes) {
    size_t idle = 0;
    chunks_.remove_if([&](const Chunk& chunk) {
      if (!chunk.used.empty()) return false;
      if (!chunk.is_worth_keeping || idle + chunk.bytes > max_bytes)
        return munmap(chunk.start, chunk.bytes) == 0;
      idle += chunk.bytes;
      return false;
    });
  }

  size_t max_idle_bytes_ = std::min(kMaxIdleBytes, memory_limit_bytes() / 8);
  Mutex mutex_;
  std::list<Chunk> chunks_;
  Ranges separate_;
  LargeBlocks large_blocks_;
};

}  // namespace

std::shared_ptr<void> reserve_pages(size_t bytes) {
  bytes = std::max(bytes, kGrain);
  std::byte* const start = map_pages(bytes, MADV_NOHUGEPAGE);
  if (start == nullptr) fail_out_of_memory("cannot allocate {} bytes on the cpu", bytes);
  return {start, [bytes](void* pages) { munmap(pages, bytes); }};
}

void trim_host_memory() {
  Chunks::instance().trim();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

SeparatePages::SeparatePages() { ++separate_pages_depth; }
SeparatePages::~SeparatePages() { --separate_pages_depth; }

void* allocate_host_memory(size_t bytes) {
  // Linux refuses a block that is larger than the machine. Past a cgroup's limit it would grant it,
  // and then kill the process.
  if (bytes > kChunkBytes && bytes > memory_limit_bytes()) {
    fail_out_of_memory("cannot allocate {} bytes on the cpu: the container's limit is {}", bytes,
                       memory_limit_bytes());
  }
  void* memory = nullptr;
  if (bytes >= kSmallestBlock && bytes < SIZE_MAX - kGrain) {
    Chunks& chunks = Chunks::instance();
    const size_t rounded = (bytes + kGrain - 1) / kGrain * kGrain;
    memory = separate_pages_depth > 0 ? chunks.take_separate(rounded) : chunks.take(rounded);
  }
  if (memory == nullptr && posix_memalign(&memory, kAlignment, bytes) != 0) {
    fail_out_of_memory("cannot allocate {} bytes on the cpu", bytes);
  }
  return memory;
}

void release_host_memory(void* memory) noexcept {
  const bool may_be_ours = reinterpret_cast<uintptr_t>(memory) % kGrain == 0;
  if (!may_be_ours || !Chunks::instance().give_back(static_cast<std::byte*>(memory)))
    std::free(memory);
}

}  // namespace upslope
