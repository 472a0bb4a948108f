#pragma once

#include <functional>
#include <map>
#include <string>

#include "core/file.h"
#include "graph/builder.h"
#include "ops/dispatch/custom.h"

namespace upslope {

// Shapes that replace those of a model's inputs, by name. -1 stands for any size.
using InputShapes = std::map<std::string, Ints>;

struct ImportOptions {
  InputShapes shapes;
  CustomOperators custom_operators;
  // If not empty, these replace the model's outputs. Each is a tensor's name, or "node:index".
  std::vector<std::string> outputs;

  // If set, it is called instead of adding each input to the graph. It adds its own, and returns
  // the tensor that the model reads, perhaps after preprocessing.
  std::function<Tensor(GraphBuilder&, const Value& input)> adapt_input;
  // If set, returns the tensor to output instead of the given one. `alias` is its "node:index".
  std::function<Tensor(const std::string& name, const std::string& alias, const Tensor&)>
      adapt_output;
};

// Thrown when an option names something that the model does not have.
class UnknownName : public Error {
 public:
  using Error::Error;
};

// Thrown before anything is imported, with every node whose operator is not supported.
class UnsupportedOperators : public Error {
 public:
  struct Use {
    std::string node;
    std::string domain;  // empty for ONNX's own
    std::string op;
    int64_t opset = 0;
  };
  explicit UnsupportedOperators(std::vector<Use> found);

  std::vector<Use> uses;
};

// The supported operators, by family.
std::map<std::string, std::vector<std::string>> onnx_operators();

// Builds a graph from an ONNX file, whose external data is in `folder`.
Graph import_onnx(const SharedBytes& file, const Path& folder, const ImportOptions& options);

}  // namespace upslope
