// A model as a graph in SSA form: values, and the nodes that compute them. The importers and the
// exporter build one, the compiler rewrites it, an .om file stores it, and the runtime runs it.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "ops/dispatch/custom.h"
#include "ops/dispatch/op.h"

namespace upslope {

using ValueId = int32_t;
using Metadata = std::map<std::string, std::string>;

struct Value {
  std::string name;
  TensorType type;
  Tensor constant;  // undefined unless the value is a constant
};

struct Graph;

struct Node {
  std::string op_name;
  // Null for a composite from a file whose name or attributes this release does not know. Only its
  // body can run.
  const Op* op = nullptr;
  Attrs attrs;
  std::string name;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::shared_ptr<const Graph> body;       // of a composite or a loop, or an if's then-branch
  std::shared_ptr<const Graph> else_body;  // only an if has one

  // Those of `body` and `else_body` that the node has.
  SmallVector<const Graph*, 2> bodies() const;
  // The operator, as reports show it.
  std::string label() const { return op != nullptr ? label_of(*op, attrs) : op_name; }
  // The node, as an error message names it.
  std::string describe() const { return "node '" + (name.empty() ? op_name : name) + "'"; }
};

struct GraphOutput {
  std::string name;
  ValueId value = 0;
};

// Each value is assigned once and never changes. A node comes after the nodes whose outputs it
// reads.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<GraphOutput> outputs;
  Metadata metadata;
  Metadata origin;  // what the source file says of itself, such as its producer
};

// Whether the node is a loop or an if. The body of any other node is a composite's.
bool is_control_flow(const Node& node);

// The named sizes that get their values when the node runs.
std::span<const Dim> defined_sizes(const Node& node);

// Visits each size in the attributes of the node and of its bodies' nodes, other than the names
// that they define.
void for_each_needed_size(const Node& node, FunctionRef<void(Dim)> visit);

// Adds the DimCode of every symbolic size that the node or its bodies need in order to run, with
// the codes of all their subexpressions, down to the names.
void add_needed_names(const Node& node, std::set<int64_t>& codes);

// Drops the nodes and values that no output depends on. Inputs stay.
void remove_unused(Graph& graph);

// Points each custom node at its implementation. A graph cannot run until this is done.
void bind_custom_operators(Graph& graph, const CustomOperators& operators);

}  // namespace upslope
