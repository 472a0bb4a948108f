#include "bindings/dispatch.h"

#include <structmember.h>

#include <algorithm>
#include <cstddef>
#include <map>

#include "bindings/model.h"
#include "bindings/modes.h"
#include "core/interrupt.h"

namespace upslope::python {
namespace {

// The operators whose overrides this thread is bypassing.
thread_local std::vector<const Operator*> suspended;
// For each overridden operator, the Function whose `apply` the override is, if it is one.
std::map<const Operator*, nb::handle> overriding_classes;

// NumPy's axis= and keepdims= stand for PyTorch's dim= and keepdim=.
nb::object with_torch_names(nb::handle names) {
  const nb::list renamed(names);
  for (size_t i = 0; i < renamed.size(); ++i) {
    for (const auto& [from, to] : {std::pair("axis", "dim"), std::pair("keepdims", "keepdim")}) {
      if (PyUnicode_CompareWithASCIIString(renamed[i].ptr(), from) == 0) {
        PyList_SetItem(renamed.ptr(), static_cast<Py_ssize_t>(i), PyUnicode_InternFromString(to));
      }
    }
  }
  return nb::tuple(renamed);
}

// The text of a name, kept for as long as the process lasts.
const char* lasting_text(nb::handle name) {
  static PyObject* const names = PyDict_New();
  PyObject* kept = PyDict_GetItem(names, name.ptr());
  if (kept == nullptr) {
    kept = name.ptr();
    nb::borrow<nb::dict>(names)[name] = name;
  }
  const char* const text = PyUnicode_AsUTF8AndSize(kept, nullptr);
  if (text == nullptr) throw nb::python_error();
  return text;
}

// An operator that is called inside another keeps the outer one's name, which the user wrote.
autograd::Caller caller_for(const char* op, bool allows_writes) {
  const autograd::Caller& outer = autograd::current_caller();
  if (outer.op == nullptr) return {outer.layer, op, allows_writes};
  return {outer.layer, outer.op, outer.allows_writes || allows_writes};
}

nb::object call_as(const autograd::Caller& caller, nb::handle function, nb::handle args,
                   nb::handle kwargs) {
  const autograd::CallerScope scope(caller);
  PyObject* const result = PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr());
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// Adds the object if it is a tensor, or the tensors that it lists.
void collect_tensors(PyObject* object, SmallVector<const Tensor*, 6>& tensors) {
  if (const Tensor* tensor = find_tensor(object)) return tensors.push_back(tensor);
  if (!PyList_Check(object) && !PyTuple_Check(object)) return;
  for (PyObject* item : items_of(object)) {
    if (const Tensor* tensor = find_tensor(item)) tensors.push_back(tensor);
  }
}

nb::object present_results(nb::object returned, ResultOrder order, Inputs inputs) {
  SmallVector<const Tensor*, 6> results;
  collect_tensors(returned.ptr(), results);
  for (const Tensor* result : results) {
    Tensor replacement = present(*result, order, inputs);
    if (replacement.defined() && result == find_tensor(returned))
      return wrap(std::move(replacement));
  }
  return returned;
}

// No overload took the arguments. upslope/_mismatch.py says why, or finds another way to make the
// call.
nb::object recover(Operator& op, Arguments arguments, size_t count, nb::handle names) {
  const nb::python_error error;
  nb::list given;
  for (const nb::handle argument : arguments) given.append(argument);
  return nb::module_::import_("upslope._mismatch")
      .attr("recover")(op.object(), error.value(), given, count,
                       names ? nb::borrow(names) : nb::object(nb::tuple()));
}

void check_signals_if_main() {
  if (is_main_thread()) check_signals();
}

// The first `count` arguments are positional, and `names` has the keywords of the rest.
nb::object call_builtin(Operator& op, Arguments arguments, size_t count, nb::handle names) {
  SmallVector<const Tensor*, 6> inputs;
  for (PyObject* argument : arguments) collect_tensors(argument, inputs);
  const autograd::CallerScope scope(caller_for(op.name, op.traits.allows_writes(inputs)));
  const InterruptScope interrupt(check_signals_if_main);
  const auto call_with = [&](const std::vector<nb::object>& converted) {
    SmallVector<PyObject*, 6> pointers;
    for (const nb::object& argument : converted) pointers.push_back(argument.ptr());
    return nb::steal(PyObject_Vectorcall(
        op.builtin, converted.empty() ? arguments.data() : pointers.data(), count, names.ptr()));
  };
  nb::object returned = call_with(autocast_arguments(op.traits.autocast, arguments));
  if (op.traits.follows_default_float && returned && needs_default_float(inputs)) {
    const Tensor* const result = find_tensor(returned);
    if (result != nullptr && result->dtype() == DType::float32)
      returned = call_with(in_default_float(arguments));
  }
  return returned ? present_results(std::move(returned), op.traits.order, inputs) : returned;
}

PyObject* call_operator(PyObject* self, PyObject* const* arguments, size_t flags, PyObject* names) {
  auto& op = *reinterpret_cast<Operator*>(self);
  if (op.is_overridden()) {
    const nb::object override = nb::borrow(op.override);  // it may unregister itself
    const Suspension suspension({&op});
    return PyObject_Vectorcall(override.ptr(), arguments, flags, names);
  }
  return translating_errors([&] {
    const size_t count = PyVectorcall_NARGS(flags);
    const Arguments all(arguments, count + (names != nullptr ? item_count(names) : 0));
    const nb::object renamed = names != nullptr ? with_torch_names(names) : nb::object();
    nb::object returned = call_builtin(op, all, count, renamed);
    if (returned || PyErr_ExceptionMatches(PyExc_TypeError) == 0) return returned;
    return recover(op, all, count, renamed);
  });
}

PyObject* bind_to_tensor(PyObject* self, PyObject* instance, PyObject*) {
  if (instance == nullptr || instance == Py_None) return Py_NewRef(self);
  static auto* const method = reinterpret_cast<PyObject*>(interpreter_type("MethodType"));
  return PyObject_CallFunctionObjArgs(method, self, instance, nullptr);
}

// Docstrings and signatures are put together in Python, and only when they are asked for.
PyObject* from_help_module(const char* function, PyObject* op) {
  return translating_errors(
      [&] { return nb::module_::import_("upslope._help").attr(function)(nb::handle(op)); });
}

PyObject* get_doc(PyObject* self, void*) { return from_help_module("docstring_of", self); }

PyObject* get_attribute(PyObject* self, PyObject* name) {
  const auto& op = *reinterpret_cast<Operator*>(self);
  const auto is = [&](const char* text) {
    return PyUnicode_CompareWithASCIIString(name, text) == 0;
  };
  if (is("__name__") || is("__qualname__")) return PyUnicode_FromString(op.name);
  if (is("__module__")) return PyUnicode_FromString(op.module);
  if (is("__nb_signature__")) return PyObject_GetAttr(op.builtin, name);
  if (is("__signature__")) return from_help_module("signature_of", self);
  return PyObject_GenericGetAttr(self, name);
}

PyObject* describe_operator(PyObject* self) {
  const auto& op = *reinterpret_cast<Operator*>(self);
  return PyUnicode_FromFormat("<operator %s.%s>", op.module, op.name);
}

PyTypeObject* operator_type() {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Operator, call), READONLY, nullptr}, {}};
  // help() bypasses get_attribute when it reads __doc__.
  static PyGetSetDef properties[] = {{"__doc__", get_doc, nullptr, nullptr, nullptr}, {}};
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                                {Py_tp_descr_get, reinterpret_cast<void*>(bind_to_tensor)},
                                {Py_tp_getattro, reinterpret_cast<void*>(get_attribute)},
                                {Py_tp_repr, reinterpret_cast<void*>(describe_operator)},
                                {Py_tp_members, members},
                                {Py_tp_getset, properties},
                                {0, nullptr}};
  static PyType_Spec specification = {"upslope.Operator", sizeof(Operator), 0,
                                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL |
                                          Py_TPFLAGS_METHOD_DESCRIPTOR | Py_TPFLAGS_IMMUTABLETYPE |
                                          Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                      slots};
  static auto* type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&specification));
  return type;
}

}  // namespace

