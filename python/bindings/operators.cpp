// Publishes the operators: in the modules upslope._operators, _functional and _linalg, as methods
// of Tensor, and as symbols such as +.
#include "bindings/operators.h"

#include <array>

#include "autograd/writes.h"
#include "bindings/dispatch.h"
#include "bindings/modes.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using Binary = Tensor (*)(const Tensor&, const Tensor&);

nb::module_ new_module(const char* name) { return nb::steal<nb::module_>(PyModule_New(name)); }

void publish(const nb::module_& scope, ResultOrder order, std::initializer_list<nb::handle> targets,
             const char* public_module = "upslope") {
  for (const auto [name, builtin] : nb::cast<nb::dict>(scope.attr("__dict__"))) {
    if (PyCallable_Check(builtin.ptr()) == 0) continue;
    const nb::handle op = make_operator(name, public_module, builtin, order).object();
    for (const nb::handle target : targets) nb::setattr(target, name, op);
  }
}

Operator& method_named(const std::string& name) {
  return *find_operator(tensor_type().attr(name.c_str()));
}

// Evaluates `left symbol right`. It calls `builtin` directly, if there is one, which skips the
// parsing of arguments. An override gets numbers as they were written, not as tensors.
nb::object apply(Operator& op, Binary builtin, nb::handle left, nb::handle right) {
  const Tensor* first = find_tensor(left);
  const Tensor* second = find_tensor(right);
  const Tensor converted = first != nullptr && second != nullptr
                               ? Tensor()
                               : to_operand(first == nullptr ? left : right);
  const Tensor& a = first != nullptr ? *first : converted;
  const Tensor& b = second != nullptr ? *second : converted;
  if (!a.defined() || !b.defined()) return nb::not_implemented();
  if (builtin == nullptr || op.is_overridden() || needs_default_float(std::array{&a, &b}))
    return op.object()(left, right);
  std::optional<autograd::CallerScope> scope;
  if (first == nullptr && op.traits.later_writes == LaterWrites::allowed_when_reflected)
    scope.emplace(
        autograd::Caller{.layer = autograd::current_caller().layer, .allows_writes = true});
  Tensor result = builtin(a, b);
  Tensor replacement = present(result, op.traits.order, std::array{&a, &b});
  return wrap(std::move(replacement.defined() ? replacement : result));
}

#ifndef Py_LIMITED_API
// Fills the type's C slot for a symbol. Otherwise CPython would look up __add__ by name on each
// use, which costs as much as adding a few numbers does.
template <Binary Builtin>
void fill_slot(binaryfunc PyNumberMethods::* slot, const std::string& name) {
  static Operator& op = method_named(name);
  static PyNumberMethods& slots =
      *reinterpret_cast<PyTypeObject*>(tensor_type().ptr())->tp_as_number;
  slots.*slot = [](PyObject* left, PyObject* right) {
    return translating_errors([&] { return apply(op, Builtin, left, right); });
  };
}
#endif

void define_symbol(const std::string& symbol, const std::string& name, Binary builtin,
                   bool is_reflected) {
  const std::string special = fmt::format("__{}{}__", is_reflected ? "r" : "", symbol);
  const bool takes_anything = symbol == "eq" || symbol == "ne";
  const std::string signature = fmt::format("def {}(self, other: {}, /) -> Tensor", special,
                                            takes_anything ? "object" : "Tensor | float");
  const std::string doc =
      fmt::format("Calls `{}({})`.", name, is_reflected ? "other, self" : "self, other");
  tensor_class().def(
      special.c_str(),
      [op = &method_named(name), builtin, is_reflected](nb::handle self, nb::handle other) {
        return is_reflected ? apply(*op, builtin, other, self) : apply(*op, builtin, self, other);
      },
      nb::arg().none(), nb::sig(signature.c_str()), doc.c_str());
}

void define_symbols() {
  const std::tuple<const char*, std::string, Binary> arithmetic[] = {
      {"add", "add", add},
      {"sub", "sub", sub},
      {"mul", "mul", mul},
      {"truediv", "div", div},
      {"floordiv", "floor_divide", floor_divide},
      {"mod", "remainder", remainder},
      {"pow", "pow", pow},
      {"and", "bitwise_and", bitwise_and},
      {"or", "bitwise_or", bitwise_or},
      {"xor", "bitwise_xor", bitwise_xor},
      {"lshift", "bitwise_left_shift", nullptr},
      {"rshift", "bitwise_right_shift", nullptr},
      {"matmul", "matmul", nullptr}};
  for (const auto& [symbol, name, builtin] : arithmetic) {
    define_symbol(symbol, name, builtin, false);
    define_symbol(symbol, name, builtin, true);
    if (name != "matmul") define_symbol(std::string("i") + symbol, name + "_", nullptr, false);
  }
  for (const char* name : {"eq", "ne", "lt", "le", "gt", "ge"})
    define_symbol(name, name, nullptr, false);
  for (const auto& [special, name] : {std::pair("__neg__", "neg"), std::pair("__abs__", "abs"),
                                      std::pair("__invert__", "bitwise_not")}) {
    tensor_type().attr(special) = method_named(name).object();
  }
  tensor_class().def("__pos__", [](const Tensor& x) { return x; }, "The tensor itself.");
#ifndef Py_LIMITED_API
  fill_slot<add>(&PyNumberMethods::nb_add, "add");
  fill_slot<sub>(&PyNumberMethods::nb_subtract, "sub");
  fill_slot<mul>(&PyNumberMethods::nb_multiply, "mul");
  fill_slot<div>(&PyNumberMethods::nb_true_divide, "div");
#endif
}

