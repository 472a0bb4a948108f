#include "kernels/cpu/movement/picks.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "core/threads.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/loop_nest.h"

namespace upslope::cpu {
namespace {

// The operands of the loops. There is one for each lookup, from kLookups on.
enum Operand : uint8_t { kData, kPicks, kLookups };

using Loops = SmallVector<LoopAxis, 4>;
using Lookups = SmallVector<Lookup, 4>;

// Enough to hide the cost of starting a tile, while its tables take little of the cache.
constexpr int64_t kTileRuns = 256;
constexpr int64_t kCacheLine = 64;
// In bytes. The CPU sees shorter rows as a stream, and two longer ones would crowd its cache.
constexpr int64_t kShortestPrefetchedRow = 512;
constexpr int64_t kLongestPrefetchedRow = 128 << 10;

// Indices that go up or down in equal steps along at most one axis, as arange's do. They are how
// the other axes of an elementwise gather arrive, and amount to a stride of the data.
struct Ramp {
  int64_t first = 0;
  int64_t step = 0;
  std::optional<int64_t> axis;
};

std::optional<Ramp> find_ramp(const Layout& layout, const Lookup& lookup) {
  Ramp ramp{.first = lookup.indices[0]};
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.sizes[axis] == 1 || layout.strides[axis] == 0) continue;
    if (ramp.axis) return std::nullopt;
    ramp.axis = axis;
  }
  const auto is_inside = [&](int64_t index) { return 0 <= index && index < lookup.size; };
  if (!is_inside(ramp.first)) return std::nullopt;
  if (!ramp.axis) return ramp;
  const int64_t stride = layout.strides[*ramp.axis];
  if (!is_inside(lookup.indices[stride])) return std::nullopt;
  ramp.step = lookup.indices[stride] - ramp.first;
  int64_t last = ramp.first;
  for (int64_t i = 1; i < layout.sizes[*ramp.axis]; ++i) {
    last += ramp.step;
    if (lookup.indices[i * stride] != last || !is_inside(last)) return std::nullopt;
  }
  return ramp;
}

// The axes in the order of the data's memory, or of the indices' if each element has its own. Picks
// can share a place only if they differ along axes where the data has no stride, so those keep
// their order among themselves.
Ints writing_order(const Layouts& operands, const Lookups& lookups) {
  const Layout& data = operands[kData];
  Ints order;
  Ints colliding;
  Ints distances(data.rank());
  for (int64_t axis = 0; axis < data.rank(); ++axis) {
    if (data.sizes[axis] == 1) continue;
    order.push_back(axis);
    distances[axis] = std::abs(data.strides[axis]);
    if (distances[axis] != 0) continue;
    colliding.push_back(axis);
    for (size_t i = 0; i < lookups.size(); ++i) {
      if (operands[kLookups + i].strides[axis] != 0)
        distances[axis] = std::max(distances[axis], std::abs(lookups[i].stride));
    }
  }
  if (!lookups.empty() && !operands[kLookups].repeats_elements()) {
    for (const int64_t axis : order) distances[axis] = std::abs(operands[kLookups].strides[axis]);
  }
  std::ranges::sort(order, {}, [&](int64_t axis) { return std::pair(-distances[axis], axis); });
  const int64_t* next = colliding.begin();
  for (int64_t& axis : order) {
    if (data.strides[axis] == 0) axis = *next++;
  }
  return order;
}

// Runs some loops on the calling thread.
class Walk {
 public:
  Walk(Loops loops, const Lookups& lookups, MoveLoop loop, const Runs& origin, int64_t item_bytes)
      : loops_(std::move(loops)),
        lookups_(lookups),
        loop_(loop),
        origin_(origin),
        item_bytes_(item_bytes) {
    const size_t operands = kLookups + lookups.size();
    const auto is_zero = [](int64_t stride) { return stride == 0; };
    if (!loops_.empty() && std::all_of(loops_.back().strides.begin() + kLookups,
                                       loops_.back().strides.end(), is_zero)) {
      origin_.length = loops_.back().size;
      origin_.data_stride = loops_.back().strides[kData];
      origin_.pick_stride = loops_.back().strides[kPicks];
      loops_.pop_back();
    }
    if (loops_.empty()) loops_.push_back({1, Ints(operands, 0)});
    for (cut_ = loops_.size() - 1; cut_ > 0 && inner_runs_ * loops_[cut_].size <= kTileRuns; --cut_)
      inner_runs_ *= loops_[cut_].size;
    block_ = std::min(loops_[cut_].size, kTileRuns / inner_runs_);
    for (size_t operand = 0; operand < operands; ++operand) add_table(operand);
    if (origin_.length == 1 && loop != nullptr) plan_prefetch();
  }

