// A tensor's side of the autograd graph: its history (the Edge that produced it), its grad() and
// its hooks.
#pragma once

#include "autograd/node.h"

namespace upslope::autograd {

// The tensor's history, which has no node if it requires no gradient. Use this rather than the
// field, since it brings a stale view up to date first.
const Edge& history_of(const Tensor& tensor);
// Replaces the history, and carries retain_grad() over to the new one. It tells no base or view, so
// record a write to a view with record_write() instead.
void set_history(const Tensor& tensor, Edge history);

// Whether the tensor is not the result of a recorded call. As in PyTorch, that includes every
// tensor that requires no gradient.
bool is_leaf(const Tensor& tensor);
// Makes backward accumulate into grad() of a tensor that is not a leaf.
void retain_grad(const Tensor& tensor);
// Adds `gradient` to tensor.grad(). The first gradient is taken over without a copy if it is
// exclusive.
void accumulate_grad(const Tensor& tensor, Tensor gradient);
// tensor.detach_(): drops the history.
void cut_history(const Tensor& tensor);
// tensor.data = data: points the tensor at the other's memory, and records nothing.
void set_data(const Tensor& tensor, const Tensor& data);

// Registers a gradient hook or a post-accumulate hook. Returns a function that removes it.
std::function<void()> add_hook(const Tensor& tensor, Hook hook, bool is_after_accumulation);

// Whether the caller may write to the tensor unobserved: it is dense, and nothing else refers to it
// or to its memory. A view that is the last user of its base stops being a view here.
bool is_exclusive(const Tensor& tensor);
// The tensor if it is exclusive, else a clone.
Tensor make_exclusive(Tensor tensor);

// A node whose backward is a lambda from Step to Tensors.
template <typename Backward>
class BuiltinNode final : public Node {
 public:
  BuiltinNode(const char* name, Backward backward) : name_(name), backward_(std::move(backward)) {}
  std::string name() const override { return name_; }
  Tensors backward(const Step& step) override { return backward_(step); }

 private:
  const char* name_;
  Backward backward_;
};

// Makes such a node and connects it to `inputs`. The caller adds its outputs.
template <typename Backward>
std::shared_ptr<Node> make_builtin_node(const char* name, TensorSpan inputs, Backward backward) {
  auto node = make_node<BuiltinNode<Backward>>(name, std::move(backward));
  node->connect(inputs);
  return node;
}

}  // namespace upslope::autograd
