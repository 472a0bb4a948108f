#include "compiler/traced.h"

#include <algorithm>

#include "compiler/passes.h"
#include "compiler/traced/lifetimes.h"
#include "compiler/traced/passes.h"
#include "compiler/traced/rematerialize.h"
#include "ops/movement/movement.h"

namespace upslope {

Graph simplify_traced(const Graph& graph, bool is_joint) {
  Graph result = unpack_reductions(graph);
  if (std::ranges::count(result.nodes, &kGatherOp, &Node::op) > 0) result = simplify_picks(result);
  for (const auto pass : {split_into_parts, sink_views, recognize_exp_sums}) result = pass(result);
  return share_subexpressions(result, /*may_extend_lives=*/is_joint);
}

Graph fuse_traced(const Graph& graph, bool is_for_gpu) {
  const Lifetimes lifetimes(graph);
  const auto may_move = [&](const Node& node, const Node& into) {
    const size_t from = &node - graph.nodes.data();
    return lifetimes.can_delay({&from, 1}, from, &into - graph.nodes.data());
  };
  return fuse_node_groups(recognize_stacks(rematerialize(fuse_programs(graph, may_move))),
                          is_for_gpu);
}

}  // namespace upslope
