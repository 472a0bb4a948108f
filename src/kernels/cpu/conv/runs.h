// Pooling and resizing treat each axis by itself: along it, each output reads one run of inputs.
// This file lists those runs.
#pragma once

#include <functional>
#include <span>

#include "kernels/kernel.h"
#include "kernels/problems.h"

namespace upslope::cpu {

// It lies inside the axis, and may be empty.
struct Run {
  int64_t start = 0;
  int64_t count = 0;
};

// How one axis is filtered. The runs may depend on a kernel's inputs, so each launch lists them.
struct AxisFilter {
  int64_t axis = 0;
  int64_t inputs = 0;  // the axis's size before
  int64_t outputs = 0;
  int64_t max_count = 1;
  int64_t step = 1;    // from one input of a run to the next
  int64_t stride = 0;  // if not 0, the runs of max_count are consecutive, and start this far apart
  std::optional<DType> weight_type;  // none if all weights are 1
  // Writes a run for each output, and any weights as [output][max_count].
  std::function<void(const Launch&, Run* runs, std::byte* weights)> list;

  // The most inputs that a run spans.
  int64_t reach() const { return std::min(inputs, (max_count - 1) * step + 1); }
};
using AxisFilters = SmallVector<AxisFilter, 3>;

// One filter for each spatial axis of [batch, channels, spatial...], without the padding.
AxisFilters window_filters(const Window& window, const Ints& input, const Ints& output);
// The same for adaptive pooling, whose windows together cover the axis.
AxisFilters adaptive_filters(const Ints& input, const Ints& output);

// Output j reads from starts[j] on, with weights[j], or else reads that one element. Positions
// beyond the ends are taken as the ends. `starts` and `weights` are indices of inputs.
AxisFilter sampling_filter(int64_t axis, int64_t size, const Operands& operands, size_t starts,
                           std::optional<size_t> weights);

// The filter that gives another's gradient. `max_count` bounds the span of the outputs that read
// any one input. The step must be 1.
AxisFilter transposed(const AxisFilter& filter, int64_t max_count);
// That bound for a sampling_filter.
int64_t max_readers(std::span<const int64_t> starts, int64_t taps, int64_t size);

// One launch's list for an axis.
struct RunTable {
  const Run* runs;
  const std::byte* weights;  // null if all are 1
};
size_t table_bytes(const AxisFilters& filters);
// Fills the first table_bytes() of the launch's scratch.
SmallVector<RunTable, 3> list_runs(const AxisFilters& filters, const Launch& launch);

}  // namespace upslope::cpu
