#pragma once

#include "frontends/formats.h"
#include "frontends/onnx/import/import.h"

namespace upslope {

// A model file in any supported format. Formats other than ONNX are converted to ONNX first.
class ModelSource {
 public:
  // `weights` is a .caffemodel, or empty for other formats. With `shows_log`, a converter prints to
  // standard error.
  ModelSource(const Path& path, Path weights, bool shows_log);

  ModelFormat format() const { return format_; }
  // The name as the imported graph has it: TensorFlow's "input:0" becomes "input".
  std::string plain_name(std::string name) const;

  // As OnnxModel's functions of these names.
  Graph import(ImportOptions options) const;
  std::vector<Graph> import_variants(ImportOptions options) const;

 private:
  // `use` must not keep the model, since a converter's files are removed afterwards.
  void open(ImportOptions options, FunctionRef<void(const OnnxModel&)> use) const;

  Path path_;
  Path weights_;
  bool shows_log_;
  SharedBytes file_;
  ModelFormat format_;
};

}  // namespace upslope
