// Functions that are written in Python.
#pragma once

#include "bindings/dispatch.h"
#include "bindings/kept_values.h"

namespace upslope::python {

using Objects = std::span<PyObject* const>;

// Counts the places where this thread's code has stopped recording, outside any Function. PyTorch's
// forward mode goes on through those and ours cannot, so upslope.torch refuses them.
inline thread_local uint64_t recording_gaps = 0;

class PythonNode final : public autograd::FunctionNode {
 public:
  // `function` is a Function class, or for set_creator the backward itself.
  explicit PythonNode(nb::handle function) : function_(nb::borrow(function)) {}

  std::string name() const override;
  void release_saved() override;
  void visit_objects(ObjectVisitor visit) const;

  // Function.apply.
  static nb::object apply(nb::handle function, Objects arguments, nb::dict* keywords);
  // Tensor.set_creator.
  void adopt_result(const Tensor& result, nb::handle context, nb::handle backward,
                    nb::handle arguments);

  nb::handle context() const { return context_; }
  nb::tuple needs_input_grad() const;
  void save_for_backward(Objects values) { save_in(listed_, values); }
  void save_for_forward(Objects values) { save_in(listed_for_jvp_, values); }
  nb::tuple saved_tensors() const;
  bool is_running_jvp() const;
  void save_variable(nb::handle name, nb::handle value);
  nb::dict saved_variables();
  KeptValues& attributes() { return attributes_; }

 private:
  struct Argument {
    enum class Kind : uint8_t { other, tensor, container };
    Kind kind;
    size_t first_input;
    // A container's lists and dicts, with the number of its input in place of each tensor.
    nb::object outline;
  };
  // Numbers and None are saved too.
  struct Saved {
    size_t slot;
    nb::object other;
  };

  void save_in(SmallVector<Saved, 2>& list, Objects values);
  Tensors flatten_arguments(Objects arguments);
  void prepare_for_jvp(const Tensors& tensors);
  void seal_context();
  nb::object deliver(const nb::object& returned);
  Tensors run_backward(const autograd::Step& step) override;
  Tensors run_jvp(const autograd::Step& step) override;
  nb::object tangent_for(size_t input, Tensor tangent) const;
  void read_gradient(size_t argument, nb::handle value, Tensors& gradients) const;
  void read_nested(size_t argument, nb::handle outline, nb::handle value, Tensors& gradients) const;

  nb::object function_;
  nb::object context_;
  Operators served_;
  SmallVector<Argument, 2> arguments_;
  SmallVector<Saved, 2> listed_;
  SmallVector<Saved, 2> listed_for_jvp_;
  // Only if the Function has a jvp: what each floating input looks like, for its tangent of zeros.
  std::vector<std::optional<Output>> input_types_;
  std::vector<bool> is_tensor_output_;  // empty if all are
  nb::object plain_variables_;          // a dict, once there is one
  KeptValues variables_;
  KeptValues attributes_;
  std::optional<CycleRisk> backward_risk_;  // set_creator often gets a closure
};

// Python's Context. The node owns it; one that is made by hand owns its node until set_creator.
struct ContextObject {
  std::weak_ptr<PythonNode> node;
  std::shared_ptr<PythonNode> owned;
  uint64_t first_sequence = 0;

  std::shared_ptr<PythonNode> lock() const;
};

// For set_creator without `inputs`: the arguments that backward's results are for.
nb::object infer_creator_inputs(const Tensor& result, const ContextObject& context);

}  // namespace upslope::python