  // `offsets` are each operand's at the start of the loop `level`.
  void run(Ints offsets, size_t level = 0) {
    const LoopAxis& axis = loops_[level];
    const int64_t step = level == cut_ ? block_ : 1;
    for (int64_t done = 0; done < axis.size; done += step) {
      if (level == prefetch_level_)
        upcoming_ = origin_.data + (offsets[kData] + step * axis.strides[kData]) * item_bytes_;
      if (level == cut_) {
        run_tile(offsets, std::min(step, axis.size - done) * inner_runs_);
      } else {
        run(offsets, level + 1);
      }
      for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += step * axis.strides[i];
    }
  }

 private:
  struct Table {
    Table() {}  // NOLINT(modernize-use-equals-default): must stay uninitialised
    int64_t offsets[kTileRuns];
  };

  // Lists the operand's offset at each run of a tile. Consecutive ones need no list, but for the
  // data's, to which the lookups add.
  void add_table(size_t operand) {
    const auto size_of = [&](size_t level) { return level == cut_ ? block_ : loops_[level].size; };
    bool is_consecutive = operand != kData;
    int64_t filled = 1;
    for (size_t level = loops_.size(); level-- > cut_; filled *= size_of(level)) {
      is_consecutive &= size_of(level) == 1 || loops_[level].strides[operand] == filled;
    }
    if (is_consecutive) return tables_.push_back(nullptr);
    if (operand >= kLookups) {
      lookup_tables_.reserve(lookups_.size());
      lookup_tables_.push_back({});
    }
    int64_t* const table =
        (operand < kLookups ? own_tables_[operand] : lookup_tables_.back()).offsets;
    tables_.push_back(table);
    table[0] = 0;
    filled = 1;
    for (size_t level = loops_.size(); level-- > cut_;) {
      const int64_t end = filled * size_of(level);
      for (int64_t shift = loops_[level].strides[operand]; filled < end; shift *= 2) {
        const int64_t added = std::min(filled, end - filled);
        for (int64_t i = 0; i < added; ++i) table[filled + i] = table[i] + shift;
        filled += added;
      }
    }
  }

  // Picks from one row after another come in no order that the CPU could foresee. If they touch
  // most of a row's cache lines, the next row is prefetched meanwhile.
  void plan_prefetch() {
    int64_t picks = inner_runs_;
    for (size_t level = cut_ + 1; level-- > 0; picks *= loops_[level].size) {
      const int64_t row_bytes = loops_[level].strides[kData] * item_bytes_;
      if (row_bytes == 0) continue;
      if (row_bytes < kShortestPrefetchedRow ||
          row_bytes > std::min(picks * kCacheLine, kLongestPrefetchedRow))
        return;
      prefetch_level_ = level;
      prefetch_bytes_ = ceil_div(row_bytes, picks);
      return;
    }
  }

  void run_tile(const Ints& offsets, int64_t count) {
    // When columns are picked from a matrix, one tile after another has the same indices.
    if (count > looked_up_count_ ||
        !std::equal(offsets.begin() + kLookups, offsets.end(), looked_up_at_.begin() + kLookups)) {
      for (size_t i = 0; i < lookups_.size(); ++i) {
        Lookup lookup = lookups_[i];
        lookup.indices += offsets[kLookups + i];
        add_looked_up(lookup, tables_[kLookups + i], i == 0 ? tables_[kData] : looked_up_.offsets,
                      looked_up_.offsets, count);
      }
      looked_up_count_ = count;
      looked_up_at_ = offsets;
    }
    if (loop_ == nullptr) return;
    for (int64_t left = count * prefetch_bytes_; left > 0; left -= kCacheLine) {
      __builtin_prefetch(upcoming_);
      upcoming_ += kCacheLine;
    }
    Runs runs = origin_;
    runs.data += offsets[kData] * item_bytes_;
    runs.picks += offsets[kPicks] * item_bytes_;
    runs.data_offsets = lookups_.empty() ? tables_[kData] : looked_up_.offsets;
    runs.pick_offsets = tables_[kPicks];
    runs.count = count;
    loop_(runs);
  }

