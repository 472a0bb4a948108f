#pragma once

#include <functional>
#include <map>
#include <string>

#include "core/file.h"
#include "graph/builder.h"
#include "graph/choices.h"
#include "ops/dispatch/custom.h"

namespace upslope {

// Shapes that replace those of a model's inputs, by name. -1 stands for any size.
using InputShapes = std::map<std::string, Ints>;

// The types of the tensors that one run is given, by name.
using FeedTypes = std::map<std::string, TensorType>;

struct ImportOptions {
  InputShapes shapes;
  CustomOperators custom_operators;
  // If not empty, these replace the model's outputs. Each is a tensor's name, or "node:index".
  std::vector<std::string> outputs;
  // Numbers for the inputs' open sizes, by their names and by their denotations.
  std::map<std::string, int64_t> sizes;
  std::map<std::string, int64_t> denoted_sizes;
  // These replace the initializers of their names.
  std::map<std::string, Tensor> weights;

  // An import may take several attempts, each of which calls the two functions below afresh. If
  // set, this is called before each.
  std::function<void()> begin_attempt;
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

namespace onnx {
struct ParsedModel;
}  // namespace onnx

// The choice that an outline fails on.
inline constexpr const char* kOutlineChoice = "outline";

// An ONNX file that has been parsed, and whose operators are all supported.
//
// A graph has only tensors, so item i of a sequence x is the input or output "x[i]". An output
// whose length depends on data is "x[values]" and "x[shapes]" (lower/sequence.h). An empty optional
// is left out.
class OnnxModel {
 public:
  // The file's external data is in `folder`.
  OnnxModel(const SharedBytes& file, const Path& folder, const ImportOptions& options);

  // A graph for the inputs that the model declares, with the first choices that work.
  Graph import() const;
  // That graph, and one for each other combination of choices that works.
  std::vector<Graph> import_variants() const;
  // A graph that takes this feed, if the model can, and that agrees with these choices.
  Graph import_for(const FeedTypes& feed, const Choices& choices) const;

  // A graph that cannot run, with the declared outputs, and the inputs that import_for() starts
  // from.
  Graph outline(const FeedTypes& feed) const;
  // import(), or an outline if only a feed can tell what the import needs to know.
  Graph import_or_outline() const;

  // A small ONNX file with no nodes, whose outlines are the same.
  std::string declarations() const;
  // The files of its external data, as the imports read them.
  std::map<Path, SharedBytes> external_files() const;

 private:
  std::shared_ptr<const onnx::ParsedModel> model_;
};

}  // namespace upslope
