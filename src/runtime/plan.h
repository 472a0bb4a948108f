#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace upslope {

// Where an operand lies, in terms that hold for every run.
struct Place {
  enum class Area : uint8_t { constant, input, output, workspace };

  Area area = Area::constant;
  size_t index = 0;  // of the input or output; while planning, of the workspace's block
  Address address;   // all of it for a constant, else only the offset
};

// One kernel launch.
struct Step {
  KernelPtr kernel;
  std::vector<Place> inputs;
  std::vector<Place> outputs;
  Place scratch;

  // For profiles.
  std::string name;
  std::string label;
  Ints output_sizes;
  int64_t multiply_adds = 0;
};

// How to run a graph for one set of input shapes. It never changes once made.
struct Plan {
  std::vector<Step> steps;
  std::vector<Layout> outputs;  // contiguous, as the inputs must be
  size_t workspace_bytes = 0;
  std::vector<std::shared_ptr<Storage>> constants;  // some were computed while planning
  std::vector<std::pair<Dim, Dim>> names;           // the sizes that were read while planning
};

// A graph's constants on the device that it runs on. All of its plans share them.
class ConstantCache {
 public:
  ConstantCache(const Graph& graph, Device& device);

  Device& device() const { return device_; }
  // The device's copy of this memory; a new one, unless it is the graph's.
  std::shared_ptr<Storage> copy_of(const std::shared_ptr<Storage>& host) const;

 private:
  void add(const Graph& graph);

  Device& device_;
  std::map<const Storage*, std::shared_ptr<Storage>> copies_;
};

// The graph has no loop, and reads sizes only from values that follow from other sizes.
Plan make_plan(const Graph& graph, std::span<const TensorType> inputs, DimBindings bindings,
               const ConstantCache& weights);

// Carries out a read_sizes node.
std::vector<std::pair<Dim, Dim>> values_of_names(const Node& node, const Tensor& values);

struct RunBuffers {
  std::span<const Address> inputs;
  std::span<const Address> outputs;
  Address workspace;
};

void run_step(const Step& step, const RunBuffers& buffers, Stream& stream);

}  // namespace upslope
