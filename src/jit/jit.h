// Compiles eager code. This comment is the overview of src/jit.
//
// Tracing. The function runs once, with autograd on, while a Recorder stands in for the kernels
// (core/jit_tracer.h). Each kernel call becomes a node of a graph, and each tensor that existed
// before the call becomes an input of it. Everything else is eager code's own: views, writes,
// custom Functions, the checks on saved tensors, and a backward pass if the function runs one.
//
// Backward. If a result requires a gradient, a backward pass from the results to the inputs is
// traced into the same graph. The compiler splits that in two, and chooses what is saved between
// them (compiler/traced.h). To autograd, the compiled call is one node.
//
// Running. The runtime plans and runs each half. A written input is updated in place. What is not
// in a graph is repeated by the CompiledCall: results that are views, and changes to an input's
// history, grad() or data.
//
// Reuse. A trace serves the calls that match its Signature. A size that has differed between two
// calls gets a name, and what the code assumes about it becomes a guard. A function that changes
// state of its own, as an optimiser's first step does, gets a trace that serves that call alone.
//
// The files, in an order for reading:
//   jit                the cache of traces; cpp_api.cpp is its public face
//   host               what the calling language provides
//   trace              one first call, from tracing to running
//   recorder           the hooks; memory and strided_view follow views and writes for it
//   sizes, signature   what a trace assumes
//   leftovers          what a traced call has left behind
//   compile            from the trace to the graphs of forward and backward
//   compiled_call, compiled_backward, compiled_graph   what later calls run
#pragma once

#include <deque>
#include <list>

#include "core/locks.h"
#include "jit/host.h"

namespace upslope::jit {

struct CompiledCall;

// Whether a jitted function should simply be called: inside another, in an export, or in anomaly
// mode.
bool is_suspended();

// The traces of one function. Any number of threads may use it at once.
class Cache {
 public:
  // Only calls with the same `variant` share a trace. It stands for all that the host knows and
  // tensors do not show, such as plain arguments. `cause` says why the host has made a new one.
  Results call(Host& host, TensorSpan arguments, int64_t variant = 0, std::string_view cause = {});

  // Gives up on the function. Throws `message`, or warns of it once if the host falls back.
  void refuse(Host& host, const std::string& message);
  // Whether it has fallen back, for good.
  bool is_eager() const { return is_eager_; }

  std::string explain() const;

 private:
  struct Entry {
    int64_t variant = 0;
    std::shared_ptr<const CompiledCall> call;
    // The traced arguments that the function may also have captured, by position. A trace cannot
    // tell the two uses apart.
    std::vector<std::pair<size_t, std::weak_ptr<TensorImpl>>> doubtful;
    std::vector<std::weak_ptr<TensorImpl>> arguments;
  };

  std::shared_ptr<const CompiledCall> find(Host& host, TensorSpan arguments, int64_t variant,
                                           Tensors& inputs, DimBindings& sizes);
  Results trace(Host& host, TensorSpan arguments, int64_t variant, std::string cause);
  void add(Host& host, Entry entry, TensorSpan arguments);

  std::atomic<bool> is_eager_ = false;
  mutable RecursiveMutex mutex_;
  std::list<Entry> entries_;  // the most recently used first
  std::deque<std::string> reports_;
  int64_t trace_count_ = 0;
  // How many traces in a row have served only their own call, and why the last did.
  int single_use_count_ = 0;
  std::string obstacle_;
  int64_t last_key_ = 0;
  bool has_evicted_ = false;
  bool can_name_sizes_ = true;  // false once a trace with symbolic sizes has failed
};

}  // namespace upslope::jit
