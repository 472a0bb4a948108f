#include "compiler/traced.h"

#include "compiler/passes.h"

namespace upslope {

Graph simplify_traced(const Graph& graph, bool) { return simplify_views(graph); }

Graph fuse_traced(const Graph& graph, bool) { return fuse_reductions(fuse_elementwise(graph)); }

}  // namespace upslope
