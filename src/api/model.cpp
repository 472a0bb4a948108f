#include "api/model.h"

#include <algorithm>

#include "api/build.h"
#include "ascend/model_path.h"
#include "compiler/passes.h"
#include "core/threads.h"
#include "frontends/onnx/import/import.h"
#include "frontends/source.h"
#include "graph/om_file.h"
#include "io/op_file.h"

namespace upslope {
namespace {

Graph load_graph(const SharedBytes& file, const Path& path, const CustomOperators& custom) {
  // An ONNX file starts with the tag of its field ir_version, whatever the file is called.
  const bool starts_as_onnx = file.text().starts_with('\x08');
  const bool is_om = looks_like_om(file) || (path.extension() == ".om" && !starts_as_onnx);
  if (!is_om && format_of(file, path) != ModelFormat::onnx)
    fail("only .om and ONNX files can be opened; compile this one first");
  Graph graph = is_om
                    ? read_om(file)
                    : optimize(import_onnx(file, path.parent_path(), {.custom_operators = custom}));
  bind_custom_operators(graph, custom);
  return graph;
}

}  // namespace

Model open_bytes(std::span<const std::byte> bytes, int threads) {
  const ThreadLimit limit(threads);
  const Tensor copy = from_bytes(bytes, {std::ssize(bytes)}, DType::uint8);
  const SharedBytes file{bytes_of(copy), copy.impl().storage};
  return Model(std::make_shared<Executable>(load_graph(file, {}, {}), cpu_device(), threads));
}

std::string compile(const Path& model, const Path& output, const CompileOptions& options) {
  const Precision precision = precision_named(options.precision);
  if (!options.optimize && precision != Precision::fp32)
    fail("{} needs the compiler's passes; leave them on", options.precision);
  check_output_path(model, output);
  const Calibration calibration = calibration_of(options);
  const ImportOptions import{options.shapes, load_op_file(options.op_file)};
  const Build built = about_file(model, [&] {
    Graph imported = ModelSource(model, options.weight, options.shows_log).import(import);
    if (!options.optimize) return Build{std::move(imported)};
    return build(std::move(imported), precision, calibration, import.custom_operators);
  });
  write_om(built.graph, output);
  return built.report;
}

void check_output_path(const Path& model, const Path& output) {
  std::error_code ignored;
  if (std::filesystem::equivalent(model, output, ignored)) {
    fail("{}: the output would replace the model; give it another name", output.string());
  }
  if (const Path ours = our_file_for(output); ours != output) {
    fail(
        "{}: this is Huawei's file, which a board needs; write to {}, which is loaded in its place",
        output.string(), ours.string());
  }
}

Model::Model(const Path& path, const std::string& device, int threads, const Path& op_file) {
  if (threads < 0) fail("the number of threads must be at least 1, not {}", threads);
  Device& found = find_device(device);
  const ThreadLimit limit(threads);
  const CustomOperators custom = load_op_file(op_file);
  const Path file = file_to_load(path);
  executable_ = about_file(file, [&] {
    return std::make_shared<Executable>(load_graph(map_file(file), file, custom), found, threads);
  });
}

std::vector<TensorInfo> Model::inputs() const {
  const Graph& graph = executable_->graph();
  std::vector<TensorInfo> infos;
  infos.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs) {
    const Value& value = graph.values[id];
    infos.push_back({value.name, value.type.dtype, value.type.shape});
  }
  return infos;
}

std::vector<TensorInfo> Model::outputs() const {
  const Graph& graph = executable_->graph();
  std::vector<TensorInfo> infos;
  infos.reserve(graph.outputs.size());
  for (const auto& [name, id] : graph.outputs) {
    infos.push_back({name, graph.values[id].type.dtype, graph.values[id].type.shape});
  }
  return infos;
}

const Metadata& Model::metadata() const { return executable_->graph().metadata; }

std::vector<Tensor> Model::run(const std::map<std::string, Tensor>& inputs) const {
  return executable_->run(in_model_order(*this, inputs));
}

size_t input_index(const Model& model, const std::string& name) {
  const Graph& graph = model.executable().graph();
  const auto found = std::ranges::find(
      graph.inputs, name, [&](ValueId id) -> const std::string& { return graph.values[id].name; });
  if (found != graph.inputs.end()) return found - graph.inputs.begin();
  // TensorFlow calls the tensor of the input "x" "x:0".
  if (name.ends_with(":0")) return input_index(model, name.substr(0, name.size() - 2));
  std::vector<std::string> names;
  for (const TensorInfo& input : model.inputs()) names.push_back("'" + input.name + "'");
  fail("the model has no input '{}'; its inputs are: {}", name, join(names));
}

Tensors in_model_order(const Model& model, const std::map<std::string, Tensor>& inputs) {
  const Graph& graph = model.executable().graph();
  Tensors ordered(graph.inputs.size());
  size_t exact_names = 0;
  for (size_t index = 0; index < ordered.size(); ++index) {
    const auto given = inputs.find(graph.values[graph.inputs[index]].name);
    if (given == inputs.end()) continue;
    ordered[index] = given->second;
    ++exact_names;
  }
  // Searching for each name takes quadratic time, so it is done only if some name is not exact.
  if (exact_names != inputs.size() || exact_names != ordered.size()) {
    ordered = Tensors(graph.inputs.size());
    for (const auto& [name, tensor] : inputs) ordered[input_index(model, name)] = tensor;
  }
  for (size_t index = 0; index < ordered.size(); ++index) {
    const Value& input = graph.values[graph.inputs[index]];
    if (!ordered[index].defined()) {
      fail("input '{}' ({} {}) is missing", input.name, input.type.dtype, input.type.shape);
    }
  }
  return ordered;
}

std::string version() { return UPSLOPE_VERSION; }

}  // namespace upslope
