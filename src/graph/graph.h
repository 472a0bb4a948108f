#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ops/dispatch/custom.h"
#include "ops/dispatch/op.h"

namespace upslope {

using ValueId = int32_t;
using Metadata = std::map<std::string, std::string>;

struct Value {
  std::string name;
  TensorType type;
  Tensor constant;  // undefined unless the value is one
};

struct Graph;

struct Node {
  std::string op_name;
  const Op* op = nullptr;  // null for a composite from a later release
  Attrs attrs;
  std::string name;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::shared_ptr<const Graph> body;       // of a composite or a loop, or an if's then-branch
  std::shared_ptr<const Graph> else_body;  // only an if has one

  std::string label() const { return op != nullptr ? label_of(*op, attrs) : op_name; }
  // For the front of an error.
  std::string describe() const { return "node '" + (name.empty() ? op_name : name) + "'"; }
};

struct GraphOutput {
  std::string name;
  ValueId value = 0;
};

// Values are made once and never change. Each node comes after those that it reads.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<GraphOutput> outputs;
  Metadata metadata;
  Metadata origin;  // what the source file says of itself, such as its producer
};

// The named sizes that running the node needs, its body's too, and the formulas that hold them.
void add_needed_names(const Node& node, std::set<int64_t>& codes);

// Drops the nodes and values that no output depends on. Inputs stay.
void remove_unused(Graph& graph);

// Must be called on a graph before it is run.
void bind_custom_operators(Graph& graph, const CustomOperators& operators);

}  // namespace upslope
