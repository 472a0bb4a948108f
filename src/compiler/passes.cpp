#include "compiler/passes.h"

namespace upslope {

Graph optimize(Graph graph) {
  for (const auto pass : {dissolve_composites, fold_constants, recognize_logsumexp, pack_products,
                          fuse_elementwise, fuse_epilogues, fuse_reductions}) {
    graph = pass(graph);
  }
  return graph;
}

}  // namespace upslope
