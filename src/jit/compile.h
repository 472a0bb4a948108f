// Turns a finished trace into the graphs of a CompiledCall.
#pragma once

#include "jit/leftovers.h"

namespace upslope::jit {

// What tracing the backward pass has given.
struct TracedBackward {
  size_t seed_count = 0;       // the differentiable leftovers; with none, there is no backward pass
  Tensors gradients;           // values of the graph, one for each of the call's graded inputs
  std::vector<bool> is_inner;  // for each of those leftovers, whether another is computed from it
  std::string error;           // if not empty, the pass has failed as it would in eager code
};

// Forward's outputs are those that leftovers start from, the values `kept`, the written inputs, the
// checks, and then the values that are saved for backward. Returns the report for explain().
std::string compile_call(Recorder& recorder, const TracedLeftovers& leftovers, TensorSpan kept,
                         const TracedBackward& backward, CompiledCall& call);

}  // namespace upslope::jit
