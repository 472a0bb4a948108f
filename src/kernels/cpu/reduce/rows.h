#pragma once

#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/elementwise/elementwise.h"

namespace upslope::cpu {

// Calls visit(row, slot) in parallel. A row costs as much as `cost` elements of a plain loop.
template <typename Visit>
void for_each_row(int64_t rows, int64_t cost, const Visit& visit) {
  const int64_t per_task = ceil_div(kTaskElements, cost + 1);
  parallel_for(ceil_div(rows, per_task), [&](int64_t task, int slot) {
    const int64_t end = std::min(rows, (task + 1) * per_task);
    for (int64_t row = task * per_task; row < end; ++row) visit(row, slot);
  });
}

}  // namespace upslope::cpu
