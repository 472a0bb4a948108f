#include "bindings/context.h"

#include "bindings/tensor.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

// Function.apply, with the class first. It is called too often to go through a tuple and a dict.
PyObject* apply(PyObject*, PyObject* const* values, Py_ssize_t count, PyObject* names) {
  return translating_errors([&] {
    if (count == 0) throw nb::type_error("apply needs a Function class");
    const Objects arguments(values + 1, count - 1);
    if (names == nullptr) return PythonNode::apply(values[0], arguments, nullptr);
    nb::dict keywords;
    for (const nb::handle name : nb::handle(names)) keywords[name] = nb::handle(values[count++]);
    return PythonNode::apply(values[0], arguments, &keywords);
  });
}

void construct_context(ContextObject* self) {
  const auto node = autograd::make_node<PythonNode>(nb::none());
  new (self) ContextObject{node, node, autograd::upcoming_sequence()};
}

// Reached only for names that the instance's own dict lacks.
nb::object get_context_attribute(const ContextObject& self, const nb::str& name) {
  const std::shared_ptr<PythonNode> node = self.node.lock();
  if (nb::object value = node ? node->attributes().find(*node, name) : nb::object()) return value;
  throw nb::attribute_error(fmt::format("the Context has no attribute '{}'", name.c_str()).c_str());
}

void set_context_attribute(nb::pointer_and_handle<ContextObject> self, const nb::str& name,
                           nb::handle value) {
  if (PyObject_GenericSetAttr(self.h.ptr(), name.ptr(), value.ptr()) != 0) throw nb::python_error();
  if (const auto node = self.p->node.lock()) node->attributes().note_assignment(*node, name, value);
}

void delete_attribute(nb::pointer_and_handle<ContextObject> self, const nb::str& name) {
  const std::shared_ptr<PythonNode> node = self.p->node.lock();
  // PyTorch calls jvp once, so one may free what it has used. Here it runs for each tangent.
  if (node && node->is_running_jvp()) return;
  if (node && node->attributes().erase(*node, name)) return;
  if (PyObject_GenericSetAttr(self.h.ptr(), name.ptr(), nullptr) != 0) throw nb::python_error();
}

template <void (autograd::FunctionNode::*Note)(const Tensor&)>
void mark(const ContextObject& self, const nb::args& tensors) {
  const std::shared_ptr<PythonNode> node = self.lock();
  if (node->is_finished()) fail("{}: tensors can be marked only during forward", node->name());
  for (const nb::handle value : tensors) {
    const Tensor* tensor = find_tensor(value);
    if (tensor == nullptr)
      fail("{}: only tensors can be marked, not {}", node->name(), type_name_of(value));
    (*node.*Note)(*tensor);
  }
}

void set_creator(const Tensor& result, nb::pointer_and_handle<ContextObject> context,
                 const nb::callable& backward, nb::handle inputs) {
  if (!is_grad_enabled()) return;
  const std::shared_ptr<PythonNode> node = context.p->lock();
  if (node->context().is_valid() && !node->is_finished()) {
    fail("set_creator: the Context belongs to a call of {}; make a new one", node->name());
  }
  nb::object arguments = nb::borrow(inputs);
  if (inputs.is_none() && !node->is_finished())
    arguments = infer_creator_inputs(result, *context.p);
  if (find_tensor(arguments) != nullptr || arguments.is_none())
    arguments = nb::make_tuple(arguments);
  node->adopt_result(result, context.h, backward, nb::tuple(arguments));
  context.p->owned = nullptr;
}

}  // namespace

void bind_function(nb::module_& module) {
  nb::class_<ContextObject>(module, "Context", "What a Function's forward leaves for its backward.",
                            nb::dynamic_attr(), nb::is_weak_referenceable())
      .def("__init__", construct_context)
      .def("__getattr__", get_context_attribute,
           nb::sig("def __getattr__(self, name: str, /) -> typing.Any"))
      .def("__setattr__", set_context_attribute, nb::arg(), nb::arg().none())
      .def("__delattr__", delete_attribute)
      .def(
          "save_for_backward",
          [](const ContextObject& self, const nb::args& values) {
            self.lock()->save_for_backward(items_of(values));
          },
          "Keeps tensors for backward, which reads them from `saved_tensors`.\n\n"
          "Reading one that has changed since forward returned is an error.")
      .def(
          "save_for_forward",
          [](const ContextObject& self, const nb::args& values) {
            self.lock()->save_for_forward(items_of(values));
          },
          "Keeps tensors for `jvp`, in which `saved_tensors` then gives these.")
      .def_prop_ro(
          "saved_tensors", [](const ContextObject& self) { return self.lock()->saved_tensors(); },
          nb::sig("def saved_tensors(self) -> tuple[Tensor, ...]"),
          "The tensors that were given to `save_for_backward`, in order.")
      .def(
          "save_variable",
          [](const ContextObject& self, nb::handle name, nb::handle value) {
            self.lock()->save_variable(name, value);
          },
          "name"_a, "value"_a.none(), "Keeps any value for backward, as `saved_variables[name]`.")
      .def_prop_ro(
          "saved_variables",
          [](const ContextObject& self) { return self.lock()->saved_variables(); },
          nb::sig("def saved_variables(self) -> dict[str, typing.Any]"),
          "The values that were given to `save_variable`, by name.")
      .def_prop_ro(
          "needs_input_grad",
          [](const ContextObject& self) { return self.lock()->needs_input_grad(); },
          nb::sig("def needs_input_grad(self) -> tuple[bool, ...]"),
          "For each argument of forward, whether backward needs to compute its gradient.")
      .def("mark_dirty", mark<&autograd::FunctionNode::note_dirty>,
           "Says that forward changed these inputs in place, and returns them.")
      .def("mark_non_differentiable", mark<&autograd::FunctionNode::note_non_differentiable>,
           "Says that these outputs of forward have no gradient.")
      .def(
          "set_materialize_grads",
          [](const ContextObject& self, bool value) { self.lock()->materializes_grads = value; },
          "value"_a, "If false, the gradient of an unused output is None rather than zeros.")
      .def("_mark_once_differentiable",
           [](const ContextObject& self) { self.lock()->is_once_differentiable = true; });

  static PyMethodDef apply_definition = {
      "apply", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(apply)),
      METH_FASTCALL | METH_KEYWORDS, "Calls forward, and records the call for backward."};
  module.attr("_apply") = nb::steal(PyCFunction_New(&apply_definition, nullptr));
  tensor_class().def(
      "set_creator", set_creator, "ctx"_a, "backward"_a, "inputs"_a = nb::none(),
      nb::sig("def set_creator(self, ctx: Context, backward: collections.abc.Callable[..., "
              "typing.Any], "
              "inputs: collections.abc.Sequence[object] | Tensor | None = None) -> None"),
      "Makes `backward(ctx, grad)` this tensor's gradient function.\n\n"
      "It must return a gradient for each of `inputs`. By default those are the calling function's "
      "`*args`, or else the saved tensors, or else the operands of the operator that made this "
      "tensor.");
}

}  // namespace upslope::python
