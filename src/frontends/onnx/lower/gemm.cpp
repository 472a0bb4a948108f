#include "core/dtype.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/creation.h"
#include "ops/gemm/determinant.h"
#include "ops/gemm/einsum.h"
#include "ops/movement/movement.h"
#include "ops/reduce/losses.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

Outputs lower_cross_entropy(const Node& node) {
  const Tensor scores = node.input(0);
  return {{cross_entropy(scores, node.input(1),
                         {.weight = node.optional_input(2),
                          .ignore_index = node.any_integer("ignore_index", INT64_MIN),
                          .reduction = node.text("reduction", "mean")})},
          {log_softmax(scores, 1)}};
}

Tensor lower_likelihood_loss(const Node& node) {
  return nll_loss(node.input(0), node.input(1), node.optional_input(2),
                  node.any_integer("ignore_index", INT64_MIN),
                  node.choice("reduction", {"mean", "sum", "none"}));
}

Tensor lower_einsum(const Node& node) {
  Tensors operands;
  for (size_t i = 0; i < node.input_count(); ++i) operands.push_back(node.input(i));
  return einsum(node.text("equation", ""), operands);
}

Tensor lower_grouped_matmul(const Node& node) {
  const Tensor groups = node.input(2);
  const Tensor weights = node.flag("transB") ? transpose(node.input(1), 1, 2) : node.input(1);
  // Every group is multiplied, which costs less than a copy of the weights for each row.
  Tensor all = matmul(node.input(0), weights);
  if (node.has_input(3)) all = all + unsqueeze(node.input(3), 1);
  return gather_slices(all, Tensors{groups, positions_along(groups.dim(0), 0, 2)});
}

}  // namespace

Tensor lower_gemm(const Node& node) {
  if (node.opset() < 7) node.ignore({"broadcast"});  // without it, C has the result's shape
  const auto matrix = [&](size_t index, const char* flag) {
    const Tensor x = node.input(index);
    return node.flag(flag) && x.rank() > 1 ? transpose(x, -2, -1) : x;
  };
  const auto scaled = [](const Tensor& x, double factor) { return factor == 1 ? x : x * factor; };
  const Tensor product = matmul(matrix(0, "transA"), matrix(1, "transB"));
  Tensor result = scaled(product, node.real("alpha", 1));
  if (const double beta = node.real("beta", 1); beta != 0 && node.has_input(2)) {
    result = result + scaled(node.input(2), beta);
  }
  return cast(result, product.dtype());
}

void add_gemm_lowerings(Lowerings& table) {
  table["Det"] = one_output([](const Node& node) { return det(node.input(0)); });
  table["Einsum"] = one_output(lower_einsum);
  table["Gemm"] = one_output(lower_gemm);
  table["GroupedMatMul"] = one_output(lower_grouped_matmul);
  table["MatMul"] =
      one_output([](const Node& node) { return matmul(node.input(0), node.input(1)); });
  table["NegativeLogLikelihoodLoss"] = one_output(lower_likelihood_loss);
  table["SoftmaxCrossEntropyLoss"] = lower_cross_entropy;
}

}  // namespace upslope::onnx
