#pragma once

#include "runtime/schedule.h"

namespace upslope {

// Checks the inputs' types and shapes against the graph's, and gives each named size its value.
DimBindings bind_sizes(const Graph& graph, std::span<const TensorType> inputs);

// Where a run leaves the outputs that have no target.
enum class Outputs : uint8_t { on_cpu, on_device };

// A loaded model: its graph, its constants on one device, and the schedule that runs it. Any number
// of threads may run it at once.
class Executable {
 public:
  // `threads` caps each run's share of the pool; 0 sets no cap.
  Executable(Graph graph, Device& device, int threads)
      : Executable(std::move(graph), std::make_shared<ConstantCache>(device), threads) {}
  // For graphs that have weights in common.
  Executable(Graph graph, std::shared_ptr<ConstantCache> constants, int threads);

  const Graph& graph() const { return *graph_; }
  Device& device() const { return constants_->device(); }
  const std::shared_ptr<ConstantCache>& constants() const { return constants_; }
  int threads() const { return threads_; }

  bool has_caches() const { return !caches_.empty(); }

  // The nodes that go through the CPU because the device has no kernel for them.
  std::vector<std::string> fallbacks() const;

  // False for a model that has loops, ifs, or sizes that depend on its data.
  bool has_one_plan() const { return schedule_.whole() != nullptr; }
  // Checks the inputs' types and shapes, which are in the graph's order, and returns the cached or
  // new plan for them. Null unless has_one_plan().
  std::shared_ptr<const Plan> plan_for(std::span<const TensorType> inputs) const;

  // The buffers are contiguous, and on the device.
  void run(const Plan& plan, std::span<const Address> inputs,
           std::span<const Address> outputs) const;

  // The inputs may be on any device. `targets` is empty, or has an entry for each output. One that
  // is defined is filled, and returned as that output. A cache whose target is the buffer of its
  // past is extended in place.
  std::vector<Tensor> run(TensorSpan inputs, const StepObserver* observer = nullptr,
                          TensorSpan targets = {}, Outputs place = Outputs::on_cpu) const;

 private:
  size_t prelude_nodes_;
  std::shared_ptr<const Graph> graph_;
  std::vector<CachePorts> caches_;
  int threads_;
  std::shared_ptr<ConstantCache> constants_;
  Schedule schedule_;
};

}  // namespace upslope
