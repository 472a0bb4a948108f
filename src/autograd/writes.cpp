#include "autograd/writes.h"

#include "autograd/elementwise_gradients.h"
#include "autograd/history.h"
#include "autograd/movement_gradients.h"
#include "autograd/unchecked.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/deferred_call.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/in_place.h"
#include "ops/overlap.h"
#include "ops/selection/strided.h"
#include "upslope/ops.h"

namespace upslope {
namespace autograd {
namespace {

// Where a view lies in its base, so that the same part can be taken of the base's gradient.
struct ViewGeometry {
  explicit ViewGeometry(const Tensor& view)
      : base_layout(layout_of(Tensor(view.impl().base))),
        view_layout(layout_of(view)),
        offset(view.impl().offset - view.impl().base->offset),
        device(&device_of(view)) {}

  // A new tensor with the base's sizes and strides.
  Tensor base_filled_with(const Tensor& values) const {
    const auto [before, after] = extent_of(base_layout);
    Tensor buffer =
        tensor_over(std::make_shared<Storage>(*device, before + after), base_layout, before);
    copy_(buffer, values);
    return buffer;
  }

  // The same view, taken of a tensor from base_filled_with().
  Tensor view_of(const Tensor& buffer) const {
    Tensor view = tensor_over(buffer.impl().storage, view_layout, buffer.impl().offset + offset);
    set_base(view, buffer);
    --view.impl().recorded_writes;  // makes it stale, so its history comes from the buffer's
    return view;
  }