bool Operator::is_overridden() const {
  return override != nullptr && std::ranges::count(suspended, this) == 0;
}

Operator& make_operator(nb::handle name, const char* module, nb::handle builtin,
                        ResultOrder order) {
  Operator* op = PyObject_New(Operator, operator_type());
  if (op == nullptr) throw nb::python_error();
  op->call = call_operator;
  op->builtin = builtin.inc_ref().ptr();
  op->override = nullptr;
  op->name = lasting_text(name);
  op->module = module;
  op->traits = traits_of(op->name, order);
  return *op;
}

Operator* find_operator(nb::handle object) {
  return Py_IS_TYPE(object.ptr(), operator_type()) ? reinterpret_cast<Operator*>(object.ptr())
                                                   : nullptr;
}

nb::object set_override(Operator& op, nb::handle override) {
  overriding_classes.erase(&op);
  if (!override.is_none()) {
    // A functools.partial holds its callable as `func`.
    const nb::object bound = nb::getattr(override, "func", override);
    overriding_classes[&op] = nb::getattr(bound, "__self__", nb::none());
  }
  PyObject* previous =
      std::exchange(op.override, override.is_none() ? nullptr : override.inc_ref().ptr());
  return previous == nullptr ? nb::none() : nb::steal(previous);
}

nb::object call_as_layer(nb::handle name, nb::handle function, nb::handle args, nb::handle kwargs) {
  return call_as({lasting_text(name)}, function, args, kwargs);
}

nb::object call_as_operator(nb::handle name, nb::handle function, nb::handle args,
                            nb::handle kwargs) {
  const char* const op = lasting_text(name);
  return call_as(caller_for(op, traits_of(op).allows_writes({})), function, args, kwargs);
}

Operators operators_served_by(nb::handle function_class) {
  Operators served;
  for (const auto& [op, owner] : overriding_classes) {
    if (owner.is(function_class) || !op->is_overridden()) served.push_back(op);
  }
  return served;
}

Suspension::Suspension(const Operators& operators) : count_(operators.size()) {
  for (const Operator* op : operators) suspended.push_back(op);
}

Suspension::~Suspension() {
  if (count_ > 0) suspended.resize(suspended.size() - count_);
}

}  // namespace upslope::python
