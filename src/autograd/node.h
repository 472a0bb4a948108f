// A node of the autograd graph: the record of one call. Built-in operators, C++ Functions and
// Python Functions all record Nodes.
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

// The arguments of Node::backward.
struct Step {
  Node& node;
  // The gradient of each output; undefined for one that nothing used. The node may move from them.
  Tensors& grads;
  // For each input, whether this pass wants its gradient.
  std::span<const bool> needs;

  // The gradient of the first output.
  const Tensor& grad() const { return grads[0]; }
  // A tensor that the node saved. It has its history if this pass is itself recorded.
  Tensor saved(size_t slot) const;
  // Only for an input that requires a gradient.
  Shape input_shape(size_t input) const;
};

// Receives a gradient that it may write to. Returns a replacement, or an undefined tensor to keep
// it.
using Hook = std::function<Tensor(const Tensor&)>;

class Node : public std::enable_shared_from_this<Node> {
 public:
  // What the engine must know of an output. The tensor itself is not held, since it owns the node.
  struct Output {
    DType dtype = DType::float32;
    Shape shape;
    // The tensor whose grad() accumulates this output's gradient, if any.
    std::weak_ptr<TensorImpl> grad_owner;
    Device* device = &cpu_device();
  };

  // Hooks and debugging data. Few nodes have any, so it is allocated on demand.
  struct Extras {
    // A hook on one output.
    struct Listener {
      size_t output;
      bool is_after_accumulation;  // if so, the hook receives the leaf, not its gradient
      Hook hook;
    };
    std::map<uint64_t, Listener> listeners;  // in the order of their registration
    std::string call_site;                   // where forward was called; set in anomaly mode
  };

  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  virtual ~Node() = default;

  // The name in messages and drawings, such as "MulFunction".
  virtual std::string name() const = 0;
  // Returns a gradient for each input; an undefined one counts as zero. A gradient may have any
  // floating type, and any shape that its input broadcasts to: the engine converts and sums it.
  virtual Tensors backward(const Step& step) = 0;
  // Frees the saved tensors. The engine calls it after backward(), unless the graph is retained.
  virtual void release_saved();
  // Called before a hook or the user is shown an output's gradient. Throws if a part of that
  // gradient would come from the node's other outputs, and so is missing from `grads`.
  virtual void check_observable(size_t /*output*/, const Tensors& /*grads*/) const {}

  // To record a call: connect(), then add the outputs, then save().

  // Fills `inputs` with the tensors' histories, and takes the next sequence number.
  void connect(TensorSpan tensors);
  // Appends to `outputs`. An undefined tensor stands for a result that is not a tensor.
  void describe_output(const Tensor& tensor);
  // Like describe_output(), and returns the edge to use as the tensor's history.
  Edge add_output(const Tensor& tensor);
  // Saves the tensor and its history for backward, and returns its slot in `saved`.
  size_t save(const Tensor& tensor);
  // Throws if the tensor was changed in place, or released.
  Tensor read_saved(size_t slot, bool with_history) const;

  // Only for an input that requires a gradient.
  Shape input_shape(size_t input) const;

  // Whether this is the node of a leaf tensor. Only those are never connected.
  bool is_leaf() const { return sequence == 0; }
  // extras() creates them on first use; find_extras() returns null until then.
  Extras& extras();
  const Extras* find_extras() const { return extras_.get(); }
  // Calls `visit` for each owning pointer to another node. Python's garbage collector needs this.
  void for_each_reference(FunctionRef<void(const std::shared_ptr<Node>&)> visit) const;

  SmallVector<Edge, 2> inputs;  // an edge has no node if that input requires no gradient
  SmallVector<Output, 1> outputs;
  std::vector<SavedTensor> saved;
  // The position in the order of recording: greater than that of every node that this depends on.
  uint64_t sequence = 0;

 protected:
  // Whether read_saved() may return the slot. Call with saved_mutex_ held.
  virtual SavedTensor::State saved_state(size_t slot) const { return saved[slot].state(); }
  // Throws the error for a saved tensor that was changed in place.
  [[noreturn]] void fail_changed(const SavedTensor& kept) const;

  mutable RecursiveMutex saved_mutex_;  // threads may share a graph

 private:
  friend void destroy_node(Node* node);

  // The name for messages: name(), or the operator that the user called if this node is only a part
  // of it.
  std::string user_name() const;

  Caller caller_;
  std::unique_ptr<Extras> extras_;
  Node* next_to_destroy_ = nullptr;  // links destroy_node()'s list
};

// Nodes connected from now on have at least this sequence number.
uint64_t upcoming_sequence();

// The deleter of every node. Deleting a node releases its inputs, and recursing down a long chain
// would overflow the stack, so nested calls only add to a list that the outermost call drains.
void destroy_node(Node* node);

// Every node must be made by this, so that it has that deleter.
template <typename T, typename... Arguments>
std::shared_ptr<T> make_node(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [](Node* node) { destroy_node(node); }};
}

// Anomaly mode is on while a describer is set. Each new node then stores the describer's text as
// its call site, and the engine stops at the first NaN.
using CallSiteDescriber = std::string (*)();
void set_anomaly_mode(CallSiteDescriber describe);
bool is_anomaly_mode();

}  // namespace upslope::autograd
