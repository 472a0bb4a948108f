// How an ONNX graph's nodes connect, whatever they compute.
#pragma once

#include <string>
#include <vector>

#include "frontends/onnx/tensors.h"

namespace upslope::onnx {

// A node with no name goes by its first output's.
std::string name_of(const proto::NodeProto& node);

// The nodes in the file's order, except that each comes after those that it reads.
std::vector<const proto::NodeProto*> sort_nodes(const proto::GraphProto& graph);

// "node:index" for the node output of that name; else the name.
std::string alias_of(const proto::GraphProto& graph, const std::string& tensor);

// Makes these tensors or aliases the outputs, and drops the nodes that they do not need.
void cut_at(proto::GraphProto& graph, const std::vector<std::string>& outputs);

}  // namespace upslope::onnx
