#include "api/model.h"

#include <algorithm>

#include "compiler/passes.h"
#include "core/threads.h"
#include "frontends/onnx/import.h"
#include "graph/om_file.h"

namespace upslope {
namespace {

Graph compile_graph(const SharedBytes& file, const Path& path, const CompileOptions& options) {
  Graph graph = import_onnx(file, path.parent_path(), options.shapes);
  return options.optimize ? optimize(std::move(graph)) : graph;
}

Graph load_graph(const Path& path) {
  return about_file(path, [&] {
    const SharedBytes file = map_file(path);
    const bool starts_as_onnx = file.text().starts_with('\x08');
    if (looks_like_om(file) || (path.extension() == ".om" && !starts_as_onnx)) return read_om(file);
    return compile_graph(file, path, {});
  });
}

}  // namespace

void compile(const Path& model, const Path& output, const CompileOptions& options) {
  if (options.precision != "fp32") {
    fail("the precision '{}' is not supported; the precisions are: fp32", options.precision);
  }
  std::error_code ignored;
  if (std::filesystem::equivalent(model, output, ignored)) {
    fail("{}: the output would replace the model; give it another name", output.string());
  }
  write_om(about_file(model, [&] { return compile_graph(map_file(model), model, options); }),
           output);
}

Model::Model(const Path& path, const std::string& device, int threads) {
  if (threads < 0) fail("the number of threads must be at least 1, not {}", threads);
  Device& found = find_device(device);
  const ThreadLimit limit(threads);
  executable_ = std::make_shared<Executable>(load_graph(path), found, threads);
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
  const auto found =
      std::ranges::find(graph.inputs, name, [&](ValueId id) { return graph.values[id].name; });
  if (found != graph.inputs.end()) return found - graph.inputs.begin();
  std::vector<std::string> names;
  for (const TensorInfo& input : model.inputs()) names.push_back("'" + input.name + "'");
  fail("the model has no input '{}'; its inputs are: {}", name, join(names));
}

Tensors in_model_order(const Model& model, const std::map<std::string, Tensor>& inputs) {
  const Graph& graph = model.executable().graph();
  Tensors ordered(graph.inputs.size());
  for (const auto& [name, tensor] : inputs) ordered[input_index(model, name)] = tensor;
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
