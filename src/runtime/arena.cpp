#include "runtime/arena.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "core/device.h"
#include "core/error.h"
#include "core/shape.h"

namespace upslope {
namespace {

// A best-fit allocator over an arena that grows at its end.
class Arena {
 public:
  int64_t size() const { return size_; }

  int64_t take(int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [gap_bytes, offset] = *fit;
      remove_gap(offset);
      if (gap_bytes > bytes) add_gap(offset + bytes, gap_bytes - bytes);
      return offset;
    }
    // No gap fits, so the arena grows, from the start of a gap at its end if there is one.
    int64_t offset = size_;
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
      offset = gaps_.rbegin()->first;
      remove_gap(offset);
    }
    if (__builtin_add_overflow(offset, bytes, &size_))
      fail_out_of_memory("the model's tensors come to more than 2^63 bytes");
    return offset;
  }

  // Merges the block with the gaps on either side.
  void give_back(int64_t offset, int64_t bytes) {
    if (gaps_.contains(offset + bytes)) bytes += remove_gap(offset + bytes);
    auto before = gaps_.lower_bound(offset);
    if (before != gaps_.begin() && std::prev(before)->first + std::prev(before)->second == offset) {
      offset = std::prev(before)->first;
      bytes += remove_gap(offset);
    }
    add_gap(offset, bytes);
  }

 private:
  void add_gap(int64_t offset, int64_t bytes) {
    gaps_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

  int64_t remove_gap(int64_t offset) {
    const int64_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  int64_t size_ = 0;
  std::map<int64_t, int64_t> gaps_;                // offset to bytes
  std::set<std::pair<int64_t, int64_t>> by_size_;  // the same gaps, as (bytes, offset)
};

}  // namespace

int64_t pack_lifetimes(std::span<Lifetime> blocks) {
  struct Event {
    int64_t step;
    bool is_end;  // sorts ends after starts, so that a step's outputs never reuse its inputs
    size_t block;
    auto operator<=>(const Event&) const = default;
  };
  std::vector<Event> events;
  for (size_t index = 0; index < blocks.size(); ++index) {
    if (blocks[index].bytes == 0) continue;
    events.push_back({blocks[index].first_step, false, index});
    events.push_back({blocks[index].last_step, true, index});
  }
  std::ranges::sort(events);

  Arena arena;
  std::vector<bool> is_handed_on(blocks.size());
  for (const Event& event : events) {
    Lifetime& block = blocks[event.block];
    const int64_t bytes = round_up(block.bytes, kAlignment);
    if (event.is_end) {
      if (!is_handed_on[event.block]) arena.give_back(block.offset, bytes);
    } else if (block.overwritten) {
      block.offset = blocks[*block.overwritten].offset;
      is_handed_on[*block.overwritten] = true;
    } else {
      block.offset = arena.take(bytes);
    }
  }
  return arena.size();
}

}  // namespace upslope
