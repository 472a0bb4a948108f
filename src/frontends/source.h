#pragma once

#include "frontends/formats.h"
#include "frontends/onnx/import/import.h"

namespace upslope {

// A model in any framework's format. Each goes by way of ONNX.
class ModelSource {
 public:
  // `weights` is a Caffe model's. With `shows_log`, a converter prints to standard error.
  ModelSource(const Path& path, Path weights, bool shows_log);

  ModelFormat format() const { return format_; }
  // TensorFlow's "input:0" is "input" here.
  std::string plain_name(std::string name) const;

  Graph import(ImportOptions options) const;

 private:
  Path path_;
  Path weights_;
  bool shows_log_;
  SharedBytes file_;
  ModelFormat format_;
};

}  // namespace upslope
