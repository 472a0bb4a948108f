// up.export, and the sizes that are not numbers while it runs.
#include "api/export.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "bindings/casters.h"
#include "bindings/memory_order.h"
#include "bindings/model.h"
#include "core/interrupt.h"
#include "core/text.h"
#include "frontends/onnx/export/export.h"
#include "ops/creation.h"

namespace upslope::python {
namespace {

struct DynamicSize {
  Dim dim;
};

[[noreturn]] void refuse_to_read(const DynamicSize& size) {
  fail(
      "the size '{}' is dynamic, so Python cannot read it; pass it to operators as it is, or fix "
      "that axis",
      size.dim);
}

// Whether the gap is above 0, or at least 0, for every value of its names.
bool is_above(const DynamicSize& size, Dim gap, bool may_be_zero) {
  if (surely_not_negative(may_be_zero ? gap : gap - 1)) return true;
  if (surely_not_negative(may_be_zero ? 0 - gap - 1 : 0 - gap)) return false;
  refuse_to_read(size);
}

// With integers the result is a size again. With anything else it is a tensor.
void define_arithmetic(nb::class_<DynamicSize>& type, const std::string& symbol,
                       Dim (*exact)(Dim, Dim)) {
  for (const bool is_reflected : {false, true}) {
    const std::string name = fmt::format("__{}{}__", is_reflected ? "r" : "", symbol);
    type.def(name.c_str(), [=](nb::handle self, nb::handle other) -> nb::object {
      const Dim size = nb::cast<DynamicSize>(self).dim;
      const std::optional<Dim> operand =
          find_tensor(other) != nullptr ? std::nullopt : to_dim(other);
      if (exact != nullptr && operand)
        return wrap(is_reflected ? exact(*operand, size) : exact(size, *operand));
      nb::object result = wrap(dynamic_size_as_tensor(self)).attr(name.c_str())(other);
      const Tensor* tensor = find_tensor(result);
      if (tensor != nullptr && to_operand(other).impl().is_number) tensor->impl().is_number = true;
      return result;
    });
  }
}

void bind_dynamic_size(nb::module_& module) {
  nb::class_<DynamicSize> type(module, "_DynamicSize");
  define_arithmetic(type, "add", [](Dim a, Dim b) { return a + b; });
  define_arithmetic(type, "sub", [](Dim a, Dim b) { return a - b; });
  define_arithmetic(type, "mul", [](Dim a, Dim b) { return a * b; });
  define_arithmetic(type, "floordiv", floor_div);
  define_arithmetic(type, "mod", [](Dim a, Dim b) { return a - floor_div(a, b) * b; });
  define_arithmetic(type, "truediv", nullptr);
  define_arithmetic(type, "pow", nullptr);
  for (const char* name :
       {"__int__", "__index__", "__float__", "__bool__", "__hash__", "__round__"})
    type.def(name, [](const DynamicSize& self, const nb::args&) { refuse_to_read(self); });
  const auto compare = [&](const char* name, auto holds) {
    type.def(
        name,
        [holds](const DynamicSize& self, nb::handle other) -> nb::object {
          if (PyFloat_Check(other.ptr())) refuse_to_read(self);
          const std::optional<Dim> operand =
              find_tensor(other) != nullptr ? std::nullopt : to_dim(other);
          if (!operand) return nb::not_implemented();
          return nb::bool_(holds(self, self.dim - *operand));
        },
        nb::arg().none());
  };
  using Self = const DynamicSize&;
  compare("__gt__", [](Self self, Dim gap) { return is_above(self, gap, false); });
  compare("__ge__", [](Self self, Dim gap) { return is_above(self, gap, true); });
  compare("__lt__", [](Self self, Dim gap) { return !is_above(self, gap, true); });
  compare("__le__", [](Self self, Dim gap) { return !is_above(self, gap, false); });
  compare("__eq__", [](Self self, Dim gap) {
    return !is_above(self, gap, false) && is_above(self, gap, true);
  });
  type.def("__neg__", [](Self self) { return 0 - self.dim; });
  type.def("__repr__", [](Self self) { return to_string(self.dim); });
}

using InputRow = std::tuple<std::string, Tensor, std::map<int64_t, std::string>>;
using AttributeValue = std::variant<int64_t, float, std::string, std::vector<int64_t>,
                                    std::vector<float>, TensorObject*>;

std::vector<Tensor> apply_operator(const std::string& name,
                                   const std::vector<std::optional<Tensor>>& operands,
                                   const std::map<std::string, AttributeValue>& values,
                                   size_t output_count) {
  auto* exporter = dynamic_cast<Exporter*>(tracer());
  if (exporter == nullptr) fail("g.op works only during an export");
  Tensors inputs;
  for (const auto& operand : operands) inputs.push_back(operand.value_or(Tensor()));
  onnx::Attributes attributes;
  for (const auto& [key, value] : values) {
    auto& converted = attributes.emplace_back(onnx::Attribute{key, {}}).value;
    std::visit(
        [&]<typename T>(const T& given) {
          if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
            converted = Ints(given.begin(), given.end());
          } else if constexpr (std::is_pointer_v<T>) {
            converted = known(given->tensor());
          } else {
            converted = given;
          }
        },
        value);
  }
  const Tensors outputs = apply_onnx_operator(*exporter, name, inputs, attributes, output_count);
  return {outputs.begin(), outputs.end()};
}

}  // namespace

std::optional<Dim> to_dim(nb::handle object) {
  if (!PyLong_Check(object.ptr()) && nb::isinstance<DynamicSize>(object))
    return nb::cast<DynamicSize>(object).dim;
  int64_t number = 0;
  return nb::try_cast(object, number) ? std::optional<Dim>(number) : std::nullopt;
}

nb::object wrap(Dim dim) {
  return dim.is_number() ? nb::int_(dim.number()) : nb::cast(DynamicSize{dim});
}

bool is_dynamic_size(nb::handle object) { return nb::isinstance<DynamicSize>(object); }

Tensor dynamic_size_as_tensor(nb::handle object) {
  if (!nb::isinstance<DynamicSize>(object)) return {};
  Tensor number = size_tensor(nb::cast<DynamicSize>(object).dim);
  number.impl().is_number = true;
  return number;
}

void bind_export(nb::module_& module) {
  bind_dynamic_size(module);
  module.def(
      "_export",
      [](const Exported& function, const std::vector<InputRow>& rows, const Path& path,
         const std::string& precision, nb::handle calibration, const std::optional<Path>& op_file) {
        std::vector<ExportInput> inputs;
        inputs.reserve(rows.size());
        for (const auto& [name, example, axes] : rows) {
          materialize_order(example);
          inputs.push_back({name, example.detach(), axes});
        }
        CompileOptions options{.precision = precision, .op_file = op_file.value_or("")};
        set_calibration(options, calibration);
        const InterruptScope interrupt(check_signals);
        const auto [warning, report] = export_model(function, inputs, path, options);
        return std::pair(warning, to_python_text(printable_lines(report)));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
      nb::sig("def _export(function: object, inputs: object, path: object, *options: object) -> "
              "tuple[str, str]"));
  module.def("_apply_onnx_operator", apply_operator,
             nb::sig("def _apply_onnx_operator(name: str, inputs: object, attributes: object, "
                     "outputs: int, /) -> list[Tensor]"));
}

}  // namespace upslope::python
