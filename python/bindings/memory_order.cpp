#include "bindings/memory_order.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "core/jit_tracer.h"
#include "core/weak_list.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope {

// The actual and the apparent layout of the result that a storage was made for.
struct ApparentOrder {
  Layout actual;
  int64_t offset;  // in bytes
  Layout apparent;
  std::vector<std::weak_ptr<TensorImpl>> tensors;  // those in the storage that Python has got
  // Whether it comes of a sliding window, or follows the order of one that does. Released programs
  // view those as channels-last, which they once always were.
  bool may_become_channels_last = false;

  // Where the element at this byte of the storage appears to be, in elements.
  int64_t locate(int64_t byte) const {
    int64_t rest = (byte - offset + extent_of(actual).before) / item_bytes();
    int64_t position = 0;
    for (const int64_t axis : axis_order(actual)) {
      if (actual.sizes[axis] == 1) continue;
      const int64_t stride = actual.strides[axis];
      const int64_t steps = rest / std::abs(stride);
      rest %= std::abs(stride);
      position += (stride > 0 ? steps : actual.sizes[axis] - 1 - steps) * apparent.strides[axis];
    }
    return position;
  }

  // A view's apparent layout. A view is taken only where the apparent strides allow it, so each of
  // its strides is the apparent distance from its first element to the next along that axis.
  Layout layout_of(const TensorImpl& view) const {
    Layout layout = view.layout;
    if (layout.count() == 0) return layout;
    const int64_t first = locate(view.offset);
    int64_t inner = 1;
    for (int64_t axis = layout.rank() - 1; axis >= 0; --axis) {
      int64_t& stride = layout.strides[axis];
      stride = layout.sizes[axis] > 1 ? locate(view.offset + stride * item_bytes()) - first : inner;
      inner = std::max<int64_t>(std::abs(stride) * layout.sizes[axis], 1);
    }
    return layout;
  }

  int64_t item_bytes() const { return static_cast<int64_t>(item_size(actual.dtype)); }
};

