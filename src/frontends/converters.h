// The frameworks' own converters. They run in a Python process of their own, which keeps their
// crashes, their logs and their libraries out of this one.
#pragma once

#include "frontends/formats.h"
#include "frontends/onnx/import/import.h"

namespace upslope {

// The Python to run them with, unless the environment has UPSLOPE_PYTHON.
void set_converter_python(std::string python);

// Converts a model to a temporary ONNX file, which the destructor deletes.
class Conversion {
 public:
  Conversion(ModelFormat format, const Path& source, const InputShapes& shapes,
             const std::vector<std::string>& outputs, bool shows_log);

  Path model() const { return *folder_ / "model.onnx"; }

 private:
  HeldSignals held_;  // delays a fatal signal until the folder has been deleted
  std::shared_ptr<const Path> folder_;
};

}  // namespace upslope
