// What upslope::Function<T>::apply runs on: a FunctionNode that is also the user's Context.
#include <cxxabi.h>

#include <cstdlib>

#include "autograd/function.h"
#include "core/error.h"
#include "upslope/autograd.h"

namespace upslope {
namespace {

class CppFunctionNode final : public autograd::FunctionNode, public Context {
 public:
  CppFunctionNode(const std::type_info& function, detail::Backward backward, TensorSpan arguments)
      : function_(function), backward_(backward) {
    for (const Tensor& argument : arguments) is_tensor_argument_.push_back(argument.defined());
  }

  // The user's class name, without its namespaces.
  std::string name() const override {
    const std::unique_ptr<char, void (*)(void*)> full(
        abi::__cxa_demangle(function_.name(), nullptr, nullptr, nullptr), std::free);
    const std::string name = full ? full.get() : function_.name();
    const size_t scope_end = name.rfind("::", name.find('<'));
    return scope_end == std::string::npos ? name : name.substr(scope_end + 2);
  }

  void save_for_backward(const Tensors& tensors) override {
    for (const Tensor& tensor : tensors) saved_slots_.push_back(keep({.tensor = tensor}));
  }

  Tensors saved_tensors() const override {
    Tensors tensors;
    for (const size_t slot : saved_slots_) tensors.push_back(read(slot));
    return tensors;
  }

  bool needs_input_grad(size_t index) const override { return needs_gradient(index); }
  void mark_dirty(const Tensor& input) override { note_dirty(input); }
  void mark_non_differentiable(const Tensor& output) override { note_non_differentiable(output); }
  void set_materialize_grads(bool materialize) override { materializes_grads = materialize; }

 private:
  // Stands in variables_ for a Tensor, which the node saves so that writes to it are detected.
  struct Slot {
    size_t number;
  };

  void set_variable(const std::string& key, std::any value) override {
    const auto* tensor = std::any_cast<Tensor>(&value);
    variables_[key] =
        tensor != nullptr ? Slot{keep({.tensor = *tensor, .is_named = true})} : std::move(value);
  }

  std::any variable(const std::string& key, const std::type_info& type) const override {
    const auto found = variables_.find(key);
    if (found == variables_.end()) fail("{}: forward saved no variable '{}'", name(), key);
    const auto* slot = std::any_cast<Slot>(&found->second);
    std::any value = slot != nullptr ? read(slot->number) : found->second;
    if (value.type() != type) fail("{}: the variable '{}' was saved as another type", name(), key);
    return value;
  }

  Tensors run_backward(const autograd::Step& step) override {
    Tensors gradients = backward_(*this, step.grads);
    // Surplus gradients are allowed if they are undefined.
    while (gradients.size() > inputs.size() && !gradients.back().defined()) gradients.pop_back();
    check_count(gradients.size(), inputs.size());
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (gradients[i].defined() && !is_tensor_argument_[i]) {
        fail("{}: backward returned a gradient for argument {}, which is not a tensor", name(), i);
      }
    }
    return gradients;
  }

  const std::type_info& function_;
  detail::Backward backward_;
  SmallVector<bool, 8> is_tensor_argument_;
  SmallVector<size_t, 4> saved_slots_;  // of the tensors given to save_for_backward
  std::map<std::string, std::any> variables_;
};

}  // namespace

Tensors detail::apply_function(const std::type_info& function, const Tensors& inputs,
                               const std::function<Tensors(Context&)>& forward, Backward backward) {
  const auto node = autograd::make_node<CppFunctionNode>(function, backward, inputs);
  node->begin(inputs);
  const auto run_forward = [&] {
    const GradMode unrecorded(false);
    return forward(*node);
  };
  return node->finish(run_forward());
}

}  // namespace upslope
