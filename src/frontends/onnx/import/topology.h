// How an ONNX graph's nodes connect, whatever they compute.
#pragma once

#include <string>
#include <vector>

#include "frontends/onnx/tensors.h"

namespace upslope::onnx {

// The node's name, or its first output's if it has none.
std::string name_of(const proto::NodeProto& node);

// Sorts the nodes topologically, keeping the file's order where it can. Throws on a cycle.
std::vector<const proto::NodeProto*> sort_nodes(const proto::GraphProto& graph);

// The tensor's name in the form "node:index", or its own name if no node produces it.
std::string alias_of(const proto::GraphProto& graph, const std::string& tensor);

// Makes these tensors or aliases the outputs, and drops the nodes that they do not need.
void cut_at(proto::GraphProto& graph, const std::vector<std::string>& outputs);

}  // namespace upslope::onnx
