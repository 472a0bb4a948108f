#include "jit/signature.h"

#include <algorithm>

#include "autograd/history.h"

namespace upslope::jit {
namespace {

// What decides which reshapes are views, and how results are laid out, whatever the sizes are.
Ints stride_pattern(const Layout& layout) {
  Ints pattern = axis_order(layout);
  int64_t span = 1;
  for (int64_t place = layout.rank() - 1; place >= 0; --place) {
    const int64_t size = layout.sizes[pattern[place]];
    const int64_t stride = layout.strides[pattern[place]];
    if (size < 2) continue;
    pattern.push_back(stride == 0 ? 0 : (stride < 0 ? -1 : 1) * (stride == span ? 1 : 2));
    span = stride * size;
  }
  return pattern;
}

bool has_form_of(const Input& input, const TensorImpl& tensor, DimBindings& sizes) {
  const Layout& layout = tensor.layout;
  if (&tensor.storage->device() != input.device) return false;
  if (is_static(input.shape)) return layout == input.layout;
  if (layout.dtype != input.layout.dtype || layout.rank() != input.layout.rank()) return false;
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    const Dim size = sizes.apply(input.shape[axis]);
    if (!size.is_number()) sizes.bind(size, layout.sizes[axis]);
    if (size.is_number() ? size != layout.sizes[axis] : layout.sizes[axis] < 2) return false;
  }
  if (layout.sizes == input.layout.sizes) return layout == input.layout;
  return input.layout.is_contiguous() ? layout.is_contiguous()
                                      : stride_pattern(layout) == stride_pattern(input.layout);
}

std::string describe_form(const Layout& layout, const Shape& shape, const Device& device,
                          bool requires_grad) {
  return fmt::format("{} {}{}{}{}", layout.dtype, shape,
                     layout.is_contiguous() ? "" : fmt::format(" with strides {}", layout.strides),
                     is_cpu(device) ? "" : " on " + device.name(),
                     requires_grad ? ", requiring a gradient" : "");
}

size_t count_distinct(TensorSpan tensors) {
  SmallVector<const TensorImpl*, 16> addresses;
  for (const Tensor& tensor : tensors) addresses.push_back(&tensor.impl());
  std::ranges::sort(addresses);
  return addresses.size() - std::ranges::unique(addresses).size();
}

}  // namespace

Role Role::of(const Tensor& tensor) {
  const autograd::Node* node = autograd::history_of(tensor).node.get();
  const auto* extras = node != nullptr ? node->find_extras() : nullptr;
  return {
      .is_leaf = autograd::is_leaf(tensor),
      .is_view = tensor.impl().base != nullptr,
      .is_read_only = tensor.impl().storage->is_read_only,
      .has_hooks = tensor.impl().retains_grad || (extras != nullptr && !extras->listeners.empty())};
}

std::string Input::describe() const { return describe_form(layout, shape, *device, requires_grad); }

bool are_aliases(const Tensor& a, const Tensor& b) {
  return a.impl().storage == b.impl().storage && a.impl().offset == b.impl().offset &&
         a.impl().layout == b.impl().layout;
}

bool Signature::match(Host& host, TensorSpan arguments, Tensors& tensors, DimBindings& sizes,
                      std::string* reason) const {
  const auto differs = [&](const auto& describe) {
    if (reason != nullptr) *reason = describe();
    return false;
  };
  const auto aliasing_differs = [&] {
    return differs([] { return "other inputs than before are the same tensor, or share memory"; });
  };
  if (arguments.size() != argument_count)
    return differs([] { return "the number of tensors changed"; });
  if (is_grad_enabled != upslope::is_grad_enabled())
    return differs([&] { return is_grad_enabled ? "grad mode is off" : "grad mode is on"; });
  size_t distinct = 0;
  bool has_writes = false;
  for (const Input& input : inputs) {
    const size_t position = tensors.size();
    tensors.push_back(input.source == Input::Source::argument ? arguments[input.index]
                      : input.source == Input::Source::grad   ? tensors[input.index].grad()
                                                              : Tensor(input.captured.lock()));
    const Tensor& tensor = tensors.back();
    if (!tensor.defined()) return differs([&] { return input.name + " no longer exists"; });
    if (input.same_tensor != position) {
      if (tensor.shared_impl() != tensors[input.same_tensor].shared_impl())
        return aliasing_differs();
      continue;
    }
    ++distinct;
    has_writes |= input.is_written;
    if (tensor.impl().storage->apparent_order) host.settle_order(tensor);
    if (!has_form_of(input, tensor.impl(), sizes) ||
        tensor.requires_grad() != input.requires_grad) {
      return differs([&] {
        return fmt::format("{} was {}; it is now {}", input.name, input.describe(),
                           describe_form(layout_of(tensor), tensor.shape(), device_of(tensor),
                                         tensor.requires_grad()));
      });
    }
    if (input.same_elements != position && !are_aliases(tensor, tensors[input.same_elements]))
      return aliasing_differs();
    if (input.has_grad && *input.has_grad != tensor.grad().defined()) {
      return differs(
          [&] { return input.name + (*input.has_grad ? " has no grad" : " has a grad"); });
    }
    if (input.role && *input.role != Role::of(tensor)) {
      return differs([&] {
        return input.name + " differs in being a leaf, a view or read-only, or in having hooks";
      });
    }
  }
  if ((tensors.size() > 1 && count_distinct(tensors) != distinct) ||
      (has_writes && find_overlap(tensors))) {
    return aliasing_differs();
  }
  for (const SizeGuard& guard : guards) {
    if (!guard.holds(sizes))
      return differs([&] { return "the sizes no longer satisfy " + guard.describe(); });
  }
  return true;
}

std::optional<std::pair<size_t, size_t>> Signature::find_overlap(TensorSpan tensors) const {
  struct Span {
    const void* buffer;  // null on the CPU, where two storages may borrow one array
    uintptr_t first;
    uintptr_t end;
    size_t input;
  };
  SmallVector<Span, 8> spans;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorImpl& impl = tensors[i].impl();
    const auto [before, after] = extent_of(impl.layout);
    if (!(inputs[i].is_read || inputs[i].is_written) || after == 0) continue;
    const Address start = impl.storage->address() + impl.offset;
    const bool is_on_cpu = impl.storage->is_on_cpu();
    const auto at = is_on_cpu ? reinterpret_cast<uintptr_t>(start.host())
                              : static_cast<uintptr_t>(start.offset);
    spans.push_back({is_on_cpu ? nullptr : start.handle, at - before, at + after, i});
  }
  std::ranges::sort(spans, {}, [](const Span& span) { return std::pair(span.buffer, span.first); });
  for (const Span* a = spans.begin(); a != spans.end(); ++a) {
    for (const Span* b = a + 1; b != spans.end() && b->buffer == a->buffer && b->first < a->end;
         ++b) {
      if (inputs[a->input].is_written) return std::pair(a->input, b->input);
      if (inputs[b->input].is_written) return std::pair(b->input, a->input);
    }
  }
  return std::nullopt;
}

}  // namespace upslope::jit