namespace python {
namespace {

ApparentOrder* order_of(const Tensor& tensor) {
  return is_traced(tensor) ? nullptr : tensor.impl().storage->apparent_order.get();
}

bool is_plainly_row_major(const Tensor* tensor) {
  return !is_traced(*tensor) && order_of(*tensor) == nullptr && tensor->is_contiguous();
}

bool appears_channels_last(const Tensor* tensor) {
  if (is_plainly_row_major(tensor) || (tensor->rank() != 4 && tensor->rank() != 5)) return false;
  const Layout layout = apparent_layout(*tensor);
  const Layout moved = permuted_layout(layout, channels_last_order(layout.rank()));
  return !layout.repeats_elements() && !std::ranges::is_sorted(axis_order(layout)) &&
         std::ranges::is_sorted(axis_order(moved));
}

// The axes from outermost to innermost. For each pair, the first input that is broadcast along
// neither decides which is the inner one.
Ints order_like(Inputs inputs, const Ints& sizes) {
  SmallVector<Ints, 3> strides;
  for (const Tensor* input : inputs) {
    const Layout layout = apparent_layout(*input);
    if (layout.rank() <= std::ssize(sizes))
      strides.push_back(broadcast_layout(layout, sizes).strides);
  }
  const auto compare = [&](int64_t a, int64_t b) -> int64_t {
    for (const Ints& each : strides) {
      if (sizes[a] > 1 && sizes[b] > 1 && each[a] != 0 && each[b] != 0)
        return std::abs(each[a]) - std::abs(each[b]);
    }
    return 0;
  };
  // An insertion sort, since some pairs have no order.
  Ints order = axis_range(0, std::ssize(sizes));
  for (int64_t next = std::ssize(order) - 2; next >= 0; --next) {
    for (int64_t at = next, inner = next + 1; inner < std::ssize(order); ++inner) {
      const int64_t difference = compare(order[at], order[inner]);
      if (difference > 0) break;
      if (difference < 0) std::swap(order[std::exchange(at, inner)], order[inner]);
    }
  }
  return order;
}

Ints wanted_order(const Ints& sizes, ResultOrder order, Inputs inputs) {
  const auto rank = std::ssize(sizes);
  if (order == ResultOrder::like_inputs) return order_like(inputs, sizes);
  if (order == ResultOrder::like_target) {
    SmallVector<const Tensor*, 6> swapped(inputs.begin(), inputs.end());
    if (swapped.size() > 1) std::swap(swapped[0], swapped[1]);
    return order_like(swapped, sizes);
  }
  if (order == ResultOrder::like_first_input) {
    return inputs.empty() ? axis_range(0, rank)
                          : order_like(inputs.first(1), apparent_layout(*inputs[0]).sizes);
  }
  if (order == ResultOrder::like_inputs_with_dense_rows) {
    const Ints like = order_like(inputs, sizes);
    return rank > 0 && like.back() == rank - 1 ? like : axis_range(0, rank);
  }
  if (order == ResultOrder::channels_last_like_first && !inputs.empty()) inputs = inputs.first(1);
  const bool is_channels_last = order != ResultOrder::row_major && !inputs.empty() &&
                                std::ranges::all_of(inputs, appears_channels_last);
  return is_channels_last ? channels_last_order(rank) : axis_range(0, rank);
}

bool may_become_channels_last(const Tensor& tensor) {
  return order_of(tensor) != nullptr && order_of(tensor)->may_become_channels_last;
}

// `tensor` must be the only one in its storage.
void set_order(const Tensor& tensor, const Ints& order, bool follows_window = false) {
  const TensorImpl& impl = tensor.impl();
  const Layout& actual = impl.layout;
  const bool is_movable = follows_window && actual.rank() > 2 && !is_channels_last(actual) &&
                          permuted_layout(actual, axis_order(actual)).is_contiguous();
  impl.storage->apparent_order = nullptr;
  if ((permuted_layout(actual, order).is_contiguous() && !is_movable) || actual.repeats_elements())
    return;
  impl.storage->apparent_order =
      std::make_shared<ApparentOrder>(ApparentOrder{actual,
                                                    impl.offset,
                                                    dense_layout(actual.dtype, actual.sizes, order),
                                                    {tensor.shared_impl()},
                                                    is_movable});
}

// Whether the view is the whole result with its axes in some order.
bool is_whole(const ApparentOrder& order, const TensorImpl& view) {
  const auto in_memory = [](const Layout& layout) {
    Ints sizes;
    for (const int64_t axis : axis_order(layout)) {
      if (layout.sizes[axis] != 1) sizes.push_back(layout.sizes[axis]);
    }
    return sizes;
  };
  return in_memory(view.layout) == in_memory(order.actual);
}

// Whether no axis of a view of a row-major result runs on from one channel into the next, or from
// one image into the next. Strides can then express it in channels-last order too.
bool keeps_channels_apart(const ApparentOrder& order, const TensorImpl& view) {
  const Ints& sizes = order.actual.sizes;
  if (!order.actual.is_contiguous() || order.actual.count() == 0) return false;
  const int64_t pixels = order.actual.count() / sizes[0] / sizes[1];
  for (const int64_t span : {pixels, pixels * sizes[1]}) {
    int64_t lowest = (view.offset - order.offset) / order.item_bytes() % span;
    int64_t highest = lowest;
    for (int64_t axis = 0; axis < view.layout.rank(); ++axis) {
      const int64_t reach = view.layout.strides[axis] % span * (view.layout.sizes[axis] - 1);
      (reach < 0 ? lowest : highest) += reach;
    }
    if (lowest < 0 || highest >= span) return false;
  }
  return true;
}

// Does so if x can then be seen with those sizes, and all that shares its memory can follow.
bool become_channels_last(const Tensor& x, const Ints& sizes) {
  ApparentOrder& order = *order_of(x);
  for (const std::weak_ptr<TensorImpl>& weak : order.tensors) {
    const std::shared_ptr<TensorImpl> view = weak.lock();
    if (view && view->storage == x.impl().storage && !is_whole(order, *view) &&
        !keeps_channels_apart(order, *view)) {
      return false;
    }
  }
  ApparentOrder moved = order;
  moved.apparent =
      dense_layout(x.dtype(), order.actual.sizes, channels_last_order(order.actual.rank()));
  if (!reshaped_layout(moved.layout_of(x.impl()), sizes)) return false;
  order.apparent = moved.apparent;
  materialize_order(x);
  return true;
}

bool is_alone(const TensorImpl& impl) {
  return impl.storage.use_count() - impl.storage->saves == 1 &&
         !impl.storage->has_outside_writers();
}

Tensor row_major_copy(const Tensor& x) {
  return call_one(kElementwiseOp, {x}, contiguous_copy_attrs(x.dtype()));
}

}  // namespace

Tensor present(const Tensor& result, ResultOrder order, Inputs inputs) {
  const JitScope unseen(
      nullptr);  // here and below, it would take reading strides for a use of sizes
  TensorImpl& impl = result.impl();
  const auto shares = [&](const Tensor* input) { return input->impl().storage == impl.storage; };
  if (!impl.storage || std::ranges::any_of(inputs, shares)) return {};
  // If the result is a view of one of the operator's temporaries, hide that from Python.
  if (impl.base.use_count() == 1 && !impl.is_stale()) {
    impl.base = nullptr;
    impl.view_origin = nullptr;
  }
  const bool follows_window =
      !is_traced(result) && std::ranges::any_of(inputs, [&](const Tensor* input) {
        if (order != ResultOrder::row_major) return may_become_channels_last(*input);
        return order_of(*input) != nullptr && input->sizes() == result.sizes() &&
               (may_become_channels_last(*input) || is_channels_last(layout_of(*input)));
      });
  if (!follows_window && is_plainly_row_major(&result) &&
      (order == ResultOrder::row_major || result.rank() < 2 ||
       std::ranges::all_of(inputs, is_plainly_row_major))) {
    return {};
  }
  if (!is_traced(result)) {
    if (is_alone(impl)) {
      set_order(result, wanted_order(result.sizes(), order, inputs),
                follows_window || may_become_channels_last(result));
    }
    return {};
  }
  // An export's examples simply lie in the apparent order. The graph gets no node for the copy.
  const bool is_row_major =
      eager_tracer() != nullptr &&
      std::ranges::is_sorted(wanted_order(apparent_layout(result).sizes, order, inputs));
  return is_row_major ? contiguous(result) : Tensor();
}

Tensor as_window_result(Tensor result) {
  const JitScope unseen(nullptr);
  if (!is_traced(result) && !is_channels_last(layout_of(result)) && !result.impl().base &&
      is_alone(result.impl()))
    set_order(result, axis_range(0, result.rank()), true);
  return result;
}

void present_gradient(const Tensor& gradient, const Tensor* owner) {
  const JitScope unseen(nullptr);
  if (!gradient.defined() || is_traced(gradient)) return;
  if (gradient.impl().wrapper != nullptr || !is_alone(gradient.impl())) return;
  const Inputs owners(&owner, owner != nullptr ? 1 : 0);
  if (is_plainly_row_major(&gradient) && std::ranges::all_of(owners, is_plainly_row_major)) return;
  set_order(gradient, order_like(owners, gradient.sizes()));
}

void track(const Tensor& tensor) {
  if (ApparentOrder* order = order_of(tensor)) append_weak(order->tensors, tensor.shared_impl());
}

Layout apparent_layout(const Tensor& tensor) {
  if (is_traced(tensor) && eager_tracer() != nullptr)
    return apparent_layout(eager_tracer()->example_of(tensor));
  const ApparentOrder* order = order_of(tensor);
  return order != nullptr ? order->layout_of(tensor.impl()) : current_layout(tensor);
}

// What is saved for backward stays in the old memory, and so keeps its values.
void materialize_order(const Tensor& tensor) {
  if (JitTracer* jit = jit_tracer()) jit->note_use(tensor);
  if (order_of(tensor) == nullptr) return;
  const std::shared_ptr<Storage> old = tensor.impl().storage;
  const std::shared_ptr<ApparentOrder> order = old->apparent_order;
  if (order->actual == order->apparent) return old->apparent_order.reset();
  const TracerScope untraced(nullptr);
  const Tensor moved = allocate_tensor(order->apparent, old->device());
  overwrite(moved, tensor_over(old, order->actual, order->offset));
  moved.impl().storage->succeed(*old);
  // The list is read only now, since other threads may have run during the copy.
  for (const std::weak_ptr<TensorImpl>& weak : std::exchange(order->tensors, {})) {
    const std::shared_ptr<TensorImpl> view = weak.lock();
    if (!view || view->storage != old) continue;
    view->layout = order->layout_of(*view);
    view->offset = view->layout.count() > 0 ? order->locate(view->offset) * order->item_bytes() : 0;
    view->storage = moved.impl().storage;
  }
}

Tensor apparent_contiguous(const Tensor& x) {
  if (order_of(x) == nullptr) return contiguous(x);
  return apparent_layout(x).is_contiguous() ? x : row_major_copy(x);
}

Tensor apparent_reshape(const Tensor& x, FunctionRef<Tensor(const Tensor&)> reshape_it) {
  if (order_of(x) == nullptr) return reshape_it(x);
  if (eager_tracer() != nullptr) {
    materialize_order(x);
    return reshape_it(x);
  }
  // With strides of zero any reshape is a view, so this finds the sizes without a copy. Under jit a
  // copy costs nothing.
  const Layout flat{x.dtype(), x.impl().layout.sizes, Ints(x.rank(), 0)};
  const Ints sizes =
      reshape_it(jit_tracer() != nullptr ? x.detach()
                                         : tensor_over(x.impl().storage, flat, x.impl().offset))
          .impl()
          .layout.sizes;
  if (!reshaped_layout(apparent_layout(x), sizes)) return reshape_it(row_major_copy(x));
  if (!reshaped_layout(current_layout(x), sizes)) materialize_order(x);
  return reshape_it(x);
}

Tensor apparent_view(const Tensor& x, const Shape& sizes) {
  Tensor result = apparent_reshape(x, [&](const Tensor& source) { return reshape(source, sizes); });
  TensorImpl& impl = x.impl();
  if (result.impl().storage == impl.storage || is_traced(result)) return result;

  // PyTorch would refuse the two cases below, but released programs rely on them. First, if the
  // actual order allows the view, that order becomes the apparent one.
  if (reshaped_layout(impl.layout, result.sizes())) {
    impl.storage->apparent_order = nullptr;
    return reshape(x, sizes);
  }
  const bool is_movable = may_become_channels_last(x);
  if (is_movable && become_channels_last(x, result.sizes())) return reshape(x, sizes);
  const Layout& whole = (impl.base ? *impl.base : impl).layout;
  if (!is_movable && (whole.rank() < 3 || !is_channels_last(whole) || whole.is_contiguous())) {
    fail("view: {} with strides {} cannot be seen as {} without a copy; use reshape", x.shape(),
         apparent_layout(x).strides, sizes);
  }
  // Second, x is channels-last and has been copied. If nothing else shares x's memory, x moves into
  // the copy. Otherwise both become read-only, so that they cannot diverge.
  if (impl.base || !is_alone(impl)) {
    impl.storage->is_read_only = result.impl().storage->is_read_only = true;
    return result;
  }
  result.impl().storage->succeed(*impl.storage);
  impl.storage = result.impl().storage;
  impl.layout = contiguous_layout(x.dtype(), x.sizes());
  impl.offset = 0;
  return reshape(x, sizes);
}

}  // namespace python
}  // namespace upslope
