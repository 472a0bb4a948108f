#include "core/limits.h"

#include "core/error.h"

namespace upslope {

int64_t most_tensor_bytes = int64_t{256} << 30;

void check_rank(size_t rank) {
  if (rank > kMostRank)
    fail("a tensor has {} axes, over the limit of {}; merge some of them", rank, kMostRank);
}

void check_node_count(int64_t nodes) {
  if (nodes > kMostNodes)
    fail("the model is over the limit of {} nodes; split it, or use a loop", kMostNodes);
}

void check_nesting(int depth) {
  if (depth > kMostNesting)
    fail("loops and branches are nested over the limit of {} deep; flatten some", kMostNesting);
}

}  // namespace upslope
