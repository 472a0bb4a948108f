#include "compiler/passes.h"

namespace upslope {

Graph simplify(Graph graph) {
  for (const auto pass : {inline_composites, fold_constants, use_integer_gemms, simplify_views,
                          optimize_loops, recognize_logsumexp, recognize_layer_norm,
                          recognize_activations, fuse_attention, pack_weights, hoist_slices}) {
    graph = pass(graph);
  }
  return graph;
}

Graph fuse(Graph graph) {
  for (const auto pass : {fuse_elementwise, fuse_epilogues, fuse_reductions}) graph = pass(graph);
  return graph;
}

}  // namespace upslope
