#include "ops/elementwise/deferred_call.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/jit_tracer.h"
#include "ops/dispatch/call.h"

namespace upslope {
namespace {

thread_local DeferralScope* current_deferral = nullptr;

bool broadcasts_to(const Ints& sizes, const Ints& whole) {
  if (sizes.size() > whole.size()) return false;
  return std::equal(sizes.begin(), sizes.end(), whole.end() - sizes.size(),
                    [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; });
}

// Integer division may fail halfway, which must leave the target as it was.
bool may_fail(const Program& program, DType compute) {
  return !is_floating(compute) &&
         std::ranges::any_of(program.instructions(), [](const Instruction& each) {
           return each.op == ScalarOp::div || each.op == ScalarOp::floor_divide ||
                  each.op == ScalarOp::remainder || each.op == ScalarOp::fmod;
         });
}

}  // namespace

DeferralScope::DeferralScope(const Tensor& target, Call& call)
    : target_(target), call_(call), previous_(std::exchange(current_deferral, this)) {}

DeferralScope::~DeferralScope() { current_deferral = previous_; }

Tensor DeferralScope::offer(const ProgramPtr& program, TensorSpan inputs, DType compute,
                            DType dtype) {
  DeferralScope* const scope = current_deferral;
  if (scope == nullptr || tracer() != nullptr || jit_tracer() != nullptr) return {};
  if (scope->call_.program) {
    scope->call_.is_followed = true;
    return {};
  }
  const Tensor& target = scope->target_;
  const auto fits = [&](const Tensor& input) {
    return !is_traced(input) && input.impl().storage->is_on_cpu() &&
           broadcasts_to(input.sizes(), target.sizes());
  };
  if (dtype != target.dtype() || may_fail(*program, compute) ||
      std::ranges::count(inputs, target.shared_impl(), &Tensor::shared_impl) == 0 ||
      !std::ranges::all_of(inputs, fits)) {
    return {};
  }
  program->check_domain(compute);
  scope->call_ = {program, Tensors(inputs.begin(), inputs.end()), compute};
  return target;
}

}  // namespace upslope
