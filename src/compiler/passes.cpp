#include "compiler/passes.h"

namespace upslope {

Graph optimize(Graph graph) {
  for (const auto pass : {dissolve_composites, fold_constants, simplify_views, optimize_loops,
                          recognize_logsumexp, recognize_layer_norm, recognize_gelu, fuse_attention,
                          pack_products, fuse_elementwise, fuse_epilogues, fuse_reductions}) {
    graph = pass(graph);
  }
  return graph;
}

}  // namespace upslope
