// A graph's ranks are fixed, but a model's may depend on its sizes or data. The importer then
// assumes an answer to each such condition, which is called a choice, and adds a check node that
// tests it. One model may so have several graphs, its variants.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace upslope {

// The answer to each condition, by its name.
using Choices = std::map<std::string, bool>;
using ChoiceList = std::vector<std::pair<std::string, bool>>;

// Those that the graph and its bodies check, each once, in the order of their nodes.
ChoiceList choices_in(const Graph& graph);

}  // namespace upslope
