#pragma once

#include <map>
#include <string>

#include "core/file.h"
#include "graph/graph.h"

namespace upslope {

// Shapes that replace those of a model's inputs, by name. -1 stands for any size.
using InputShapes = std::map<std::string, Ints>;

// External data is looked for in `folder`.
Graph import_onnx(const SharedBytes& file, const Path& folder, const InputShapes& shapes);

}  // namespace upslope
