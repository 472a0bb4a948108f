#include "ops/dispatch/call.h"

#include <algorithm>

#include "core/error.h"
#include "core/jit_tracer.h"
#include "ops/dispatch/devices.h"
#include "ops/dispatch/fold_budget.h"
#include "ops/dispatch/launch.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

thread_local Tracer* current_tracer = nullptr;
thread_local bool grad_enabled = true;

Tensor take_view(const Op& op, const Tensor& input, const Attrs& attrs) {
  const TensorType type = type_of(input);
  const Ints sizes = to_sizes(infer_types(op, {&type, 1}, attrs)[0].shape);
  check_sizes(sizes);
  if (std::optional<View> view = op.view(layout_of(input), sizes, attrs)) {
    const int64_t bytes = view->offset * static_cast<int64_t>(item_size(type.dtype));
    Tensor result =
        tensor_over(input.impl().storage, std::move(view->layout), input.impl().offset + bytes);
    set_base(result, input);
    if (input.impl().may_need_gradient() && !grad_enabled) {
      static const auto unrecorded = std::make_shared<const std::string>("was made under no_grad");
      result.impl().view_origin = unrecorded;
    }
    return result;
  }
  // Strides cannot express the view, so it is taken from a contiguous copy.
  const Tensor copy =
      allocate_tensor(contiguous_layout(input.dtype(), input.sizes()), device_of(input));
  overwrite(copy, input);
  inherit_independence(copy, {&input, 1});
  return alias_of(take_view(op, copy, attrs));
}

Tensors run_now(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  check_input_count(op, inputs.size());
  if (op.view != nullptr) return {take_view(op, inputs[0], attrs)};
  if (op.kernel == nullptr) return op.body(inputs, attrs);
  if (op.needs_contiguous_inputs && !std::ranges::all_of(inputs, &Tensor::is_contiguous)) {
    Tensors copies;
    for (const Tensor& input : inputs) copies.push_back(contiguous(input));
    return run_now(op, copies, attrs);
  }

  if (Device* gpu = find_gpu(inputs)) return run_on(*gpu, op, inputs, attrs);

  Layouts layouts;
  for (const Tensor& input : inputs) layouts.push_back(layout_of(input));
  const Operands operands = lay_out_operands(op, std::move(layouts), attrs);
  const KernelPtr kernel = prepare_kernel(op, operands, attrs);
  if (!kernel) return op.body(inputs, attrs);
  return launch(*kernel, inputs, operands.outputs, cpu_device());
}

}  // namespace

Tracer* tracer() { return current_tracer; }

EagerTracer* eager_tracer() {
  return current_tracer != nullptr ? current_tracer->as_eager() : nullptr;
}

TracerScope::TracerScope(Tracer* tracer) : previous_(std::exchange(current_tracer, tracer)) {}

TracerScope::~TracerScope() { current_tracer = previous_; }

bool is_grad_enabled() { return grad_enabled && eager_tracer() == nullptr; }

GradMode::GradMode(bool enabled) : previous_(std::exchange(grad_enabled, enabled)) {}

GradMode::~GradMode() { grad_enabled = previous_; }

void set_grad_enabled(bool enabled) { grad_enabled = enabled; }

Recorder& recorder() {
  static Recorder hooks;
  return hooks;
}

Tensors call(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  return is_recorded(inputs) ? recorder().call(op, inputs, attrs)
                             : call_unrecorded(op, inputs, attrs);
}

Tensors call_unrecorded(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  if (JitTracer* jit = jit_tracer()) return jit->record(op, inputs, attrs);
  if (current_tracer != nullptr &&
      (std::ranges::any_of(inputs, is_traced) || attrs.has_named_sizes() || !op.can_fold ||
       eager_tracer() != nullptr || !FoldBudget::pays_for(op, inputs, attrs))) {
    return current_tracer->record(op, inputs, attrs);
  }
  return run_now(op, inputs, attrs);
}

void inherit_independence(const Tensor& output, TensorSpan inputs) {
  const bool is_independent = std::ranges::all_of(inputs, [](const Tensor& input) {
    const TensorImpl& impl = input.impl();
    return !is_floating(impl.layout.dtype) ||
           impl.storage->is_independent.load(std::memory_order_relaxed);
  });
  output.impl().storage->is_independent.store(is_independent, std::memory_order_relaxed);
}

}  // namespace upslope
