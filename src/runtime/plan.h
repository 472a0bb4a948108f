// A plan is a graph made ready for one set of input shapes: a list of prepared kernels, each with
// the places of its operands. Running it needs no shape rule and no allocation.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/constant_cache.h"

namespace upslope {

// Where an operand lies, in terms that hold for every run.
struct Place {
  enum class Area : uint8_t {
    constant,
    input,
    output,
    workspace,
    cache,  // only while planning: a constant that the ConstantCache has yet to be asked for
  };

  Area area = Area::constant;
  size_t index = 0;  // of the input or output; while planning, the workspace block or ConstantId
  Address address;   // complete for a constant; otherwise only its offset is set
};

// One kernel launch.
struct Step {
  KernelPtr kernel;
  std::vector<Place> inputs;
  std::vector<Place> outputs;
  Place scratch;
  bool is_brief = false;  // not worth a check for an interrupt

  // For profiles.
  std::string name;
  std::string label;
  Ints output_sizes;
  int64_t multiply_adds = 0;
};

// It never changes once made, so any number of threads may run it at once.
struct Plan {
  uint64_t id = 0;  // unlike its address, no later plan has it
  std::vector<Step> steps;
  std::vector<Layout> outputs;
  size_t workspace_bytes = 0;
  std::vector<std::shared_ptr<Storage>> constants;  // the memory of those that the steps read
  std::vector<std::pair<Dim, Dim>> names;           // each size that a read_sizes node defined
};

// Where an output of a plan is to lie. With neither field, it is dense in whichever order its
// kernel prefers.
struct OutputPlacement {
  std::optional<Ints> order;    // of its axes in memory
  std::optional<size_t> input;  // it overwrites this input, which must overlap no other
};

// Whether the node needs its input's elements before any later node is planned: a read_sizes or a
// check.
bool reads_values(const Node& node);

// The graph must have no loop or if, and a node that reads_values() may read only those that follow
// from constants and sizes. Schedule cuts a model into such graphs. Without `placements`, every
// output is contiguous.
Plan make_plan(const Graph& graph, std::span<const Layout> inputs,
               std::span<const OutputPlacement> placements, DimBindings bindings,
               ConstantCache& constants);

// Carries out a read_sizes node: pairs each name that it defines with an element of `values`.
std::vector<std::pair<Dim, Dim>> values_of_names(const Node& node, const Tensor& values);

}  // namespace upslope
