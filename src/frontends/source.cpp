#include "frontends/source.h"

#include "frontends/caffe/convert.h"
#include "frontends/converters.h"

namespace upslope {
namespace {

// The path itself or, for a folder, the file in it that shows its format.
Path file_in(const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return path;
  if (std::filesystem::exists(path / "saved_model.pb", ignored)) return path / "saved_model.pb";
  if (std::filesystem::exists(path / "checkpoint", ignored)) return path / "checkpoint";
  fail(
      "this is a folder, and has no saved_model.pb; give a model file, or a TensorFlow SavedModel");
}

}  // namespace

ModelSource::ModelSource(const Path& path, Path weights, bool shows_log)
    : path_(file_in(path)),
      weights_(std::move(weights)),
      shows_log_(shows_log),
      file_(map_file(path_)),
      format_(format_of(file_, path_)) {
  if (!weights_.empty() && format_ != ModelFormat::caffe) {
    fail("only a Caffe .prototxt takes a file of weights, and this model is not one");
  }
}

std::string ModelSource::plain_name(std::string name) const {
  if (is_tensorflow(format_) && name.ends_with(":0")) name.resize(name.size() - 2);
  return name;
}

Graph ModelSource::import(ImportOptions options) const {
  Graph graph;
  open(std::move(options), [&](const OnnxModel& model) { graph = model.import(); });
  return graph;
}

std::vector<Graph> ModelSource::import_variants(ImportOptions options) const {
  std::vector<Graph> variants;
  open(std::move(options), [&](const OnnxModel& model) { variants = model.import_variants(); });
  return variants;
}

void ModelSource::open(ImportOptions options, FunctionRef<void(const OnnxModel&)> use) const {
  if (format_ == ModelFormat::onnx) return use({file_, path_.parent_path(), options});
  if (format_ == ModelFormat::caffe) {
    const auto bytes = std::make_shared<const std::string>(caffe_to_onnx(file_, weights_));
    return use({{std::as_bytes(std::span(*bytes)), bytes}, {}, options});
  }
  for (const auto& [name, sizes] : std::exchange(options.shapes, {}))
    options.shapes[plain_name(name)] = sizes;
  // The converter cuts a frozen graph at the outputs itself, since it may not support what follows.
  const std::vector<std::string> cut = format_ == ModelFormat::frozen_graph
                                           ? std::exchange(options.outputs, {})
                                           : std::vector<std::string>{};
  const Conversion converted(format_, path_, options.shapes, cut, shows_log_);
  use({map_file(converted.model()), converted.model().parent_path(), options});
}

}  // namespace upslope
