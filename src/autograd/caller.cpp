#include "autograd/caller.h"

#include <utility>

namespace upslope::autograd {
namespace {

thread_local Caller current;

}  // namespace

const Caller& current_caller() { return current; }

CallerScope::CallerScope(const Caller& caller) : previous_(std::exchange(current, caller)) {}

CallerScope::~CallerScope() { current = previous_; }

}  // namespace upslope::autograd
