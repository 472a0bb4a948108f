#include "api/export.h"

#include <algorithm>

#include "api/build.h"
#include "api/compare.h"
#include "api/model.h"
#include "frontends/onnx/export/export.h"
#include "frontends/onnx/import/import.h"
#include "graph/om_file.h"
#include "io/op_file.h"
#include "runtime/executable.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// The example's shape, with named sizes on its dynamic axes. `example_sizes` collects the number
// behind each name, on which all inputs must agree.
Shape dynamic_shape_of(const ExportInput& input, std::map<std::string, int64_t>& example_sizes) {
  Shape shape = input.example.shape();
  for (const auto& [axis, name] : input.dynamic_axes) {
    Dim& size =
        shape[wrap_axis("the dynamic axes of '" + input.name + "'", axis, std::ssize(shape))];
    const int64_t number = input.example.size(axis);
    if (const int64_t first = example_sizes.try_emplace(name, number).first->second;
        first != number) {
      fail("the size '{}' is {} in one example and {} in another; give them different names", name,
           first, number);
    }
    size = Dim::named(name);
  }
  return shape;
}

Graph trace(const Exported& function, const std::vector<ExportInput>& inputs,
            const CustomOperators& custom) {
  Exporter exporter(custom);
  std::vector<Tensor> proxies;
  std::map<std::string, int64_t> example_sizes;
  std::set<std::string> names;
  const auto unique = [&](const std::string& name) {
    if (name.empty() || !names.insert(name).second)
      fail("each input and output needs a name of its own, but '{}' is taken or empty", name);
    return name;
  };
  proxies.reserve(inputs.size());
  for (const ExportInput& input : inputs) {
    proxies.push_back(exporter.add_input(unique(input.name), dynamic_shape_of(input, example_sizes),
                                         input.example));
  }
  for (const auto& [name, tensor] : function(proxies)) exporter.add_output(unique(name), tensor);
  return exporter.finish();
}

bool draws_random_numbers(const Graph& graph) {
  return std::ranges::any_of(graph.nodes,
                             [](const Node& node) { return node.op_name == "random"; });
}

// Runs the graph on the examples, and describes the first output that is outside the tolerance.
// Returns an empty string if there is none. Throws if a type or shape differs.
std::string find_difference(Graph graph, const Tensors& examples, const NamedTensors& expected,
                            const CustomOperators& custom) {
  bind_custom_operators(graph, custom);
  const std::vector<Tensor> outputs = Executable(std::move(graph), cpu_device(), 0).run(examples);
  if (outputs.size() != expected.size())
    fail("export: the model has {} outputs, not {}", outputs.size(), expected.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor wanted = mirror_on(cpu_device(), expected[i].second);
    if (type_of(outputs[i]) != type_of(wanted)) {
      fail(
          "export: the model does not give what the function gives: output '{}' is {} {}, not {} "
          "{}",
          expected[i].first, outputs[i].dtype(), outputs[i].shape(), wanted.dtype(),
          wanted.shape());
    }
    const double tolerance = item_size(wanted.dtype()) == 2 ? 5e-2 : 1e-3;
    const double error = error_between(outputs[i], wanted);
    if (error > (is_floating(wanted.dtype()) ? tolerance : 0)) {
      return fmt::format("output '{}' differs by {:.2g} of its largest value", expected[i].first,
                         error);
    }
  }
  return "";
}

}  // namespace

ExportNotes export_model(const Exported& function, const std::vector<ExportInput>& inputs,
                         const Path& path, const CompileOptions& options) {
  const Precision precision = precision_named(options.precision);
  const Calibration calibration = calibration_of(options);
  const bool is_onnx = path.extension() == ".onnx";
  if (is_onnx && (precision != Precision::fp32 || calibration.has_samples())) {
    fail("export: {} needs an .om file, since ONNX is written as traced",
         precision == Precision::fp32 ? "calibration" : "the precision " + options.precision);
  }
  const GradMode unrecorded(false);
  const CustomOperators custom = load_op_file(options.op_file);
  Tensors examples;
  std::vector<Tensor> copies;  // the function may write to its inputs
  for (const ExportInput& input : inputs) {
    examples.push_back(input.example);
    copies.push_back(clone(input.example));
  }
  // Run it before tracing, so that any state which its first call creates holds real tensors.
  NamedTensors expected = function(copies);
  if (expected.empty()) fail("export: the function returns no tensor");
  for (auto& [name, tensor] : expected) tensor = clone(tensor);
  const Graph graph = trace(function, inputs, custom);

  // There are two checks. The graph as traced must match the function, or the trace is wrong. The
  // graph as written may round differently, so a difference there is only a warning.
  const bool is_random = draws_random_numbers(graph);
  const auto difference_of = [&](const Graph& built) {
    return is_random ? "" : find_difference(built, examples, expected, custom);
  };
  if (const std::string difference = difference_of(graph); !difference.empty()) {
    fail(
        "export: the model does not give what the function gives: {}. A `symbolic` may be wrong, "
        "or the function may change from call to call",
        difference);
  }
  std::string difference;
  std::string report;
  if (is_onnx) {
    const std::string bytes = export_onnx(graph);
    if (!is_random) {
      difference = difference_of(
          OnnxModel({std::as_bytes(std::span(bytes)), nullptr}, {}, {.custom_operators = custom})
              .import());
    }
    AtomicFile file(path);
    file.write(bytes);
    file.commit();
  } else {
    check_output_path({}, path);
    Build built = build(graph, precision, calibration, custom);
    // A lower precision is meant to differ, and its report says by how much.
    if (precision == Precision::fp32) difference = difference_of(built.graph);
    write_om(built.graph, path);
    report = std::move(built.report);
  }
  if (is_random) return {"the model draws random numbers, so its results were not checked", report};
  if (difference.empty()) return {"", report};
  return {
      fmt::format("in the exported model, {}; an operator such as sign or argmax may be amplifying "
                  "rounding errors",
                  difference),
      report};
}

}  // namespace upslope
