// Works out, when a traced function has returned, how later calls are to make the tensors that it
// left behind, and what they must do to its inputs.
#pragma once

#include "jit/compiled_call.h"

namespace upslope::jit {

struct TracedLeftovers {
  // One for each of the call's leftovers. They keep the eager graph alive.
  Tensors tensors;

  // The graph's first outputs, which leftovers start from.
  struct Output {
    Tensor value;
    Region* region = nullptr;
    bool is_checked = false;  // eager code saves it, so that a write to it is an error
  };
  std::vector<Output> outputs;

  // For each input, where its gradient goes, if it has one.
  std::vector<autograd::Edge> edges;
  std::vector<bool> is_input_checked;
  // Why the trace can serve only this call. Empty if it can serve others.
  std::string obstacle;
};

// Fills in the call's leftovers, results, effects and output devices.
TracedLeftovers find_leftovers(Recorder& recorder, TensorSpan results, CompiledCall& call);

}  // namespace upslope::jit
