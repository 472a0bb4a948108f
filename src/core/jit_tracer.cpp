#include "core/jit_tracer.h"

#include <utility>

namespace upslope {
namespace {

thread_local JitTracer* thread_tracer = nullptr;

}  // namespace

std::atomic<int> JitScope::open_scopes_ = 0;

JitTracer* JitScope::of_this_thread() { return thread_tracer; }

void JitScope::enter(JitTracer* tracer) {
  is_entered_ = true;
  previous_ = std::exchange(thread_tracer, tracer);
  ++open_scopes_;
}

void JitScope::leave() {
  thread_tracer = previous_;
  --open_scopes_;
}

void JitScope::stop() { thread_tracer = nullptr; }

}  // namespace upslope
