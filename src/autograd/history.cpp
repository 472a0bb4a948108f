#include "autograd/history.h"

#include <array>
#include <atomic>

#include "autograd/writes.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "ops/dispatch/devices.h"
#include "upslope/ops.h"

namespace upslope {
namespace autograd {
namespace {

// The node of a leaf. It computes nothing: the engine adds its output's gradient to grad(). It
// refers to its tensor weakly, so a grad() that has a history makes no reference cycle.
class LeafNode final : public Node {
 public:
  std::string name() const override { return "AccumulateGrad"; }
  Tensors backward(const Step&) override { return {}; }
};

// Makes the tensor require a gradient. If it was a view, it becomes a base of its own.
void make_leaf(const Tensor& tensor) {
  if (is_traced(tensor)) fail("gradients cannot be taken inside a model that is exported");
  TensorImpl& impl = tensor.impl();
  impl.base = nullptr;
  impl.view_origin = nullptr;
  impl.storage->is_independent = false;
  // If requires_grad was turned off earlier, reuse the old node: it has the hooks, and earlier
  // graphs point to it.
  const std::shared_ptr<Node> node = impl.frozen ? std::move(impl.frozen) : make_node<LeafNode>();
  node->outputs.clear();
  impl.history = node->add_output(tensor);
  impl.history.node->outputs[0].grad_owner = tensor.shared_impl();
}

// Guards tensor.grad(). Tensors share a fixed set of mutexes, chosen by address. They are
// recursive, since freeing an old gradient can run arbitrary user code.
std::unique_lock<RecursiveMutex> lock_grad(const Tensor& tensor, bool is_read = true) {
  if (JitTracer* jit = jit_tracer()) jit->note_grad(tensor, is_read);
  static std::array<RecursiveMutex, 61> mutexes;  // a prime, so that aligned addresses spread out
  return std::unique_lock(mutexes[reinterpret_cast<uintptr_t>(&tensor.impl()) % mutexes.size()]);
}

const Edge& required_history(const Tensor& tensor, std::string_view action) {
  const Edge& history = history_of(tensor);
  if (!history.node) fail("{}: the tensor does not require a gradient", action);
  return history;
}

}  // namespace

const Edge& history_of(const Tensor& tensor) {
  if (JitTracer* jit = jit_tracer()) jit->note_use(tensor);
  if (tensor.impl().is_stale()) rebuild_view_history(tensor);
  return tensor.impl().history;
}

void set_history(const Tensor& tensor, Edge history) {
  if (JitTracer* jit = jit_tracer()) jit->note_use(tensor);
  TensorImpl& impl = tensor.impl();
  if (impl.retains_grad) {
    if (impl.history.node) impl.history.node->outputs[impl.history.output].grad_owner.reset();
    if (history.node) history.node->outputs[history.output].grad_owner = tensor.shared_impl();
  }
  impl.history = std::move(history);
}

bool is_leaf(const Tensor& tensor) {
  if (JitTracer* jit = jit_tracer()) jit->note_role(tensor);
  const Edge& history = history_of(tensor);
  return !history.node || history.node->is_leaf();
}

void retain_grad(const Tensor& tensor) {
  const Edge& history = required_history(tensor, "retain_grad");
  if (history.node->is_leaf()) return;
  if (JitTracer* jit = jit_tracer()) jit->note_hook(tensor);
  tensor.impl().retains_grad = true;
  set_history(tensor, history);  // makes the tensor its output's grad_owner
}

void accumulate_grad(const Tensor& tensor, Tensor gradient) {
  const auto lock = lock_grad(tensor);
  Tensor& total = tensor.impl().grad;
  if (!total.defined()) {
    if (tensor.is_contiguous()) gradient = contiguous(gradient);
    total = make_exclusive(std::move(gradient));
  } else if (is_grad_enabled() || total.impl().may_need_gradient() || !is_writable(total)) {
    total = total + gradient;
  } else {
    add_(total, gradient);
  }
}

void cut_history(const Tensor& tensor) {
  if (tensor.impl().base) fail("detach_: cannot detach a view in place; use detach()");
  set_history(tensor, {});
}

void set_data(const Tensor& tensor, const Tensor& data) {
  if (is_traced(tensor) || is_traced(data))
    fail("data: assigning it cannot be exported; use copy_");
  const Edge history = history_of(tensor);
  const bool keeps_type = tensor.dtype() == data.dtype() &&
                          may_be_equal(tensor.shape(), data.shape()) &&
                          &device_of(tensor) == &device_of(data);
  if (JitTracer* jit = keeps_type ? nullptr : jit_tracer())
    jit->refuse("it assigns `data` of another type, shape or device");
  if (history.node && !is_floating(data.dtype())) {
    fail("data: a tensor that requires a gradient cannot hold {}", data.dtype());
  }
  if (!is_leaf(tensor) && !keeps_type) {
    fail("data: a computed tensor of {} {} cannot become {} {}; detach it first", tensor.dtype(),
         tensor.shape(), data.dtype(), data.shape());
  }
  TensorImpl& impl = tensor.impl();
  const bool keeps_elements = impl.storage == data.impl().storage &&
                              impl.offset == data.impl().offset &&
                              impl.layout == data.impl().layout;
  if (!keeps_elements) impl.base = nullptr;
  if (!impl.base) impl.view_origin = nullptr;
  impl.layout = data.impl().layout;
  impl.storage = data.impl().storage;
  impl.offset = data.impl().offset;
  if (JitTracer* jit = jit_tracer()) jit->note_alias(tensor, data.shared_impl());
  if (history.node) impl.storage->is_independent = false;
  if (keeps_type) return;

  // The type, shape or device has changed, as in module.to(). Convert grad(), or drop it.
  const Tensor gradient = std::exchange(impl.grad, {});
  if (gradient.defined() && gradient.sizes() == data.sizes()) {
    impl.grad = to_device(cast(gradient.detach(), data.dtype()), device_of(data));
  }
  if (!history.node) return;
  // Earlier graphs give gradients of the old type, so the leaf gets a new node with the same hooks.
  history.node->outputs[0].grad_owner.reset();
  make_leaf(tensor);
  if (history.node->find_extras() != nullptr) impl.history.node->extras() = history.node->extras();
}

std::function<void()> add_hook(const Tensor& tensor, Hook hook, bool is_after_accumulation) {
  static std::atomic<uint64_t> next_key = 0;
  const Edge& history = required_history(tensor, "register_hook");
  if (is_after_accumulation && !history.node->is_leaf()) {
    fail("register_post_accumulate_grad_hook: the tensor is not a leaf");
  }
  if (JitTracer* jit = jit_tracer()) jit->note_hook(tensor);
  const uint64_t key = next_key++;
  history.node->extras().listeners[key] = {.output = history.output,
                                           .is_after_accumulation = is_after_accumulation,
                                           .hook = std::move(hook)};
  return [key, weak = std::weak_ptr(history.node)] {
    if (const std::shared_ptr<Node> node = weak.lock()) node->extras().listeners.extract(key);
  };
}

bool is_exclusive(const Tensor& tensor) {
  TensorImpl& impl = tensor.impl();
  if (tensor.shared_impl().use_count() != 1 || impl.is_number) return false;
  if (impl.base.use_count() == 1 && !impl.may_need_gradient()) {  // nothing else sees its base
    impl.base = nullptr;
    impl.view_origin = nullptr;
  }
  if (impl.storage.use_count() != 1 || impl.storage->has_outside_writers()) return false;
  if (impl.storage->bytes() != impl.layout.bytes() || impl.layout.repeats_elements()) return false;
  // If it has a history, the write must be one that can be recorded.
  return !impl.history.node || (is_grad_enabled() && !impl.history.node->is_leaf());
}

Tensor make_exclusive(Tensor tensor) {
  if (!tensor.defined() || is_exclusive(tensor)) return tensor;
  return clone(tensor);
}

}  // namespace autograd

bool Tensor::requires_grad() const {
  if (JitTracer* jit = jit_tracer()) jit->note_use(*this);
  const TensorImpl& self = impl();
  if (self.history.node) return true;
  // A view may have come to require one through a write to its base.
  return self.is_stale() && !self.view_origin && autograd::history_of(*this).node != nullptr;
}

const Tensor& Tensor::set_requires_grad(bool wanted) const {
  if (wanted == requires_grad()) return *this;
  if (!autograd::is_leaf(*this)) {
    fail("requires_grad cannot be turned off for a computed tensor; use detach()");
  }
  if (!wanted) {
    impl().frozen = std::exchange(impl().history, {}).node;
    impl().frozen->outputs[0].grad_owner.reset();
  } else if (is_floating(dtype())) {
    autograd::make_leaf(*this);
  } else {
    fail("only floating tensors can require gradients, and this one is {}", dtype());
  }
  return *this;
}

Tensor Tensor::grad() const {
  const auto lock = autograd::lock_grad(*this);
  return impl().grad;
}

void Tensor::set_grad(const Tensor& gradient) const {
  if (gradient.shared_impl() == shared_impl()) fail("grad: a tensor cannot be its own gradient");
  if (gradient.defined() &&
      (gradient.dtype() != dtype() || !may_be_equal(gradient.shape(), shape()))) {
    fail("grad: the tensor is {} {}, but the gradient is {} {}", dtype(), shape(), gradient.dtype(),
         gradient.shape());
  }
  if (gradient.defined() && gradient.device() != device())
    fail("grad: the tensor is on {}, but the gradient on {}", device(), gradient.device());
  const auto lock = autograd::lock_grad(*this, /*is_read=*/false);
  impl().grad = gradient;
}

}  // namespace upslope
