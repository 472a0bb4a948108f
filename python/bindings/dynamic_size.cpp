// The sizes that are not numbers while code is exported, or traced by jit.
//
// An export refuses to turn one into a number. Under jit it stands for an int: what cannot be done
// symbolically is done with its value in this call, and the trace then serves only that value.
#include "bindings/casters.h"
#include "core/jit_tracer.h"
#include "ops/creation.h"

namespace upslope::python {
namespace {

struct DynamicSize {
  Dim symbol;
  uint64_t trace = 0;  // the JitTracer's id; 0 in an export
  int64_t example = 0;

  // One that has outlived its jit trace is the number that it was there.
  Dim dim() const {
    const JitTracer* const jit = jit_tracer();
    return trace == 0 || (jit != nullptr && jit->id() == trace) ? symbol : Dim(example);
  }
};

[[noreturn]] void refuse_to_read(const DynamicSize& size) {
  fail(
      "the size '{}' is dynamic, so Python cannot read it; pass it to operators as it is, or fix "
      "that axis",
      size.symbol);
}

nb::int_ read(const DynamicSize& size) {
  if (size.trace == 0) refuse_to_read(size);
  return nb::int_(size.dim().number());
}

// Whether the gap is above 0, or at least 0, for every value of its names that the code may meet.
bool is_above(const DynamicSize& size, Dim gap, bool may_be_zero) {
  if (surely_not_negative(may_be_zero ? gap : gap - 1)) return true;
  if (surely_not_negative(may_be_zero ? 0 - gap - 1 : 0 - gap)) return false;
  if (size.trace == 0) refuse_to_read(size);
  return jit_tracer()->is_positive(may_be_zero ? gap + 1 : gap);
}

// The other operand of an operation that can stay symbolic.
std::optional<Dim> integer_operand_of(nb::handle other) {
  return find_tensor(other) != nullptr || PyIndex_Check(other.ptr()) == 0 ? std::nullopt
                                                                          : to_dim(other);
}

nb::object apply_to_number(const DynamicSize& size, const std::string& symbol, nb::handle other,
                           bool is_reflected) {
  if (find_tensor(other) != nullptr) return nb::not_implemented();
  const nb::object function =
      symbol == "divmod"
          ? nb::module_::import_("builtins").attr("divmod")
          : nb::module_::import_("operator").attr(fmt::format("__{}__", symbol).c_str());
  return is_reflected ? function(other, read(size)) : function(read(size), other);
}

// With integers the result is a size again. In an export, with anything else it is a tensor.
void define_arithmetic(nb::class_<DynamicSize>& type, const std::string& symbol,
                       Dim (*exact)(Dim, Dim)) {
  for (const bool is_reflected : {false, true}) {
    const std::string name = fmt::format("__{}{}__", is_reflected ? "r" : "", symbol);
    type.def(name.c_str(), [=](nb::handle self, nb::handle other) -> nb::object {
      const auto& size = nb::cast<const DynamicSize&>(self);
      const std::optional<Dim> operand = integer_operand_of(other);
      if (exact != nullptr && operand)
        return wrap(is_reflected ? exact(*operand, size.dim()) : exact(size.dim(), *operand));
      if (size.trace != 0) return apply_to_number(size, symbol, other, is_reflected);
      nb::object result = wrap(dynamic_size_as_tensor(self)).attr(name.c_str())(other);
      const Tensor* tensor = find_tensor(result);
      if (tensor != nullptr && to_operand(other).impl().is_number) tensor->impl().is_number = true;
      return result;
    });
  }
}

void define_comparison(nb::class_<DynamicSize>& type, const std::string& symbol,
                       bool (*holds)(const DynamicSize&, Dim)) {
  type.def(
      fmt::format("__{}__", symbol).c_str(),
      [=](const DynamicSize& self, nb::handle other) -> nb::object {
        if (PyFloat_Check(other.ptr())) return apply_to_number(self, symbol, other, false);
        const std::optional<Dim> operand =
            find_tensor(other) != nullptr ? std::nullopt : to_dim(other);
        if (!operand) return nb::not_implemented();
        return nb::bool_(holds(self, self.dim() - *operand));
      },
      nb::arg().none());
}

bool is_zero(const DynamicSize& size, Dim gap) {
  if (size.trace != 0 && !gap.is_number()) return jit_tracer()->is_zero(gap);
  return !is_above(size, gap, false) && is_above(size, gap, true);
}

// isinstance(size, int) asks for this.
PyObject* apparent_class(PyObject* self, void*) {
  PyTypeObject* const type =
      nb::inst_ptr<DynamicSize>(self)->trace != 0 ? &PyLong_Type : Py_TYPE(self);
  return Py_NewRef(reinterpret_cast<PyObject*>(type));
}

}  // namespace

void bind_dynamic_size(nb::module_& module) {
  using Self = const DynamicSize&;
  static PyGetSetDef properties[] = {{"__class__", apparent_class, nullptr, nullptr, nullptr}, {}};
  static const PyType_Slot slots[] = {{Py_tp_getset, properties}, {0, nullptr}};
  nb::class_<DynamicSize> type(module, "_DynamicSize", nb::type_slots(slots));
  define_arithmetic(type, "add", [](Dim a, Dim b) { return a + b; });
  define_arithmetic(type, "sub", [](Dim a, Dim b) { return a - b; });
  define_arithmetic(type, "mul", [](Dim a, Dim b) { return a * b; });
  define_arithmetic(type, "floordiv", floor_div);
  define_arithmetic(type, "mod", [](Dim a, Dim b) { return a - floor_div(a, b) * b; });
  for (const char* symbol : {"truediv", "pow", "divmod", "lshift", "rshift", "and", "or", "xor"})
    define_arithmetic(type, symbol, nullptr);
  define_comparison(type, "gt", [](Self self, Dim gap) { return is_above(self, gap, false); });
  define_comparison(type, "ge", [](Self self, Dim gap) { return is_above(self, gap, true); });
  define_comparison(type, "lt", [](Self self, Dim gap) { return !is_above(self, gap, true); });
  define_comparison(type, "le", [](Self self, Dim gap) { return !is_above(self, gap, false); });
  define_comparison(type, "eq", is_zero);
  for (const char* name : {"__int__", "__index__", "__float__", "__hash__", "__round__", "__abs__",
                           "__invert__", "__trunc__", "bit_length"}) {
    type.def(name,
             [name](Self self, const nb::args& rest) { return read(self).attr(name)(*rest); });
  }
  type.def("__bool__", [](Self self) {
    if (self.trace == 0) refuse_to_read(self);
    return !is_zero(self, self.dim());
  });
  type.def("__reduce__", [](Self self) {
    return nb::make_tuple(nb::int_(0).type(), nb::make_tuple(read(self)));
  });
  type.def("__array__", [](Self self, const nb::args& args, const nb::kwargs&) {
    return nb::module_::import_("numpy").attr("array")(read(self), *args);
  });
  type.def("__neg__", [](Self self) { return 0 - self.dim(); });
  type.def("__pos__", [](Self self) { return self.dim(); });
  const auto shown = [](Self self) -> nb::object {
    return self.trace != 0 ? nb::object(read(self)) : nb::str(to_string(self.symbol).c_str());
  };
  type.def("__repr__", [=](Self self) { return nb::str(shown(self)); });
  type.def("__format__",
           [=](Self self, nb::handle how) { return shown(self).attr("__format__")(how); });
}

bool is_dynamic_size(nb::handle object) { return nb::isinstance<DynamicSize>(object); }

std::optional<Dim> to_dim(nb::handle object) {
  if (!PyLong_Check(object.ptr()) && is_dynamic_size(object))
    return nb::cast<const DynamicSize&>(object).dim();
  int64_t number = 0;
  return nb::try_cast(object, number) ? std::optional<Dim>(number) : std::nullopt;
}

nb::object wrap(Dim dim) {
  if (dim.is_number()) return nb::int_(dim.number());
  JitTracer* const jit = jit_tracer();
  return nb::cast(jit != nullptr ? DynamicSize{dim, jit->id(), jit->example_of(dim)}
                                 : DynamicSize{dim});
}

Tensor dynamic_size_as_tensor(nb::handle object) {
  if (!is_dynamic_size(object)) return {};
  return element_count({nb::cast<const DynamicSize&>(object).dim()}, {0});
}

}  // namespace upslope::python
