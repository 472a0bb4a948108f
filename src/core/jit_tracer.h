// The hooks through which `jit` watches eager code. src/jit/recorder.h implements them, and
// src/jit/jit.h has the overview.
//
// Unlike an export, jit hands the code no proxies. The code runs as it always does, on tensors that
// have storage, strides and history, but their kernels are recorded rather than launched. Such a
// tensor is pending: it has memory, and no values in it.
#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <string_view>

#include "core/meta_device.h"
#include "core/tensor.h"

namespace upslope {

struct Op;
class Attrs;

// Something that jitted code does outside its graph, such as counting an optimiser's steps.
struct Replayed {
  std::function<Tensor()> run;
  std::function<void()> undo;  // of the last run, if the call fails
};

class JitTracer {
 public:
  virtual ~JitTracer() = default;

  // No two traces have the same.
  virtual uint64_t id() const = 0;

  // Stands for an operator's call.
  virtual Tensors record(const Op& op, std::span<const Tensor> inputs, const Attrs& attrs) = 0;
  // Stands for overwrite().
  virtual void write(const Tensor& target, const Tensor& value) = 0;
  // Stands for mirror_on().
  virtual Tensor copy_to(Device& device, const Tensor& tensor) = 0;
  // Keeps the call that computes the tensor, though nothing reads its result.
  virtual void keep(const Tensor& tensor) = 0;
  // Reserves `count` random draws. Returns a tensor that will hold the RandomState of the compiled
  // call, and how many draws that call makes before these.
  virtual std::pair<Tensor, Dim> reserve_draws(Dim count) = 0;
  // Runs the effect now, untraced, and again before each later run of the compiled code. Its
  // result, unless undefined, is an input of that run, and must always have the same type and
  // shape.
  virtual Tensor replay(Replayed effect) = 0;

  // Called for each tensor that is made, and then, if it is the same elements as another, again.
  virtual void note_new(const Tensor& tensor) = 0;
  virtual void note_alias(const Tensor& alias, const std::weak_ptr<TensorImpl>& original) = 0;
  // Called before the code looks at a tensor's history, or changes it.
  virtual void note_use(const Tensor& tensor) = 0;
  // Called when the code asks whether the tensor is a leaf.
  virtual void note_role(const Tensor& tensor) = 0;
  // Called before the code reads or replaces tensor.grad().
  virtual void note_grad(const Tensor& tensor, bool is_read) = 0;
  // Called before a backward pass of the traced code itself reaches the node.
  virtual void note_node(const autograd::Node& node, bool runs_backward) = 0;
  // Called before a hook is registered on the tensor.
  virtual void note_hook(const Tensor& tensor) = 0;

  // Whether the tensor holds values that are the same in every call, and so may be read.
  virtual bool is_constant(const Tensor& tensor) = 0;
  // Called before the tensor's memory is read. It refuses unless the values follow from constants
  // and sizes.
  virtual void note_read(const Tensor& tensor) = 0;
  // Ends the trace, since the code does something that `reason` describes. It throws, or else
  // returns with every tensor computed, and the code goes on eagerly.
  virtual void refuse(std::string_view reason) = 0;

  // The tensor's shape, with its symbolic sizes.
  virtual Shape shape_of(const Tensor& tensor) = 0;
  // The same for the tensor whose history that is, which may be older than the trace.
  virtual Shape shape_of(const autograd::Edge& edge) = 0;
  // The size's value in this call.
  virtual int64_t example_of(Dim size) = 0;
  // The same, and the compiled code will serve only calls in which the size has that value.
  virtual int64_t fix(Dim size) = 0;
  // False if the size depends on data. The two below then refuse.
  virtual bool can_test(Dim gap) = 0;
  // Whether `gap` is above 0, or is 0. The compiled code will serve only calls that agree.
  virtual bool is_positive(Dim gap) = 0;
  virtual bool is_zero(Dim gap) = 0;
  // Names the elements of a pending list of integers, as read_sizes() does.
  virtual Shape read_sizes(const Tensor& list) = 0;
};

// Sets this thread's JitTracer while it lives; null suspends it.
class JitScope {
 public:
  explicit JitScope(JitTracer* tracer) {
    if (tracer != nullptr || current() != nullptr) enter(tracer);
  }
  JitScope(const JitScope&) = delete;
  JitScope& operator=(const JitScope&) = delete;
  ~JitScope() {
    if (is_entered_) leave();
  }

  // Every eager call asks several times, so the thread's own variable is read only while some
  // thread is tracing.
  static JitTracer* current() {
    return open_scopes_.load(std::memory_order_relaxed) == 0 ? nullptr : of_this_thread();
  }
  // From now until its scope ends, the thread's tracer sees nothing.
  static void stop();

 private:
  static JitTracer* of_this_thread();
  void enter(JitTracer* tracer);
  void leave();

  static std::atomic<int> open_scopes_;
  bool is_entered_ = false;
  JitTracer* previous_ = nullptr;
};

// This thread's; null unless jit is tracing.
inline JitTracer* jit_tracer() { return JitScope::current(); }

// Whether the tensor has values that can be read now without spoiling an export or a jit trace.
inline bool has_values(const Tensor& tensor) {
  JitTracer* const jit = jit_tracer();
  return !is_traced(tensor) && !is_meta(tensor) && (jit == nullptr || jit->is_constant(tensor));
}
// Whether they are also on the CPU. A short cut that looks at a GPU's values would stall its queue.
inline bool is_at_hand(const Tensor& tensor) {
  return has_values(tensor) && is_cpu(device_of(tensor));
}

// Whether the tensor has no elements. Unlike numel(), it leaves symbolic sizes as they are.
inline bool is_empty(const Tensor& tensor) { return product(tensor.shape()) == 0; }

}  // namespace upslope
