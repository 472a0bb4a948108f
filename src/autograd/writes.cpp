#include "autograd/writes.h"

#include "autograd/history.h"
#include "core/dtype.h"
#include "core/error.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope {
namespace autograd {
namespace {

// Where a view lies in its base, so that the same part can be taken of the base's gradient.
struct Region {
  explicit Region(const TensorImpl& view)
      : whole(view.base->layout),
        part(view.layout),
        offset(view.offset - view.base->offset),
        device(&view.storage->device()) {}

  // Laid out as the base is.
  Tensor filled_with(const Tensor& values) const {
    const auto [before, after] = extent_of(whole);
    Tensor buffer = tensor_over(std::make_shared<Storage>(*device, before + after), whole, before);
    copy_(buffer, values);
    return buffer;
  }

  Tensor part_of(const Tensor& buffer) const {
    Tensor view = tensor_over(buffer.impl().storage, part, buffer.impl().offset + offset);
    set_base(view, buffer);
    --view.impl().recorded_writes;  // stale, so that it takes its history from the buffer's
    return view;
  }

  Layout whole;
  Layout part;
  int64_t offset;  // in bytes
  Device* device;
};

// The addresses from a tensor's lowest byte to just past its highest.
std::pair<uintptr_t, uintptr_t> bounds_of(const TensorImpl& tensor) {
  const auto [before, after] = extent_of(tensor.layout);
  const auto first =
      reinterpret_cast<uintptr_t>((tensor.storage->address() + tensor.offset).host());
  return {first - before, first + after};
}

// A view that `base.data = other` has left behind is a view no longer.
void forget_lost_base(TensorImpl& view) {
  if (!view.base) return;
  const auto [first, end] = bounds_of(view);
  const auto [base_first, base_end] = bounds_of(*view.base);
  const bool is_inside = first == end || (base_first <= first && end <= base_end);
  if (is_inside && view.base->storage == view.storage) return;
  view.base = nullptr;
  view.view_origin = nullptr;
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  // A GPU's handles are no addresses.
  if (find_gpu(Tensors{a, b}) != nullptr && a.impl().storage != b.impl().storage) return false;
  const auto [a_first, a_end] = bounds_of(a.impl());
  const auto [b_first, b_end] = bounds_of(b.impl());
  return a_first < b_end && b_first < a_end;
}

// An operand that the write would change before it is read is copied first.
Tensor apart_from(const Tensor& target, const Tensor& operand) {
  const bool is_target = address_of(target).host() == address_of(operand).host() &&
                         layout_of(target) == layout_of(operand);
  return !is_target && may_overlap(target, operand) ? copy_of(operand) : operand;
}

bool records_write(const Tensor& target, const Tensor& value) {
  const TensorImpl& impl = target.impl();
  const bool has_history = impl.may_need_gradient() || (impl.base && impl.base->history.node) ||
                           value.impl().may_need_gradient();
  return has_history && is_floating(target.dtype()) && is_grad_enabled();
}

void check_write(std::string_view op, const Tensor& target, const Tensor& value) {
  const Layout& layout = layout_of(target);
  if (target.impl().storage->is_read_only) {
    fail("{}: the tensor's memory is read-only; write to a clone", op);
  }
  if (layout.repeats_elements()) {
    fail("{}: several elements of the tensor are one in memory, as after expand; write to a clone",
         op);
  }
  if (value.rank() > 0 && value.sizes() != layout.sizes &&
      broadcast_shapes(op, target.shape(), value.shape()) != target.shape()) {
    fail("{}: cannot write {} values into a tensor of shape {}", op, value.shape(), target.shape());
  }
}

void note_write(const Tensor& target, const Tensor& value, bool keeps_old_values) {
  Storage& storage = *target.impl().storage;
  storage.note_write();
  if (is_floating(value.dtype()) && !value.impl().storage->is_independent) {
    storage.is_independent.store(false, std::memory_order_relaxed);
  } else if (!keeps_old_values && storage.bytes() == layout_of(target).bytes()) {
    storage.is_independent = !target.impl().history.node && !storage.has_outside_writers();
  }
}

// `is_private` says that the value is a temporary, whose history the target may take over.
void assign(std::string_view op, const Tensor& target, const Tensor& value, bool is_private) {
  if (EagerTracer* eager = eager_tracer()) {
    return with_context([&] { return op; }, [&] { eager->write(target, value); });
  }
  check_write(op, target, value);
  if (records_write(target, value)) {
    check_recordable_write(op, target);
    Tensor fitted = cast(value, target.dtype());
    if (fitted.sizes() != target.sizes()) fitted = expand(fitted, target.shape());
    if (is_private && !target.impl().base && history_of(fitted).node) {
      set_history(target, history_of(fitted));
      ++target.impl().recorded_writes;
    } else {
      record_write(target, fitted);
    }
  }
  take_snapshots(target.impl().storage);
  overwrite(target, apart_from(target, value));
  note_write(target, value, false);
}

// Unrecorded arithmetic, such as an optimiser's, needs no temporary.
void combine(ScalarOp op, Tensor (*pure)(const Tensor&, const Tensor&), std::string_view name,
             const Tensor& target, const Tensor& other) {
  const DType dtype = target.dtype();
  if (records_write(target, other) || !is_floating(dtype) || eager_tracer() != nullptr ||
      (other.dtype() != dtype && result_type(Tensors{target, other}) != dtype)) {
    return update(name, target, [&] { return pure(target, other); });
  }
  check_write(name, target, other);
  take_snapshots(target.impl().storage);
  evaluate_into(target, program_of(op), compute_type(dtype),
                TensorList{target, apart_from(target, other)});
  note_write(target, other, true);
}

}  // namespace

void update(std::string_view op, const Tensor& target, FunctionRef<Tensor()> compute) {
  const Tensor result = [&] {
    const CopyOnSave old_values(*target.impl().storage);
    return compute();
  }();
  const bool loses_kind = is_floating(result.dtype())
                              ? !is_floating(target.dtype())
                              : is_integer(result.dtype()) && target.dtype() == DType::boolean;
  if (loses_kind) {
    fail("{}: the result is {}, which a tensor of {} cannot hold; cast the tensor first", op,
         result.dtype(), target.dtype());
  }
  assign(op, target, result, result.shared_impl().use_count() == 1);
}

bool is_writable(const Tensor& target) {
  return !target.impl().storage->is_read_only && !layout_of(target).repeats_elements();
}

void check_recordable_write(std::string_view op, const Tensor& target) {
  TensorImpl& impl = target.impl();
  forget_lost_base(impl);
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
  const auto replace_all = [](const Step& step) -> Tensors {
    return {step.needs[0] ? zeros(step.grad().shape(), step.grad().dtype()) : Tensor(),
            step.grad()};
  };
  const auto replace_part = [](const Region& region) {
    return [region](const Step& step) -> Tensors {
      const Tensor outside = region.filled_with(step.grad());
      const Tensor inside = clone(region.part_of(outside));
      copy_(region.part_of(outside), 0);
      return {outside, inside};
    };
  };
  const auto node = target.impl().base
                        ? make_builtin("WriteFunction", inputs, replace_part(Region(target.impl())))
                        : make_builtin("CopyFunction", inputs, replace_all);
  if (!node->inputs[0].node && !node->inputs[1].node) return;
  set_history(base, node->add_output(base));
  ++base.impl().recorded_writes;
}

void retake_view(const Tensor& view) {
  static RecursiveMutex mutex;  // threads may read one view at once
  const std::lock_guard lock(mutex);
  TensorImpl& impl = view.impl();
  forget_lost_base(impl);
  if (!impl.is_stale()) return;
  if (impl.view_origin && impl.history.node) {
    fail("this view {}, and its base was changed in place afterwards; clone one of them first",
         *impl.view_origin);
  }
  const Tensor base(impl.base);
  if (!impl.view_origin && base.impl().history.node) {
    Region region(impl);
    Ints repeated_axes;
    for (int64_t axis = 0; axis < view.rank(); ++axis) {
      if (region.part.strides[axis] != 0 || region.part.sizes[axis] <= 1) continue;
      repeated_axes.push_back(axis);
      region.part.sizes[axis] = 1;
    }
    const auto backward = [region, repeated_axes](const Step& step) -> Tensors {
      const Tensor whole = region.filled_with(0);
      copy_(region.part_of(whole),
            repeated_axes.empty() ? step.grad() : sum(step.grad(), repeated_axes, true));
      return {whole};
    };
    set_history(view, make_builtin("ViewFunction", {&base, 1}, backward)->add_output(view));
  }
  impl.recorded_writes = impl.base->recorded_writes;
}

}  // namespace autograd

void copy_(const Tensor& x, const Tensor& source) { autograd::assign("copy_", x, source, false); }

void add_(const Tensor& x, const Tensor& other) {
  autograd::combine(ScalarOp::add, add, "add_", x, other);
}
void sub_(const Tensor& x, const Tensor& other) {
  autograd::combine(ScalarOp::sub, sub, "sub_", x, other);
}
void mul_(const Tensor& x, const Tensor& other) {
  autograd::combine(ScalarOp::mul, mul, "mul_", x, other);
}
void div_(const Tensor& x, const Tensor& other) {
  autograd::combine(ScalarOp::div, div, "div_", x, other);
}

}  // namespace upslope
