// What ties tensors to nodes.
#pragma once

#include "autograd/node.h"

namespace upslope::autograd {

// Takes a stale view again from its base first.
const Edge& history_of(const Tensor& tensor);
// For a tensor that is not a view, or whose elements have not changed.
void set_history(const Tensor& tensor, Edge history);

// Not the result of a recorded call.
bool is_leaf(const Tensor& tensor);
// Makes backward accumulate into grad() of a tensor that is not a leaf.
void retain_grad(const Tensor& tensor);
// Adds to grad(). The tensor may be kept.
void accumulate_grad(const Tensor& tensor, Tensor gradient);
// Drops the history in place.
void cut_history(const Tensor& tensor);
// Points the tensor at another's elements, unrecorded.
void set_data(const Tensor& tensor, const Tensor& data);

// Returns what removes the hook.
std::function<void()> add_hook(const Tensor& tensor, Hook hook, bool is_after_accumulation);

// Whether it is dense, and nothing else refers to it or its memory.
bool is_exclusive(const Tensor& tensor);
// The tensor if it is exclusive, else a clone.
Tensor make_exclusive(Tensor tensor);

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

// A node that is connected to `inputs` and has no outputs yet.
template <typename Backward>
std::shared_ptr<Node> make_builtin(const char* name, TensorSpan inputs, Backward backward) {
  auto node = make_node<BuiltinNode<Backward>>(name, std::move(backward));
  node->connect(inputs);
  return node;
}

}  // namespace upslope::autograd
