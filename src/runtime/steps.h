// Runs the steps of a plan.
#pragma once

#include "core/function_ref.h"
#include "runtime/plan.h"

namespace upslope {

// The memory of one run.
struct RunBuffers {
  std::span<const Address> inputs;
  std::span<const Address> outputs;
  Address workspace;
};

// Called after each step with the seconds that it took.
using StepObserver = FunctionRef<void(const Step&, double)>;

void run_steps(const Plan& plan, const RunBuffers& buffers, Stream& stream,
               const StepObserver* observer);

// Launches the steps from `first` up to `end`, and does nothing else.
void queue_steps(const Plan& plan, size_t first, size_t end, const RunBuffers& buffers,
                 Stream& stream);
// Throws, with its node's name, the first fault that those steps have met.
void report_fault(const Plan& plan, Stream& stream);

}  // namespace upslope
