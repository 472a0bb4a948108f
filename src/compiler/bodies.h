// The driver that takes passes into the bodies of loops and ifs, at any depth. A pass is written
// for one graph, and treats a loop or an if as an opaque node. The bodies of composites are not
// visited: they only say what their node means.
#pragma once

#include "core/function_ref.h"
#include "graph/graph.h"

namespace upslope {

// Runs the pass on the graph, then on each body in the result, and so on inward. What the pass
// moves into a body is therefore there when that body's turn comes.
//
// Unless the pass edits a body, it is given the very objects that `graph` holds. So the address of
// a Value identifies it across all the graphs of a model, from one call to the next.
Graph for_each_graph(const Graph& graph, FunctionRef<Graph(const Graph&)> pass);

// The same walk, for reading. `scope` is the prefix that tells a body's value names from those of
// other bodies; it is empty for the outermost graph.
using GraphVisitor = FunctionRef<void(const Graph& graph, const std::string& scope)>;
void visit_graphs(const Graph& graph, GraphVisitor visit, const std::string& scope = "");

// The scope of one of the node's bodies: "NODE/", or "NODE/else/", after the node's own scope.
std::string scope_of(const std::string& outer_scope, const Node& node, const Graph& body);

// The node's input i is its bodies' input i - offset, since branches do not take the condition.
size_t body_input_offset(const Node& node);

// The position of the node's first captured input. Each from there on has the same value in the
// body, on every iteration, as it has outside.
size_t first_captured_input(const Node& node);

}  // namespace upslope
