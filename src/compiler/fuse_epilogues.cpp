// Makes an elementwise node the epilogue of the GEMM whose result it reads, which saves a pass over
// memory. fuse_elementwise runs first, so that one node holds the whole chain after a GEMM.
#include "compiler/passes.h"
#include "compiler/rewriter.h"
#include "core/dtype.h"
#include "ops/elementwise/elementwise.h"

namespace upslope {
namespace {

// The GEMM that can take the node as its epilogue, or null. Of several it is the latest, since the
// others' results are ready by the time that it runs.
const Node* find_gemm(const Graph& graph, const Uses& uses, const Node& node) {
  const TensorType& type = graph.values[node.outputs[0]].type;

  const Node* gemm = nullptr;
  for (const ValueId id : node.inputs) {
    const Node* producer = uses.producer(id);
    if (producer == nullptr || producer->op->epilogue == EpilogueKind::none) continue;
    const auto& [dtype, shape] = graph.values[id].type;
    if (uses.sole_reader(id) == &node && shape == type.shape && is_floating(dtype) &&
        (dtype == type.dtype || producer->op->epilogue == EpilogueKind::sets_dtype) &&
        node.attrs.get<DType>("compute") == compute_type(dtype) &&
        producer->attrs.get<ProgramPtr>("epilogue")->is_identity()) {
      gemm = gemm == nullptr ? producer : std::max(gemm, producer);
    }
  }
  return gemm;
}

}  // namespace

Graph fuse_epilogues(const Graph& graph) {
  const Uses uses(graph);
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    const Node* gemm = node.op == &kElementwiseOp ? find_gemm(graph, uses, node) : nullptr;
    if (gemm == nullptr) return std::nullopt;

    // The epilogue's input 0 is the GEMM's result. Its others follow the GEMM's own inputs.
    Tensors inputs = values.of(gemm->inputs);
    std::vector<Expr> operands;
    int count = 1;
    for (const ValueId id : node.inputs) {
      const bool is_gemm_result = id == gemm->outputs[0];
      operands.push_back(Expr::input(is_gemm_result ? 0 : count++));
      if (!is_gemm_result) inputs.push_back(values[id]);
    }
    const Program& program = *node.attrs.get<ProgramPtr>("program");
    Attrs attrs = gemm->attrs;
    if (gemm->op->epilogue == EpilogueKind::sets_dtype)
      attrs.set("dtype", node.attrs.get<DType>("dtype"));
    attrs.set("epilogue", make_program(program.name(), count, program(operands)));
    values.builder().set_node_name(gemm->name);
    return call(*gemm->op, inputs, attrs);
  });
}

}  // namespace upslope
