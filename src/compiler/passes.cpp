#include "compiler/passes.h"

#include "compiler/bodies.h"

namespace upslope {

Graph simplify(Graph graph) {
  graph = for_each_graph(graph, [](const Graph& given) {
    Graph result = inline_composites(given);
    forward_unchanged_values(result);
    result = fold_constants(use_block_gemms(result));
    sink_dequantizers(result);
    result = use_integer_gemms(result);
    sink_constants(result);
    for (const auto pass :
         {simplify_views, recognize_logsumexp, recognize_layer_norm, recognize_rms_norm,
          recognize_activations, fuse_attention, recognize_caches, pack_weights, hoist_slices}) {
      result = pass(result);
    }
    return result;
  });
  return graph;
}

Graph fuse(Graph graph) {
  graph = for_each_graph(graph, [](const Graph& given) {
    return fuse_reductions(fuse_epilogues(fuse_elementwise(merge_projections(given))));
  });
  return graph;
}

}  // namespace upslope