  Layout base_layout;
  Layout view_layout;
  int64_t offset;  // of the view from the base, in bytes
  Device* device;
};

// After `base.data = other`, a view may lie outside its base's memory. It then stops being a view.
void unlink_if_base_moved(TensorImpl& view) {
  if (!view.base) return;
  const auto [first, end] = address_range(view);
  const auto [base_first, base_end] = address_range(*view.base);
  const bool is_inside = first == end || (base_first <= first && end <= base_end);
  if (is_inside && view.base->storage == view.storage) return;
  view.base = nullptr;
  view.view_origin = nullptr;
}

// Copies an operand that the write could change before it is read. The target itself needs no copy,
// since each element is read before it is written.
Tensor copy_if_overlapping(const Tensor& target, const Tensor& operand) {
  if (jit_tracer() != nullptr) return operand;  // a graph's values never change
  const bool is_target = address_of(target).host() == address_of(operand).host() &&
                         layout_of(target) == layout_of(operand);
  return !is_target && may_overlap(target, operand) ? detached_copy(operand) : operand;
}

bool must_record_write(const Tensor& target, const Tensor& value) {
  const TensorImpl& impl = target.impl();
  const bool has_history = impl.may_need_gradient() || (impl.base && impl.base->history.node) ||
                           value.impl().may_need_gradient();
  return has_history && is_floating(target.dtype()) && is_grad_enabled();
}

// The checks that apply to every write, recorded or not.
void check_write(std::string_view op, const Tensor& target, const Tensor& value) {
  const Layout& layout = current_layout(target);
  if (target.impl().storage->is_read_only) {
    fail("{}: the tensor's memory is read-only; write to a clone", op);
  }
  if (may_overlap_itself(layout)) {
    fail(
        "{}: several elements of the tensor share one memory location, as after expand or unfold; "
        "write to a clone",
        op);
  }
  if (value.rank() > 0 && value.impl().layout.sizes != layout.sizes &&
      !may_be_equal(broadcast_shapes(op, target.shape(), value.shape()), target.shape())) {
    fail("{}: cannot write {} values into a tensor of shape {}", op, value.shape(), target.shape());
  }
}

// Call after a write. Increments the storage's version, and updates Storage::is_independent (its
// values are known to be constants). Writing any other value clears that flag. Writing constants
// sets it only if they replace the whole storage.
void note_write(const Tensor& target, const Tensor& value, bool reads_old_values) {
  Storage& storage = *target.impl().storage;
  if (storage.saves == 0 || !is_unchecked(target)) storage.note_write();
  if (is_floating(value.dtype()) && !value.impl().storage->is_independent) {
    storage.is_independent.store(false, std::memory_order_relaxed);
  } else if (!reads_old_values && storage.bytes() == target.impl().layout.bytes()) {
    storage.is_independent = !target.impl().history.node && !storage.has_outside_writers();
  }
}

// record_write, where `is_temporary` says that nothing else refers to the value, so that the target
// can take over its history without a further node.
void pass_history(const Tensor& target, const Tensor& value, bool is_temporary) {
  if (!is_temporary || target.impl().base || !history_of(value).node)
    return record_write(target, value);
  set_history(target, history_of(value));
  ++target.impl().recorded_writes;
}

// Writes `value` to the target.
void assign(std::string_view op, const Tensor& target, const Tensor& value, bool is_temporary) {
  if (EagerTracer* eager = eager_tracer()) {
    return with_context([&] { return op; }, [&] { eager->write(target, value); });
  }
  check_write(op, target, value);
  if (must_record_write(target, value)) {
    check_recordable_write(op, target);
    Tensor fitted = cast(value, target.dtype());
    if (fitted.shape() != target.shape()) fitted = expand(fitted, target.shape());
    pass_history(target, fitted, is_temporary);
  }
  take_snapshots(target.impl().storage);
  overwrite(target, copy_if_overlapping(target, value));
  note_write(target, value, /*reads_old_values=*/false);
}

// Runs an elementwise call straight into the target, which is one of its inputs.
void run_in_place(std::string_view op, const Tensor& target, const DeferralScope::Call& call) {
  check_write(op, target, target);
  const auto write = [&] {
    take_snapshots(target.impl().storage);
    Tensors operands;
    for (const Tensor& input : call.inputs) operands.push_back(copy_if_overlapping(target, input));
    evaluate_into(target, call.program, call.compute, operands);
    const auto is_dependent = [](const Tensor& input) {
      return is_floating(input.dtype()) && !input.impl().storage->is_independent;
    };
    const auto dependent = std::ranges::find_if(call.inputs, is_dependent);
    note_write(target, dependent != call.inputs.end() ? *dependent : target,
               /*reads_old_values=*/true);
  };
  const auto is_recorded = [&](const Tensor& input) { return must_record_write(target, input); };
  if (std::ranges::none_of(call.inputs, is_recorded)) return write();
  check_recordable_write(op, target);
  const Tensor result = alias_of(target);
  record_elementwise_write(call.program, call.compute, call.inputs, result, write);
  pass_history(target, result, /*is_temporary=*/true);
}

// Runs `compute`. What it saves of the target is about to be overwritten, so that is copied.
Tensor compute_before_write(const Tensor& target, FunctionRef<Tensor()> compute) {
  const CopyOnSave old_values(*target.impl().storage);
  return compute();
}

void assign_result(std::string_view op, const Tensor& target, const Tensor& result) {
  const bool needs_unsafe_cast =
      is_floating(result.dtype()) ? !is_floating(target.dtype())
                                  : is_integer(result.dtype()) && target.dtype() == DType::boolean;
  if (needs_unsafe_cast) {
    fail("{}: the result is {}, which a tensor of {} cannot hold; cast the tensor first", op,
         result.dtype(), target.dtype());
  }
  assign(op, target, result, result.shared_impl().use_count() == 1);
}

// target = op(target, other). It has a short cut for when nothing is recorded or converted, as in
// an optimiser's step, which spares even a small tensor its temporary.
void arithmetic_in_place(ScalarOp op, Tensor (*out_of_place)(const Tensor&, const Tensor&),
                         std::string_view name, const Tensor& target, const Tensor& other) {
  const DType dtype = target.dtype();
  if (must_record_write(target, other) || !is_floating(dtype) || eager_tracer() != nullptr ||
      (other.dtype() != dtype && result_type(Tensors{target, other}) != dtype)) {
    return update_elementwise(name, target, [&] { return out_of_place(target, other); });
  }
  check_write(name, target, other);
  take_snapshots(target.impl().storage);
  evaluate_into(target, program_of(op), compute_type(dtype),
                TensorList{target, copy_if_overlapping(target, other)});
  note_write(target, other, /*reads_old_values=*/true);
}

}  // namespace

void update(std::string_view op, const Tensor& target, FunctionRef<Tensor()> compute) {
  assign_result(op, target, compute_before_write(target, compute));
}

void update_elementwise(std::string_view op, const Tensor& target, FunctionRef<Tensor()> compute) {
  DeferralScope::Call call;
  const Tensor result = compute_before_write(target, [&] {
    const DeferralScope deferral(target, call);
    return compute();
  });
  if (!call.program) return assign_result(op, target, result);
  // Nothing has been written yet, so a formula of several calls can start again.
  if (call.is_followed || result.shared_impl() != target.shared_impl())
    return update(op, target, compute);
  run_in_place(op, target, call);
}

void update_by_scatter(std::string_view op, const Scatter& scatter, Guard guard) {
  const Tensor& target = scatter.inputs[0];
  const Tensor& values = scatter.inputs[1];
  const auto overlaps = [&](const Tensor& input) { return may_overlap(target, input); };
  if (!can_index_in_place(scatter.inputs) ||
      std::ranges::any_of(std::span(scatter.inputs).subspan(1), overlaps)) {
    return update(op, target, [&] {
      Tensor result;
      guard([&] { result = scatter.result(); });
      return result;
    });
  }
  check_write(op, target, target);
  const bool is_recorded = must_record_write(target, values);
  if (is_recorded) check_recordable_write(op, target);
  take_snapshots(target.impl().storage);
  guard([&] { scatter_in_place(scatter); });
  note_write(target, values, /*reads_old_values=*/true);
  if (!is_recorded) return;
  const Tensor result = alias_of(target);
  record_scatter(scatter, result);
  pass_history(target, result, /*is_temporary=*/true);
}

bool is_writable(const Tensor& target) {
  return !target.impl().storage->is_read_only && !may_overlap_itself(current_layout(target));
}

void check_recordable_write(std::string_view op, const Tensor& target) {
  TensorImpl& impl = target.impl();
  unlink_if_base_moved(impl);
  const TensorImpl& root = impl.base ? *impl.base : impl;
  if (root.history.node && root.history.node->is_leaf()) {
    fail(
        "{}: cannot change {}a leaf tensor that requires a gradient; do so under no_grad, or to a "
        "clone",
        op, impl.base ? "a view of " : "");
  }
  if (impl.view_origin) {
    fail("{}: cannot record a change to a view that {}; change a clone", op, *impl.view_origin);
  }
  if (root.layout.repeats_elements()) {
    fail("{}: cannot record a change to part of an expanded tensor; change a clone", op);
  }
}

void record_write(const Tensor& target, const Tensor& value) {
  const Tensor base = target.impl().base ? Tensor(target.impl().base) : target;
  const Tensors inputs{base, value};
  // The overwritten elements of the base get a zero gradient, and theirs goes to the value.
  const auto replace_all = [](const Step& step) -> Tensors {
    return {step.needs[0] ? zeros(step.grad().shape(), step.grad().dtype()) : Tensor(),
            step.grad()};
  };
  const auto replace_part = [](const ViewGeometry& geometry) {
    return [geometry](const Step& step) -> Tensors {
      // Reusing the gradient keeps a loop that writes one row at a time linear in their number.
      const bool is_reused = !is_grad_enabled() && is_exclusive(step.grad()) &&
                             layout_of(step.grad()) == geometry.base_layout &&
                             &device_of(step.grad()) == geometry.device;
      const Tensor base_grad = is_reused ? step.grad() : geometry.base_filled_with(step.grad());
      const Tensor value_grad = clone(geometry.view_of(base_grad));
      copy_(geometry.view_of(base_grad), 0);
      return {base_grad, value_grad};
    };
  };
  const auto node = target.impl().base ? make_builtin_node("WriteFunction", inputs,
                                                           replace_part(ViewGeometry(target)))
                                       : make_builtin_node("CopyFunction", inputs, replace_all);
  if (!node->inputs[0].node && !node->inputs[1].node) return;
  set_history(base, node->add_output(base));
  ++base.impl().recorded_writes;
}

void rebuild_view_history(const Tensor& view) {
  static RecursiveMutex mutex;  // threads may read one view at once
  const std::lock_guard lock(mutex);
  TensorImpl& impl = view.impl();
  unlink_if_base_moved(impl);
  if (!impl.is_stale()) return;
  if (impl.view_origin && impl.history.node) {
    fail("this view {}, and its base was changed in place afterwards; clone one of them first",
         *impl.view_origin);
  }
  const Tensor base(impl.base);
  if (!impl.view_origin && base.impl().history.node) {
    ViewGeometry geometry(view);
    // The elements along an expanded axis are one element of the base: sum their gradients.
    Ints repeated_axes;
    for (int64_t axis = 0; axis < view.rank(); ++axis) {
      if (geometry.view_layout.strides[axis] != 0 || geometry.view_layout.sizes[axis] <= 1)
        continue;
      repeated_axes.push_back(axis);
      geometry.view_layout.sizes[axis] = 1;
    }
    if (may_overlap_itself(geometry.view_layout)) {
      fail(
          "this view's elements overlap, as after unfold, and its base was changed in place "
          "afterwards; take the view again");
    }
    const auto backward = [geometry, repeated_axes](const Step& step) -> Tensors {
      const Tensor whole = geometry.base_filled_with(0);
      copy_(geometry.view_of(whole), repeated_axes.empty()
                                         ? step.grad()
                                         : sum(step.grad(), repeated_axes, /*keepdim=*/true));
      return {whole};
    };
    set_history(view, make_builtin_node("ViewFunction", {&base, 1}, backward)->add_output(view));
  }
  impl.recorded_writes = impl.base->recorded_writes;
}

}  // namespace autograd

void copy_(const Tensor& x, const Tensor& source) {
  autograd::assign("copy_", x, source, /*is_temporary=*/false);
}

void add_(const Tensor& x, const Tensor& other) {
  autograd::arithmetic_in_place(ScalarOp::add, add, "add_", x, other);
}
void sub_(const Tensor& x, const Tensor& other) {
  autograd::arithmetic_in_place(ScalarOp::sub, sub, "sub_", x, other);
}
void mul_(const Tensor& x, const Tensor& other) {
  autograd::arithmetic_in_place(ScalarOp::mul, mul, "mul_", x, other);
}
void div_(const Tensor& x, const Tensor& other) {
  autograd::arithmetic_in_place(ScalarOp::div, div, "div_", x, other);
}

}  // namespace upslope
