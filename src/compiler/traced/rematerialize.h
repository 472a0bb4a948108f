#pragma once

#include "graph/graph.h"

namespace upslope {

// Lowers the peak of memory. A cheap value that would lie unread across the peak, as an activation
// does between the two passes of a training step, is computed again for its later readers.
Graph rematerialize(const Graph& graph);

}  // namespace upslope
