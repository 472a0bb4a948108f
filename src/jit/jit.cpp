#include "jit/jit.h"

#include <algorithm>

#include "jit/trace.h"

namespace upslope::jit {
namespace {

constexpr size_t kMaxTraces = 64;
// State that is made on first use takes a trace or two. State that never settles is refused.
constexpr int kMaxSingleUseTraces = 8;

// The axes on which an argument differs from a trace's, or which that trace has already named.
void add_dynamic_axes(const Signature& signature, TensorSpan arguments, DynamicAxes& axes) {
  if (signature.argument_count != arguments.size()) return;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const Shape& traced = signature.inputs[index].shape;
    if (std::ssize(traced) != arguments[index].rank()) continue;
    for (int64_t axis = 0; axis < std::ssize(traced); ++axis) {
      if (traced[axis] != arguments[index].dim(axis)) axes.emplace(index, axis);
    }
  }
}

bool is_owner_of(const std::weak_ptr<TensorImpl>& owner, const Tensor& tensor) {
  return owner.lock() == tensor.shared_impl();
}

}  // namespace

bool is_suspended() {
  return jit_tracer() != nullptr || tracer() != nullptr || autograd::is_anomaly_mode();
}

std::shared_ptr<const CompiledCall> Cache::find(Host& host, TensorSpan arguments, int64_t variant,
                                                Tensors& inputs, DimBindings& sizes) {
  const std::lock_guard lock(mutex_);
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->variant != variant) continue;
    const auto is_settled = [&](const auto& doubt) {
      return doubt.second.expired() || is_owner_of(doubt.second, arguments[doubt.first]);
    };
    if (entry->call->signature.match(host, arguments, inputs, sizes, nullptr) &&
        std::ranges::all_of(entry->doubtful, is_settled)) {
      entries_.splice(entries_.begin(), entries_, entry);
      single_use_count_ = 0;
      return entry->call;
    }
    inputs.clear();
    sizes = {};
  }
  return nullptr;
}

Results Cache::call(Host& host, TensorSpan arguments, int64_t variant, std::string_view cause) {
  Tensors inputs;
  DimBindings sizes;
  if (const auto compiled = find(host, arguments, variant, inputs, sizes))
    return compiled->run(inputs, sizes);
  return trace(host, arguments, variant, std::string(cause));
}

Results Cache::trace(Host& host, TensorSpan arguments, int64_t variant, std::string cause) {
  DynamicAxes dynamic_axes;
  std::string obstacle;
  {
    const std::lock_guard lock(mutex_);
    const int64_t key = host.key_of_arguments();
    if (std::exchange(last_key_, key) != key) single_use_count_ = 0;
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
      if (entry->variant != variant) continue;
      // What a function keeps of a symbolic trace would be of no use to eager code.
      if (can_name_sizes_ && single_use_count_ == 0)
        add_dynamic_axes(entry->call->signature, arguments, dynamic_axes);
      Tensors inputs;
      DimBindings sizes;
      if (entry->call->signature.match(host, arguments, inputs, sizes, &cause))
        cause = "an earlier argument might have been captured too";
    }
    if (single_use_count_ > 0) cause = "the last trace served only its own call: " + obstacle_;
    if (single_use_count_ >= kMaxSingleUseTraces) obstacle = obstacle_;
    if (trace_count_ == 0) cause = "the first call";
  }
  if (!obstacle.empty()) {
    refuse(host,
           host.describe_refusal(
               obstacle + ", on every call. Compiled code does not repeat that: pass such state "
                          "in and return it, or keep it in a tensor and change that in place"));
    return host.call();
  }

  Trace traced = trace_call(host, arguments, dynamic_axes);
  const bool needs_numbers = !traced.results && traced.refusal.empty();
  if (needs_numbers) traced = trace_call(host, arguments, {});
  if (!traced.refusal.empty()) {
    refuse(host, traced.refusal);
    return traced.results ? *std::move(traced.results) : host.call();
  }
  const std::lock_guard lock(mutex_);
  can_name_sizes_ &= !needs_numbers;
  if (traced.call) traced.report += host.describe_state();
  if (!traced.call)
    traced.report += fmt::format("  It served only its own call: {}\n", traced.obstacle);
  reports_.push_back(fmt::format("Trace {}: {}\n{}", ++trace_count_, cause, traced.report));
  if (reports_.size() > kMaxTraces) reports_.pop_front();
  single_use_count_ = traced.call ? 0 : single_use_count_ + 1;
  obstacle_ = traced.obstacle;
  if (traced.call) add(host, {.variant = variant, .call = std::move(traced.call)}, arguments);
  return std::move(traced.results).value_or(Results{});
}

// A tensor is not captured if an earlier trace, in which it was no argument, did not capture it.
void Cache::add(Host& host, Entry entry, TensorSpan arguments) {
  for (size_t i = 0; !host.lists_captured_tensors && i < arguments.size(); ++i) {
    const auto is_this = [&](const std::weak_ptr<TensorImpl>& owner) {
      return is_owner_of(owner, arguments[i]);
    };
    const auto clears = [&](const Entry& earlier) {
      return std::ranges::none_of(earlier.arguments, is_this) &&
             std::ranges::none_of(earlier.call->signature.inputs, is_this, &Input::captured);
    };
    entry.arguments.emplace_back(arguments[i].shared_impl());
    if (std::ranges::none_of(entries_, clears))
      entry.doubtful.emplace_back(i, entry.arguments.back());
  }
  entries_.push_front(std::move(entry));
  if (entries_.size() <= kMaxTraces) return;
  entries_.pop_back();
  if (!std::exchange(has_evicted_, true)) {
    host.warn(fmt::format(
        "jit has compiled the function more than {} times; explain() says why. Pass a number that "
        "changes as a tensor",
        kMaxTraces));
  }
}

void Cache::refuse(Host& host, const std::string& message) {
  if (!host.falls_back) throw Error(message);
  if (is_eager_.exchange(true)) return;
  {
    const std::lock_guard lock(mutex_);
    reports_.push_back(fmt::format("It now runs eagerly: {}\n", message));
  }
  host.warn(message + ". It runs eagerly instead");
}

std::string Cache::explain() const {
  const std::lock_guard lock(mutex_);
  return reports_.empty() ? "It has not been called yet.\n" : join(reports_, "\n");
}

}  // namespace upslope::jit
