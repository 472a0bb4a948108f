// The record of one call. Built-in gradients, C++ Functions and Python Functions are all Nodes.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "autograd/caller.h"
#include "autograd/saved_tensor.h"
#include "core/function_ref.h"
#include "core/locks.h"
#include "ops/dispatch/call.h"

namespace upslope::autograd {

// One node's part of a backward pass.
struct Step {
  Node& node;
  // One for each output; undefined for an output that nothing used. The node may take them.
  Tensors& grads;
  // For each input, whether this pass wants its gradient.
  std::span<const bool> needs;

  const Tensor& grad() const { return grads[0]; }
  Tensor saved(size_t slot) const;
  Shape input_shape(size_t input) const;
};

// Gets a gradient that nothing else refers to. Returns one to use instead, or an undefined tensor.
using Hook = std::function<Tensor(const Tensor&)>;

class Node : public std::enable_shared_from_this<Node> {
 public:
  struct Output {
    DType dtype = DType::float32;
    Ints sizes;
    // The tensor whose grad() accumulates this output's gradient, if any.
    std::weak_ptr<TensorImpl> retainer;
    Device* device = &cpu_device();
  };

  // What few nodes have.
  struct Extras {
    struct Listener {
      size_t output;
      bool is_after_accumulation;  // it then gets the tensor rather than the gradient
      Hook hook;
    };
    std::map<uint64_t, Listener> listeners;  // in the order of their registration
    std::string call_site;
  };

  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  virtual ~Node() = default;

  // "MulFunction".
  virtual std::string name() const = 0;
  // A gradient for each input, where it may be undefined. One of a shape that the input broadcasts
  // to, or of another floating type, is the engine's to put right.
  virtual Tensors backward(const Step& step) = 0;
  // Called once backward has passed, unless the graph is retained.
  virtual void release_saved();

  // Takes the inputs' histories. Undefined inputs have none.
  void connect(TensorSpan tensors);
  // An undefined tensor stands for a result that is not a tensor.
  void describe_output(const Tensor& tensor);
  // The same, and returns its edge.
  Edge add_output(const Tensor& tensor);
  // Keeps the tensor with its history, and returns its slot.
  size_t save(const Tensor& tensor);
  // Throws if it has changed, or has been released.
  Tensor read_saved(size_t slot, bool with_history) const;

  // The stand-in for a tensor that was not computed from others.
  bool is_leaf() const { return sequence == 0; }
  Extras& extras();
  const Extras* find_extras() const { return extras_.get(); }
  // Once for each owning pointer that this node holds to another.
  void for_each_reference(FunctionRef<void(const std::shared_ptr<Node>&)> visit) const;

  SmallVector<Edge, 2> inputs;
  SmallVector<Output, 1> outputs;
  std::vector<SavedTensor> saved;
  // Greater than that of every node that it depends on.
  uint64_t sequence = 0;

 protected:
  [[noreturn]] void refuse_changed(const SavedTensor& kept) const;

  mutable RecursiveMutex saved_mutex_;  // threads may share a graph

 private:
  friend void destroy_node(Node* node);

  // name(), unless the node is only one step of the operator that the user called.
  std::string user_name() const;

  Caller caller_;
  std::unique_ptr<Extras> extras_;
  Node* next_to_destroy_ = nullptr;
};

// Nodes connected from now on have at least this sequence number.
uint64_t upcoming_sequence();

// Deletes nodes one after another, since a chain of a million would overflow the stack.
void destroy_node(Node* node);

template <typename T, typename... Arguments>
std::shared_ptr<T> make_node(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [](Node* node) { destroy_node(node); }};
}

// While a describer is set, each node notes what it says of the call that made the node, and the
// engine stops at the first NaN.
using CallSiteDescriber = std::string (*)();
void set_anomaly_mode(CallSiteDescriber describe);
bool is_anomaly_mode();

}  // namespace upslope::autograd
