#pragma once

#include "runtime/appends.h"
#include "runtime/planned_loop.h"
#include "runtime/segment.h"

namespace upslope {

// Runs a graph whose course may depend on its data.
//
// A plan needs every size in advance. So the graph is cut into stages at each loop, each if, and
// each size or condition that is read from data. The nodes between two cuts are a Segment, which
// has plans of its own. The nodes at the cuts are interpreted here, and each of their bodies is a
// Schedule too. Stages and bodies hand tensors to one another without copying them. A loop that can
// run on one plan does that instead (planned_loop.h).
class Schedule {
 public:
  // The first `prelude_nodes` (caches.h) are cut off too. They run on the CPU, since a GPU would
  // have to compile kernels for each of their plans.
  Schedule(std::shared_ptr<const Graph> graph, ConstantCache& constants, size_t prelude_nodes = 0);

  // Null unless the whole graph can be one segment.
  const Segment* whole() const { return whole_.get(); }

  // Each output is contiguous, and shares no memory with an input, a constant or another output.
  // `targets` is empty, or has an entry for each output: undefined, or memory that it may be
  // written into. They must overlap neither the inputs nor one another, except as CachePorts allow.
  // A graph of several stages only queues each of them, whatever `finish` says.
  Tensors run(TensorSpan inputs, DimBindings bindings, const StepObserver* observer,
              TensorSpan targets = {}, Finish finish = Finish::queue) const;
  // Calls Segment::trim_workspaces on every segment, in bodies too.
  void trim_workspaces() const;

 private:
  // Either a segment, or one node that is interpreted: a loop, an if, a read_sizes, a check or a
  // slice.
  struct Stage {
    std::span<const Node> nodes;
    bool is_segment = false;
    std::unique_ptr<Segment> segment;
    std::vector<Schedule> bodies;               // in the order of Node::bodies
    std::unique_ptr<PlannedLoop> planned_loop;  // if the body needs no cut
    std::vector<Append> appends;  // of a loop, whose body then has an output more for each
    std::vector<ValueId> inputs;
    std::vector<ValueId> outputs;
    std::vector<ValueId> last_reads;  // the inputs that nothing needs after this stage
  };

  // A body is never run as `whole_`, which would copy the inputs that it returns unchanged.
  Schedule(std::shared_ptr<const Graph> graph, ConstantCache& constants, size_t prelude_nodes,
           bool is_body);

  void cut_into_stages(size_t prelude_nodes, bool is_body,
                       const std::vector<const Node*>& converters);
  bool needs_no_cut() const;
  Graph extract_segment(Stage& stage, const std::vector<size_t>& last_reader,
                        const std::vector<const Node*>& converters) const;

  // An output may be one of the inputs, a constant, or another output.
  Tensors run_stages(TensorSpan inputs, DimBindings bindings, const StepObserver* observer,
                     TensorSpan targets = {}) const;
  // Adds the sizes that the node defines to `bindings`.
  Tensors run_node(const Stage& stage, const Tensors& inputs, DimBindings& bindings,
                   const StepObserver* observer, TensorSpan targets) const;
  Tensors run_loop(const Stage& stage, Tensors state, DimBindings& bindings,
                   const StepObserver* observer) const;

  std::shared_ptr<const Graph> graph_;
  Device& device_;
  std::unique_ptr<ConstantCache> prelude_constants_;
  std::unique_ptr<Segment> whole_;
  std::vector<Stage> stages_;  // empty if runs use `whole_`
};

}  // namespace upslope
