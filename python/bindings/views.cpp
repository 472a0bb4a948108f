#include "bindings/views.h"

#include "autograd/history.h"
#include "bindings/memory_order.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "ops/selection/strided.h"
#include "upslope/ops.h"

namespace upslope::python {

// The view may reach elements of x's base that x lacks, so it is taken of the base. Traced code
// cannot do so, since the base need not be a part of the graph.
Tensor view_by_strides(const Tensor& x, const Ints& sizes, const Ints& strides,
                       std::optional<int64_t> offset) {
  materialize_order(x);
  const TensorImpl& impl = x.impl();
  const bool uses_base = impl.base && impl.base->storage == impl.storage && !impl.view_origin &&
                         tracer() == nullptr && jit_tracer() == nullptr;
  const Tensor whole = uses_base ? Tensor(impl.base) : x;
  const Tensor in_memory = is_traced(x) ? eager_tracer()->example_of(x) : whole;
  const Ints order = axis_order(current_layout(in_memory));
  if (!permuted_layout(current_layout(in_memory), order).is_contiguous())
    fail("as_strided: the tensor's elements have gaps or repeats; call contiguous() first");
  const auto item = static_cast<int64_t>(item_size(x.dtype()));
  const int64_t start = offset ? std::max<int64_t>(*offset, -1) - in_memory.impl().offset / item
                               : (impl.offset - whole.impl().offset) / item;
  return strided_view(flatten(permute(whole, order)), sizes, strides, start);
}

Tensor view_as_dtype(const Tensor& x, DType dtype) {
  if (dtype == x.dtype()) return reshape(x, x.shape());
  if (JitTracer* jit = jit_tracer()) jit->refuse("it views a tensor's bytes as another type");
  if (eager_tracer() != nullptr) fail("view: reading bytes as another type cannot be exported");
  materialize_order(x);
  const auto old_width = static_cast<int64_t>(item_size(x.dtype()));
  const auto width = static_cast<int64_t>(item_size(dtype));
  Layout layout = layout_of(x);
  layout.dtype = dtype;
  if (width != old_width) {
    bool fits = x.rank() > 0 && (layout.strides.back() == 1 || layout.sizes.back() <= 1);
    for (int64_t axis = 0; fits && axis < x.rank(); ++axis) {
      const bool is_last = axis == x.rank() - 1;
      int64_t& count = is_last ? layout.sizes[axis] : layout.strides[axis];
      fits = count * old_width % width == 0 || (!is_last && layout.sizes[axis] <= 1);
      count = count * old_width / width;
    }
    const uintptr_t address =
        is_cpu(device_of(x)) ? reinterpret_cast<uintptr_t>(address_of(x).host()) : x.impl().offset;
    if (!fits || address % width != 0) {
      fail(
          "view: {} {} cannot be read as {}: each row must be contiguous, aligned, and a whole "
          "number of the new elements",
          x.dtype(), x.shape(), dtype);
    }
    layout.strides.back() = 1;
  }
  return tensor_over(x.impl().storage, std::move(layout), x.impl().offset);
}

void become_view(std::string_view op, const Tensor& x, FunctionRef<Tensor()> take_view) {
  if (JitTracer* jit = jit_tracer())
    jit->refuse(fmt::format("it changes a tensor's shape with `{}`; use the form without `_`", op));
  if (eager_tracer() != nullptr && !is_traced(x))
    fail("{}: a model cannot reshape a tensor that was made before the call", op);
  if (x.requires_grad() && autograd::is_leaf(x)) {
    if (is_grad_enabled())
      fail("{}: cannot change a leaf tensor that requires a gradient; do so under no_grad", op);
    return autograd::set_data(x, take_view());
  }
  const GradMode recorded(true);  // a history must have the tensor's shape, under no_grad too
  const Tensor view = take_view();
  TensorImpl& impl = x.impl();
  if (x.requires_grad()) autograd::set_history(x, autograd::history_of(view));
  impl.layout = view.impl().layout;
  impl.stands_for = view.impl().stands_for;
  impl.grad = {};
}

}  // namespace upslope::python
