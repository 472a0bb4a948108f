#include "serving/weight_pool.h"

#include <algorithm>
#include <cstring>

#include "compiler/bodies.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

bool is_worth_sharing(const Tensor& constant) {
  return constant.defined() && constant.numel() > 1024 && constant.is_contiguous();
}

}  // namespace

void WeightPool::add(const Graph& graph) {
  visit_graphs(graph, [&](const Graph& part, const std::string&) {
    for (const Value& value : part.values) {
      if (is_worth_sharing(value.constant))
        by_count_.emplace(value.constant.numel(), value.constant);
    }
  });
}

Graph WeightPool::shared_by(Graph graph) {
  if (by_count_.empty()) return graph;
  for (Value& value : graph.values) {
    if (value.constant.defined()) value.constant = equal_to(value.constant);
  }
  for (Node& node : graph.nodes) {
    for (std::shared_ptr<const Graph>* body : {&node.body, &node.else_body}) {
      if (*body) *body = std::make_shared<Graph>(shared_by(**body));
    }
  }
  return graph;
}

Tensor WeightPool::equal_to(const Tensor& constant) {
  if (!is_worth_sharing(constant)) return clone(constant);
  const std::span<const std::byte> bytes = bytes_of(constant);
  const auto [begin, end] = by_count_.equal_range(constant.numel());
  const auto twin = std::find_if(begin, end, [&](const auto& entry) {
    return type_of(entry.second) == type_of(constant) &&
           std::memcmp(bytes_of(entry.second).data(), bytes.data(), bytes.size()) == 0;
  });
  return (twin != end ? twin : by_count_.emplace(constant.numel(), clone(constant)))->second;
}

}  // namespace upslope
