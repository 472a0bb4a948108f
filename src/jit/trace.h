// The first call of a jitted function with some signature: traces it, compiles it, and runs it.
#pragma once

#include "jit/compiled_call.h"

namespace upslope::jit {

struct Trace {
  // Unset if the trace was given up with nothing changed, and the function must be called again.
  std::optional<Results> results;
  // Null unless later calls can use it. `obstacle` then says why not, unless there was a refusal.
  std::unique_ptr<CompiledCall> call;
  std::string obstacle;
  std::string refusal;  // set if the host falls back, and the function cannot be traced
  std::string report;   // for explain()
};

Trace trace_call(Host& host, TensorSpan arguments, const DynamicAxes& dynamic_axes);

}  // namespace upslope::jit