// Writes activation(x, *rest) into x. An override may do anything, so it gets no short cut.
void activate_in_place(nb::handle activation, const Tensor& x, const nb::args& rest) {
  const Operator* const op = find_operator(activation);
  const auto apply_to = [&](const Tensor& input) {
    return nb::cast<Tensor>(activation(input, *rest));
  };
  if (op == nullptr || op->is_overridden() || !is_floating(x.dtype()))
    return copy_(x, apply_to(x.requires_grad() ? clone(x) : x));  // backward needs the old values
  autograd::update_elementwise(op->name, x, [&] { return apply_to(x); });
}

}  // namespace

void bind_operators(nb::module_& module) {
  const nb::module_ operators = new_module("upslope._operators");
  const nb::module_ functional = new_module("upslope._functional");
  const nb::module_ linalg = new_module("upslope._linalg");
  for (const auto& [define, order] : {std::pair(&define_creation, ResultOrder::row_major),
                                      {define_elementwise, ResultOrder::like_inputs},
                                      {define_functional, ResultOrder::like_inputs},
                                      {define_indexing, ResultOrder::row_major},
                                      {define_layers, ResultOrder::row_major},
                                      {define_linalg, ResultOrder::row_major},
                                      {define_products, ResultOrder::row_major},
                                      {define_random, ResultOrder::row_major},
                                      {define_recurrent, ResultOrder::row_major},

                                      {define_reductions, ResultOrder::row_major},
                                      {define_shapes, ResultOrder::row_major},
                                      {define_statistics, ResultOrder::row_major},
                                      {define_subscripts, ResultOrder::row_major},
                                      {define_windows, ResultOrder::channels_last_like_first}}) {
    const auto scope = [] { return new_module("upslope._operators"); };
    Scopes scopes{scope(), scope(), scope(), scope(), scope(), scope()};
    define(scopes);
    publish(scopes.functions, order, {operators});
    publish(scopes.methods, order, {tensor_type()});
    publish(scopes.both, order, {operators, tensor_type()});
    publish(scopes.layers, order, {operators, functional});
    publish(scopes.functional, order, {functional}, "upslope.nn.functional");
    publish(scopes.linalg, order, {linalg}, "upslope.linalg");
  }
  for (const auto& [alias, original] :
       {std::pair("clip", "clamp"), std::pair("concat", "cat"), std::pair("concatenate", "cat"),
        std::pair("divide", "div"), std::pair("multiply", "mul"), std::pair("negative", "neg"),
        std::pair("subtract", "sub"), std::pair("swapaxes", "transpose"),
        std::pair("true_divide", "div")}) {
    for (const nb::handle target : {nb::handle(operators), tensor_type()}) {
      if (nb::hasattr(target, original)) target.attr(alias) = nb::getattr(target, original);
    }
  }
  define_symbols();
  for (const nb::module_& published : {operators, functional, linalg})
    nb::module_::import_("sys").attr("modules")[published.attr("__name__")] = published;

  for (const auto& [private_name, call] :
       {std::pair("_call_as_layer", &call_as_layer), {"_call_as_operator", call_as_operator}}) {
    const std::string signature = fmt::format(
        "def {}(name: str, function: object, args: object, kwargs: object, /) -> typing.Any",
        private_name);
    module.def(private_name, call, nb::sig(signature.c_str()));
  }
  module.def(
      "_activate_in_place", activate_in_place,
      nb::sig(
          "def _activate_in_place(activation: object, input: Tensor, /, *args: object) -> None"));
  module.def(
      "_set_override",
      [](nb::handle op, nb::handle override) {
        Operator* found = find_operator(op);
        if (found == nullptr) fail("{} is not a built-in operator", nb::repr(op).c_str());
        return set_override(*found, override);
      },
      nb::arg("op"), nb::arg("override").none());
}

}  // namespace upslope::python
