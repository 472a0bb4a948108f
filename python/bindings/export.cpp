// up.export, and the ONNX operators that a Function's `symbolic` may call.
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

namespace upslope::python {
namespace {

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

void bind_export(nb::module_& module) {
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
