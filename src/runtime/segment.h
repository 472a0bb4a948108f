#pragma once

#include <array>
#include <list>

#include "core/function_ref.h"
#include "core/locks.h"
#include "runtime/plan.h"

namespace upslope {

// Hears how many seconds each step took.
using StepObserver = FunctionRef<void(const Step&, double)>;

// A graph whose sizes are all known before it starts, with its plans and idle workspaces. Any
// number of threads may use it at once.
class Segment {
 public:
  Segment(std::shared_ptr<const Graph> graph, ConstantCache& constants);

  std::shared_ptr<const Plan> plan_for(std::span<const TensorType> inputs,
                                       DimBindings& bindings) const;

  // The buffers are contiguous.
  void run(const Plan& plan, std::span<const Address> inputs, std::span<const Address> outputs,
           const StepObserver* observer) const;
  // Adds the sizes that the segment reads to `bindings`.
  Tensors run(TensorSpan inputs, DimBindings& bindings, const StepObserver* observer) const;
  // Call once after each run of the whole model, which may run a segment many times or not at all.
  void trim_workspaces() const;

 private:
  struct CachedPlan {
    TensorTypes inputs;
    Shape sizes;
    std::shared_ptr<const Plan> plan;
  };

  // Each run has a stream of its own, so that runs from several threads overlap on a GPU.
  struct Workspace {
    std::unique_ptr<Storage> memory;
    std::unique_ptr<Stream> stream;  // it ends its work before the memory goes
  };

  Workspace borrow_workspace(size_t bytes) const;
  void return_workspace(Workspace workspace, size_t needed_bytes) const;

  std::shared_ptr<const Graph> graph_;
  Device& device_;
  ConstantCache& constants_;
  Shape names_;  // those that plans depend on

  mutable Mutex mutex_;
  mutable std::list<CachedPlan> plans_;  // the last used first
  mutable std::vector<Workspace> idle_workspaces_;
  mutable std::array<size_t, 8> recent_needs_{};  // the workspace bytes of the last runs
  mutable size_t current_need_ = 0;
};

}  // namespace upslope
