#pragma once

#include <list>
#include <mutex>

#include "runtime/plan.h"

namespace upslope {

// A graph that is ready to run, from any number of threads at once.
class Executable {
 public:
  // `threads` caps each run's share of the pool; 0 sets no cap.
  Executable(Graph graph, Device& device, int threads);

  const Graph& graph() const { return graph_; }
  Device& device() const { return device_; }
  int threads() const { return threads_; }

  // Checks the inputs' types and shapes, which are in the graph's order. Plans are cached.
  std::shared_ptr<const Plan> plan_for(std::span<const TensorType> inputs) const;

  // The buffers are contiguous. If `step_seconds` is given, each step's time is added to it.
  void run(const Plan& plan, std::span<const Address> inputs, std::span<const Address> outputs,
           std::span<double> step_seconds = {}) const;

  std::vector<Tensor> run(TensorSpan inputs, std::span<double> step_seconds = {}) const;

 private:
  struct CachedPlan {
    std::vector<TensorType> inputs;
    std::shared_ptr<const Plan> plan;
  };

  DimBindings bind_sizes(std::span<const TensorType> inputs) const;
  std::unique_ptr<Storage> borrow_workspace(size_t bytes) const;

  Graph graph_;
  Device& device_;
  int threads_;

  mutable std::mutex mutex_;
  mutable std::list<CachedPlan> plans_;  // the last used first
  mutable std::vector<std::unique_ptr<Storage>> idle_workspaces_;
};

}  // namespace upslope
