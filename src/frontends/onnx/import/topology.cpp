#include "frontends/onnx/import/topology.h"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "frontends/onnx/import/import.h"

namespace upslope::onnx {
namespace {

// The node's inputs, and the tensors that its subgraphs capture.
std::vector<std::string_view> reads_of(const proto::NodeProto& node) {
  std::vector<std::string_view> names(node.input().begin(), node.input().end());
  for (const auto& attribute : node.attribute()) {
    const proto::GraphProto& graph = attribute.g();
    std::unordered_set<std::string_view> own;
    for (const auto& input : graph.input()) own.insert(input.name());
    for (const auto& weight : graph.initializer()) own.insert(weight.name());
    for (const auto& inner : graph.node()) own.insert(inner.output().begin(), inner.output().end());
    const auto add = [&](std::string_view name) {
      if (!own.contains(name)) names.push_back(name);
    };
    for (const auto& inner : graph.node()) std::ranges::for_each(reads_of(inner), add);
    for (const auto& output : graph.output()) add(output.name());
  }
  return names;
}

// `wanted` is "node:index", which takes precedence, or a tensor's name with or without ":0".
std::string resolve_tensor_name(const proto::GraphProto& graph, const std::string& wanted) {
  std::string by_tensor;
  for (const auto& node : graph.node()) {
    for (int index = 0; index < node.output_size(); ++index) {
      const std::string& tensor = node.output(index);
      if (wanted == fmt::format("{}:{}", name_of(node), index)) return tensor;
      if (wanted == tensor || wanted == tensor + ":0") by_tensor = tensor;
    }
  }
  if (!by_tensor.empty()) return by_tensor;
  throw UnknownName(fmt::format("the model has no tensor or node output '{}'", wanted));
}

}  // namespace

std::string name_of(const proto::NodeProto& node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

std::vector<const proto::NodeProto*> sort_nodes(const proto::GraphProto& graph) {
  std::unordered_map<std::string_view, int> producers;
  for (int index = 0; index < graph.node_size(); ++index) {
    for (const std::string& name : graph.node(index).output()) {
      if (!name.empty()) producers[name] = index;
    }
  }
  std::vector<int> waits_for(graph.node_size(), 0);
  std::vector<std::vector<int>> readers(graph.node_size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int index = 0; index < graph.node_size(); ++index) {
    for (const std::string_view name : reads_of(graph.node(index))) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(index);
      ++waits_for[index];
    }
    if (waits_for[index] == 0) ready.push(index);
  }
  std::vector<const proto::NodeProto*> order;
  while (!ready.empty()) {
    const int index = ready.top();
    ready.pop();
    order.push_back(&graph.node(index));
    for (const int reader : readers[index]) {
      if (--waits_for[reader] == 0) ready.push(reader);
    }
  }
  for (int index = 0; index < graph.node_size(); ++index) {
    if (waits_for[index] > 0) fail("node '{}' depends on a cycle", name_of(graph.node(index)));
  }
  return order;
}

std::string alias_of(const proto::GraphProto& graph, const std::string& tensor) {
  for (const auto& node : graph.node()) {
    for (int index = 0; index < node.output_size(); ++index) {
      if (node.output(index) == tensor) return fmt::format("{}:{}", name_of(node), index);
    }
  }
  return tensor;
}

void cut_at(proto::GraphProto& graph, const std::vector<std::string>& outputs) {
  std::unordered_set<std::string> needed;
  graph.clear_output();
  for (const std::string& output : outputs) {
    graph.add_output()->set_name(*needed.insert(resolve_tensor_name(graph, output)).first);
  }
  const std::vector<const proto::NodeProto*> order = sort_nodes(graph);
  google::protobuf::RepeatedPtrField<proto::NodeProto> kept;
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    const auto is_needed = [&](const std::string& name) {
      return !name.empty() && needed.contains(name);
    };
    if (std::none_of((*node)->output().begin(), (*node)->output().end(), is_needed)) continue;
    for (const std::string_view name : reads_of(**node)) needed.emplace(name);
    *kept.Add() = **node;
  }
  std::reverse(kept.pointer_begin(), kept.pointer_end());
  graph.mutable_node()->Swap(&kept);
}

}  // namespace upslope::onnx
