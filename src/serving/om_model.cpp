#include "serving/om_model.h"

#include "core/error.h"
#include "core/threads.h"
#include "graph/om_file.h"
#include "serving/variants.h"

namespace upslope {

bool is_om(const SharedBytes& file, const Path& path) {
  // An ONNX file starts with the tag of its field ir_version, whatever the file is called.
  return looks_like_om(file) || (path.extension() == ".om" && !file.text().starts_with('\x08'));
}

void check_thread_cap(int threads) {
  if (threads < 0) fail("the number of threads must be at least 1, not {}", threads);
}

Model open_om(const SharedBytes& file, Device& device, int threads, const CustomOperators& custom) {
  const ThreadLimit limit(threads);
  std::vector<Graph> graphs = read_om_variants(file);
  for (Graph& graph : graphs) bind_custom_operators(graph, custom);
  return Model(std::make_shared<Variants>(std::move(graphs), device, threads));
}

const Executable& Model::executable() const { return variants_->first(); }

std::vector<TensorInfo> Model::inputs() const {
  const Graph& graph = executable().graph();
  std::vector<TensorInfo> infos;
  infos.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs) {
    const Value& value = graph.values[id];
    infos.push_back({value.name, value.type.dtype, value.type.shape});
  }
  return infos;
}

std::vector<TensorInfo> Model::outputs() const {
  const Graph& graph = executable().graph();
  std::vector<TensorInfo> infos;
  infos.reserve(graph.outputs.size());
  for (const auto& [name, id] : graph.outputs) {
    infos.push_back({name, graph.values[id].type.dtype, graph.values[id].type.shape});
  }
  return infos;
}

const Metadata& Model::metadata() const { return executable().graph().metadata; }

std::vector<Tensor> Model::run(const std::map<std::string, Tensor>& inputs) const {
  return variants_->run(inputs).outputs;
}

std::vector<Tensor> Model::run_on_device(const std::map<std::string, Tensor>& inputs) const {
  return variants_->run(inputs, nullptr, {}, Outputs::on_device).outputs;
}

std::string version() { return UPSLOPE_VERSION; }

}  // namespace upslope
