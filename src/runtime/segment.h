#pragma once

#include <array>
#include <list>

#include "core/function_ref.h"
#include "core/locks.h"
#include "runtime/caches.h"
#include "runtime/replays.h"

namespace upslope {

// How a run on a GPU ends.
enum class Finish : uint8_t {
  wait,   // the host waits for it, and runs from other threads go on beside it
  queue,  // only the device's default stream waits, so the host can queue what comes next
};

// A part of a model in which every size is known before it starts. It caches a plan for each input
// shape, and lends each run a workspace. Any number of threads may use it at once.
class Segment {
 public:
  // Without `placements`, every output is contiguous.
  Segment(std::shared_ptr<const Graph> graph, ConstantCache& constants,
          std::vector<OutputPlacement> placements = {}, size_t max_plans = 64);

  // `bindings` has the value of every named size that the graph's nodes use.
  std::shared_ptr<const Plan> plan_for(std::span<const TensorType> inputs,
                                       DimBindings& bindings) const;
  // The same, for inputs that need not be contiguous.
  std::shared_ptr<const Plan> plan_for(std::span<const Layout> inputs, DimBindings& bindings) const;

  // Lends `work` a workspace for the plan, and a stream for which the default one then waits.
  void with_workspace(const Plan& plan, FunctionRef<void(Address, Stream&)> work) const;
  // The buffers have the plan's layouts.
  void run(const Plan& plan, std::span<const Address> inputs, std::span<const Address> outputs,
           const StepObserver* observer, Finish finish) const;
  // The outputs are on the device. Adds the sizes that read_sizes nodes define to `bindings`. An
  // output is written into its entry of `targets`, if it has one there with the right layout. A
  // cache's target may be the buffer of its past. Only for a segment without placements.
  Tensors run(TensorSpan inputs, DimBindings& bindings, const StepObserver* observer,
              TensorSpan targets, Finish finish) const;
  // Frees idle workspaces that recent runs had no use for. Call it once after each run of the whole
  // model, which may run a segment many times or not at all.
  void trim_workspaces() const;

 private:
  struct CachedPlan {
    Layouts inputs;
    Shape sizes;  // the values of `names_`
    Ints shared_caches;
    std::shared_ptr<const Plan> plan;
  };

  // Each run has a stream of its own, so that runs from several threads overlap on a GPU.
  struct Workspace {
    std::unique_ptr<Storage> memory;
    std::unique_ptr<Stream> stream;  // destroyed before the memory, and waits for its work on it
    Replays replays;
  };

  // `shared_caches` lists those of `caches_` whose output overwrites their input.
  std::shared_ptr<const Plan> plan_for(std::span<const Layout> inputs, DimBindings& bindings,
                                       const Ints& shared_caches) const;
  Workspace borrow_workspace(size_t bytes) const;
  void return_workspace(Workspace workspace, size_t needed_bytes, Finish finish) const;

  std::shared_ptr<const Graph> graph_;
  Device& device_;
  ConstantCache& constants_;
  std::vector<OutputPlacement> placements_;
  size_t max_plans_;  // that are cached
  Shape names_;       // the sizes that a plan depends on
  std::vector<CachePorts> caches_;

  mutable Mutex mutex_;
  mutable std::list<CachedPlan> plans_;  // the most recently used first
  mutable std::vector<Workspace> idle_workspaces_;
  mutable std::array<size_t, 8> recent_needs_{};  // the workspace bytes of the last runs
  mutable size_t current_need_ = 0;               // the largest workspace of the run under way
};

}  // namespace upslope
