#include "core/limits.h"

#include "core/error.h"

namespace upslope {

int64_t max_tensor_bytes = int64_t{256} << 30;

void check_rank(size_t rank) {
  if (rank > kMaxRank)
    fail("a tensor has {} axes, over the limit of {}; merge some of them", rank, kMaxRank);
}

void check_node_count(int64_t nodes) {
  if (nodes > kMaxNodes)
    fail("the model is over the limit of {} nodes; split it, or use a loop", kMaxNodes);
}

void check_nesting(int depth) {
  if (depth > kMaxNesting)
    fail("loops and branches are nested over the limit of {} deep; flatten some", kMaxNesting);
}

}  // namespace upslope
