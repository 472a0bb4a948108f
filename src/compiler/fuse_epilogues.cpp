#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "core/dtype.h"
#include "ops/elementwise/elementwise.h"

namespace upslope {
namespace {

// Of the products that only this node reads, the latest: the others' results are ready by then.
const Node* find_host(const Graph& graph, const Uses& uses, const Node& node) {
  const TensorType& type = graph.values[node.outputs[0]].type;

  const Node* host = nullptr;
  for (const ValueId id : node.inputs) {
    const Node* producer = uses.producer(id);
    if (producer == nullptr || !producer->attrs.has("epilogue")) continue;
    const auto& [dtype, shape] = graph.values[id].type;
    // A narrow product's epilogue may change the type.
    if (uses.sole_reader(id) == &node && shape == type.shape &&
        (dtype == type.dtype || producer->attrs.has("dtype")) &&
        node.attrs.get<DType>("compute") == compute_type(dtype) &&
        producer->attrs.get<ProgramPtr>("epilogue")->is_identity()) {
      host = host == nullptr ? producer : std::max(host, producer);
    }
  }
  return host;
}

}  // namespace

Graph fuse_epilogues(const Graph& graph) {
  const Uses uses(graph);
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const Node* host = node.op == &kElementwiseOp ? find_host(graph, uses, node) : nullptr;
    if (host == nullptr) return std::nullopt;

    Tensors inputs = values.of(host->inputs);
    std::vector<Expr> operands;
    int count = 1;
    for (const ValueId id : node.inputs) {
      const bool is_product = id == host->outputs[0];
      operands.push_back(Expr::input(is_product ? 0 : count++));
      if (!is_product) inputs.push_back(values[id]);
    }
    const Program& program = *node.attrs.get<ProgramPtr>("program");
    Attrs attrs = host->attrs;
    if (attrs.has("dtype")) attrs.set("dtype", node.attrs.get<DType>("dtype"));
    attrs.set("epilogue", make_program(program.name(), count, program(operands)));
    values.builder().set_node_name(host->name);
    return call(*host->op, inputs, attrs);
  });
}

}  // namespace upslope
