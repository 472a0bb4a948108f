// set_creator is told a Context and a backward, but not what the gradients are for.
#include <algorithm>
#include <unordered_set>

#include "autograd/history.h"
#include "bindings/context.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using autograd::Edge;

// The edges at which a walk back from `result` stops: leaves, and those that `is_end` picks.
std::vector<Edge> walk_back(const Tensor& result, FunctionRef<bool(const Edge&)> is_end) {
  std::vector<Edge> ends;
  if (autograd::is_leaf(result)) return ends;
  std::vector<const autograd::Node*> pending = {result.impl().history.node.get()};
  std::unordered_set<const autograd::Node*> seen;
  while (!pending.empty()) {
    const autograd::Node* node = pending.back();
    pending.pop_back();
    for (const Edge& edge : node->inputs) {
      if (!edge.node) continue;
      if (edge.node->is_leaf() || is_end(edge)) {
        if (std::ranges::count(ends, edge) == 0) ends.push_back(edge);
      } else if (seen.insert(edge.node.get()).second) {
        pending.push_back(edge.node.get());
      }
    }
  }
  return ends;
}

// Whether some of the values require gradients, and all that was recorded of `result` leads to
// them.
bool accounts_for(nb::handle values, const Tensor& result) {
  std::vector<Edge> edges;
  for (const nb::handle value : values) {
    const Tensor* tensor = find_tensor(value);
    if (tensor == nullptr || !tensor->requires_grad()) continue;
    if (tensor->shared_impl() == result.shared_impl()) return false;
    edges.push_back(autograd::history_of(*tensor));
  }
  const auto is_given = [&](const Edge& edge) { return std::ranges::count(edges, edge) > 0; };
  return !edges.empty() && std::ranges::all_of(walk_back(result, is_given), is_given);
}

nb::object star_arguments_of_caller() {
  auto* frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  if (frame == nullptr) return nb::tuple();
  const nb::object caller = nb::module_::import_("inspect").attr("getargvalues")(nb::handle(frame));
  return nb::tuple(caller.attr("locals").attr("get")(caller.attr("varargs"), nb::tuple()));
}

nb::object proxies(std::span<const Edge> edges) {
  Tensors tensors;
  for (const Edge& edge : edges) {
    tensors.push_back(zeros({}));
    tensors.back().impl().history = edge;
  }
  return to_tuple(tensors);
}

}  // namespace

nb::object infer_creator_inputs(const Tensor& result, const ContextObject& context) {
  if (nb::object arguments = star_arguments_of_caller(); accounts_for(arguments, result))
    return arguments;
  nb::list saved;
  for (const nb::handle value : context.lock()->saved_tensors()) {
    if (!value.is(wrap(result))) saved.append(value);
  }
  if (accounts_for(saved, result)) return nb::tuple(saved);

  const auto is_older = [&](const Edge& edge) {
    return edge.node->sequence < context.first_sequence;
  };
  const std::vector<Edge> sources = walk_back(result, is_older);
  if (sources.size() == 1) return proxies(sources);
  if (!sources.empty()) {
    const auto& operands = result.impl().history.node->inputs;
    const auto is_source = [&](const Edge& edge) {
      return !edge.node || std::ranges::count(sources, edge) > 0;
    };
    if (std::ranges::all_of(operands, is_source)) return proxies(operands);
  }
  fail("set_creator: cannot tell which tensors backward's gradients are for; pass them as inputs=");
}

}  // namespace upslope::python
