#include "runtime/replays.h"

#include <algorithm>

#include "core/interrupt.h"

namespace upslope {
namespace {

constexpr size_t kMaxEntries = 32;

// Where the batch that starts at `first` ends.
size_t end_of_batch(const std::vector<Step>& steps, size_t first, bool stops_at_fault) {
  const auto ends_batch = [&](const Kernel& kernel) {
    return kernel.falls_back() || (stops_at_fault && kernel.can_fault());
  };
  size_t end = first + 1;
  while (end < steps.size() && !ends_batch(*steps[end - 1].kernel) &&
         !steps[end].kernel->falls_back()) {
    ++end;
  }
  return end;
}

}  // namespace

void Replays::run(const Plan& plan, const RunBuffers& buffers, Stream& stream,
                  bool stops_at_fault) {
  std::vector<Address> addresses{buffers.workspace};
  addresses.insert(addresses.end(), buffers.inputs.begin(), buffers.inputs.end());
  addresses.insert(addresses.end(), buffers.outputs.begin(), buffers.outputs.end());
  const auto known = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.plan_id == plan.id && entry.addresses == addresses;
  });
  // The first run also makes what the stream needs only once, which a recording could not.
  const bool records = known != entries_.end() && !std::exchange(known->is_recorded, true);
  if (known != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, known);
  } else {
    if (entries_.size() == kMaxEntries) entries_.pop_back();
    entries_.push_front({.plan_id = plan.id, .addresses = std::move(addresses)});
    std::vector<Batch>& batches = entries_.front().batches;
    for (size_t first = 0; first < plan.steps.size(); first = batches.back().end)
      batches.push_back({.first = first, .end = end_of_batch(plan.steps, first, stops_at_fault)});
  }
  for (Batch& batch : entries_.front().batches) {
    check_interrupt();
    const auto queue = [&] { queue_steps(plan, batch.first, batch.end, buffers, stream); };
    if (records && batch.end - batch.first > 1) batch.replay = stream.record(queue);
    batch.replay ? batch.replay() : queue();
    report_fault(plan, stream);
  }
}

}  // namespace upslope
