#include "runtime/appends.h"

#include <algorithm>

#include "ops/movement/movement.h"
#include "runtime/planned_loop.h"

namespace upslope {

std::vector<Append> separate_appends(Node& loop) {
  Graph body = *loop.body;
  std::vector<int> reads(body.values.size());
  std::vector<Node*> appender_of(body.values.size());  // a concat whose first input it is
  std::set<int64_t> needed_sizes;
  for (Node& node : body.nodes) {
    for (const ValueId id : node.inputs) ++reads[id];
    if (node.op == &kConcatOp && node.inputs.size() > 1) appender_of[node.inputs[0]] = &node;
    add_needed_names(node, needed_sizes);
  }
  for (const GraphOutput& output : body.outputs) ++reads[output.value];
  const auto is_needed_and_changing = [&](Dim size) {
    return needed_sizes.contains(DimCode::of(size)) &&
           std::ranges::count(defined_sizes(loop), size) > 0;
  };

  std::vector<Append> appends;
  for (size_t output = 1; output < fed_back_count(loop); ++output) {
    const ValueId start = body.inputs[1 + output];
    Node* first = appender_of[start];
    if (first == nullptr ||
        std::ranges::any_of(body.values[start].type.shape, is_needed_and_changing))
      continue;
    const int64_t axis = first->attrs.integer("axis");
    ValueId end = start;
    while (reads[end] == 1 && appender_of[end] != nullptr &&
           appender_of[end]->attrs.integer("axis") == axis)
      end = appender_of[end]->outputs[0];
    if (end == start || reads[end] != 1 || end != body.outputs[output].value) continue;
    first->inputs.erase(first->inputs.begin());
    body.outputs[output].value = start;
    body.outputs.push_back({.value = end});
    appends.push_back({.output = output, .axis = axis});
  }
  if (!appends.empty()) loop.body = std::make_shared<Graph>(std::move(body));
  return appends;
}

}  // namespace upslope
