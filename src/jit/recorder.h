// Turns the calls that eager code makes into a graph. core/jit_tracer.h describes the hooks.
//
// recorder.cpp records the calls, recorder_inputs.cpp follows the tensors that existed before, and
// recorder_endings.cpp has what happens once the function has returned or been refused.
#pragma once

#include <set>

#include "jit/memory.h"
#include "jit/signature.h"

namespace upslope::jit {

// Where an input of the graph comes from.
struct Feed {
  enum class Kind : uint8_t { input, replayed, draws, gradient };
  Kind kind = Kind::input;
  size_t index = 0;  // of the Input, the replayed action or the differentiable result
};

// For each argument, the axes whose sizes are to be symbolic.
using DynamicAxes = std::set<std::pair<size_t, int64_t>>;

// An Input during its trace: the tensor, and what the tensor was before the function ran.
struct TracedInput {
  Tensor tensor;
  Region* region = nullptr;
  Tensor elements;
  autograd::Edge history;
  std::shared_ptr<autograd::Node> frozen;
  uint32_t recorded_writes = 0;
  Role role;
  int saves = 0;               // the storage's
  std::optional<Tensor> grad;  // set once the function has read or replaced it
  bool is_first_used_by_backward = false;
};

class Recorder final : public JitTracer {
 public:
  Recorder(Host& host, TensorSpan arguments, const DynamicAxes& dynamic_axes);

  uint64_t id() const override { return id_; }
  Tensors record(const Op& op, TensorSpan given, const Attrs& unresolved) override;
  void write(const Tensor& target, const Tensor& value) override;
  Tensor copy_to(Device& device, const Tensor& tensor) override;
  void keep(const Tensor& tensor) override;
  std::pair<Tensor, Dim> reserve_draws(Dim count) override;
  Tensor replay(Replayed effect) override;
  void note_new(const Tensor& tensor) override;
  void note_alias(const Tensor& alias, const std::weak_ptr<TensorImpl>& original) override;
  void note_use(const Tensor& tensor) override { region_of(tensor); }
  void note_role(const Tensor& tensor) override;
  void note_grad(const Tensor& tensor, bool is_read) override;
  void note_node(const autograd::Node& node, bool runs_backward) override;
  void note_hook(const Tensor& tensor) override;
  bool is_constant(const Tensor& tensor) override;
  void note_read(const Tensor& tensor) override;
  void refuse(std::string_view reason) override;
  Shape shape_of(const Tensor& tensor) override {
    return sizes.simplified(region_of(tensor).shape);
  }
  Shape shape_of(const autograd::Edge& edge) override;
  int64_t example_of(Dim size) override { return sizes.example_of(size); }
  int64_t fix(Dim size) override { return sizes.fix(size); }
  bool can_test(Dim gap) override { return !sizes.depends_on_data(gap); }
  bool is_positive(Dim gap) override { return sizes.test(gap, /*tests_zero=*/false); }
  bool is_zero(Dim gap) override { return sizes.test(gap, /*tests_zero=*/true); }
  Shape read_sizes(const Tensor& list) override;

  // Adds the tensor as a captured input if the trace has not met it.
  Region& region_of(const Tensor& tensor);
  // The region's value in the graph.
  Tensor value_of(Region& region);
  // Null unless the tensor itself is an input.
  TracedInput* find_input(const TensorImpl* tensor);

  // The calls from now on are the backward pass's.
  void begin_backward();
  // A pending tensor, for the gradient that backward receives of that differentiable result.
  Tensor add_gradient(const Tensor& result, size_t index);
  // The same values, through a call of `op`, which needs no kernel.
  Tensor pass_through(const Op& op, const Tensor& tensor);

  // The memory that forward made, and that still exists.
  std::vector<Memory*> live_memory();
  // The value that it, or an input, had when forward ended. Undefined if its storage has the
  // values.
  Tensor forward_value(Memory& memory);
  // Whether any memory that the trace made still exists.
  bool has_live_memory();
  // Whether a leaf that the trace made, and that requires a gradient, still exists.
  bool has_live_leaf();
  // Fills with NaN the memory that backward made and that still exists, since no run computes it.
  // Returns whether there was any.
  bool spoil_leaks_of_backward();
  bool has_backward_written_forward_memory();

  // The graph so far with these outputs. Forward's inputs come first.
  Graph graph_of(TensorSpan outputs);
  // This call's tensors for forward's inputs. With `takes_draws`, it moves the random state on.
  Tensors feed_values(bool takes_draws);
  // Computes what forward has left pending, as if it had run eagerly. Without `commits`, the inputs
  // and the random state stay as they were.
  void flush(bool commits);
  // Call if the first run fails. Undoes the function's effects, and gives the memory that the
  // function has kept the constant that it was made with, as an optimiser's zeros are, or else NaN.
  void abandon();
  // Undoes what the function did to its inputs' history, grad() and data.
  void restore_inputs();
  void undo_replayed();

  // What one of the two passes needs besides the input tensors.
  struct Phase {
    std::vector<Feed> feeds;
    Tensors feed_values;  // in this call
    std::vector<ValueId> feed_ids;
    Dim draws = 0;
    Tensor random_state;  // pending; undefined until the first draw
    Tensors checks;       // values of the graph
  };

  Refusal refusal;
  SymbolicSizes sizes{refusal};
  Signature signature;
  std::deque<TracedInput> inputs;  // one for each of the signature's
  Phase forward;
  Phase backward;
  std::vector<Replayed> replayed;
  Device* device = &cpu_device();  // the GPU, if any operator ran on one
  bool has_run_backward_pass = false;
  bool is_flushed = false;

 private:
  Phase& phase() { return forward_memories_ ? backward : forward; }
  Memory::Content content_of(const Region& region) const;
  Tensor value_of(const Tensor& tensor);
  Tensor add_feed(Phase& phase, Feed feed, const Tensor& example, const Shape& shape);
  Tensor add_pending(const Layout& layout, Device& on, const Tensor& value);
  Tensor record_view(const Op& op, const Tensor& source, const Attrs& attrs);
  Tensors record_kernel(const Op& op, TensorSpan operands, const Attrs& attrs, Device& on);
  void use_device(Device& used);
  Region& add_input(const Tensor& tensor, Input input, const Shape& shape);

  Host& host_;
  uint64_t id_ = new_trace();
  GraphBuilder builder_;
  TracerScope untraced_{nullptr};  // a builder starts as its thread's tracer
  MemoryTable memory_{builder_, sizes, refusal};
  std::map<const TensorImpl*, size_t> input_of_;
  std::multimap<const Storage*, size_t> inputs_in_;
  std::multimap<const autograd::Node*, size_t> inputs_from_;  // by their history

  // For each memory that forward made: its state when forward ended. Unset until then.
  struct ForwardState {
    Tensor value;  // undefined unless pending
    uint64_t writes = 0;
  };
  std::optional<std::map<const Memory*, ForwardState>> forward_memories_;
};

}  // namespace upslope::jit