  Loops loops_;
  const Lookups& lookups_;
  MoveLoop loop_;
  Runs origin_;
  int64_t item_bytes_;
  // A tile is `block_` iterations of the loop `cut_`, each with `inner_runs_` in the loops inside.
  size_t cut_ = 0;
  int64_t block_ = 1;
  int64_t inner_runs_ = 1;
  Table own_tables_[kLookups];
  SmallVector<Table, 3> lookup_tables_;
  SmallVector<const int64_t*, 6> tables_;
  Table looked_up_;
  int64_t looked_up_count_ = 0;
  Ints looked_up_at_;
  std::optional<size_t> prefetch_level_;
  int64_t prefetch_bytes_ = 0;  // for each pick
  const std::byte* upcoming_ = nullptr;
};

// The loop that threads share, and in how many parts. No two parts write to the same place, so the
// number of threads changes no result.
std::pair<size_t, int64_t> choose_split(const Loops& loops, PickOrder order, int64_t elements) {
  constexpr int64_t kShortestInnerPart = 256;  // threads should not share cache lines
  const int64_t threads = thread_count();
  const int64_t wanted = std::min(threads > 1 ? 4 * threads : 1, elements / kTaskElements);
  std::pair<size_t, int64_t> best{0, 1};
  for (size_t level = 0; level < loops.size(); ++level) {
    elements /= loops[level].size;
    if (order != PickOrder::any && loops[level].strides[kData] == 0) continue;
    const int64_t parts =
        std::min(wanted, loops[level].size / ceil_div(kShortestInnerPart, elements));
    if (parts > best.second) best = {level, parts};
  }
  return best;
}

}  // namespace

Picks::Picks(const Layout& data, std::span<const Layout> indices, const Layout& picks)
    : data_(data) {
  const Layout slice = permuted_layout(data, axis_range(std::ssize(indices), data.rank()));
  operands_.push_back(broadcast_layout(slice, picks.sizes));
  operands_.push_back(picks);
  for (Layout index : indices) {
    index.sizes.resize(index.rank() + slice.rank(), 1);
    index.strides.resize(index.sizes.size(), 0);
    operands_.push_back(broadcast_layout(index, picks.sizes));
  }
}

void Picks::move(MoveLoop loop, PickOrder order, Address data, std::span<const Address> indices,
                 Address picks) const {
  const int64_t elements = operands_[kPicks].count();
  if (elements == 0) return;
  Layouts operands{operands_[kData], operands_[kPicks]};
  Ints start(kLookups, 0);
  Lookups lookups;
  for (size_t i = 0; i < indices.size(); ++i) {
    const Lookup lookup{indices[i].host<int64_t>(), data_.sizes[i], data_.strides[i]};
    if (const std::optional<Ramp> ramp = find_ramp(operands_[kLookups + i], lookup)) {
      start[kData] += ramp->first * lookup.stride;
      if (ramp->axis) operands[kData].strides[*ramp->axis] += ramp->step * lookup.stride;
    } else {
      lookups.push_back(lookup);
      operands.push_back(operands_[kLookups + i]);
      start.push_back(0);
    }
  }

  const Ints axes =
      order == PickOrder::any ? axis_order(operands[kPicks]) : writing_order(operands, lookups);
  Loops loops = LoopNest(operands, axes).axes();
  for (LoopAxis& axis : loops) {
    if (order != PickOrder::backward || axis.strides[kData] != 0) continue;
    for (size_t i = 0; i < start.size(); ++i) {
      start[i] += (axis.size - 1) * axis.strides[i];
      axis.strides[i] = -axis.strides[i];
    }
  }

  const Runs origin{.data = data.host(), .picks = picks.host(), .length = 1};
  const auto item_bytes = static_cast<int64_t>(item_size(data_.dtype));
  const std::pair<size_t, int64_t> split = choose_split(loops, order, elements);
  parallel_for(split.second, [&](int64_t part, int) {
    Loops own = loops;
    Ints offsets = start;
    if (split.second > 1) {
      LoopAxis& axis = own[split.first];
      const int64_t first = axis.size * part / split.second;
      axis.size = axis.size * (part + 1) / split.second - first;
      for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += first * axis.strides[i];
    }
    Walk(std::move(own), lookups, loop, origin, item_bytes).run(offsets);
  });
}

}  // namespace upslope::cpu
