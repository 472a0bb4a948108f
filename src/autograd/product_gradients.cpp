// The gradients of matrix products and of attention.
#include "autograd/gradients.h"
#include "ops/gemm/attention.h"
#include "ops/gemm/matmul.h"
#include "ops/linalg/matrices.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

// The gradient of w in x @ w, where w has that rank. If one matrix serves a whole batch, the batch
// is folded into K, so that one GEMM also sums over it. The result is transposed in memory if w is,
// so that storing it in grad() needs no copy.
Tensor weight_gradient(const Tensor& x, const Tensor& gradient, int64_t rank, bool is_transposed) {
  if (rank == 2 && x.rank() > 2) {
    return weight_gradient(flatten(x, 0, -2), flatten(gradient, 0, -2), rank, is_transposed);
  }
  return is_transposed ? transposed(matmul(transposed(gradient), x))
                       : matmul(transposed(x), gradient);
}

// The inputs are x, w and perhaps a bias, whose gradient the engine sums down to its shape.
Tensors differentiate_matmul(const Call& call) {
  Tensors outputs = call.run();
  const bool is_transposed = current_layout(call.inputs[1]).strides.back() > 1;
  const auto backward = [is_transposed](const Step& step) {
    Tensors gradients(step.needs.size());
    if (step.needs[0]) gradients[0] = matmul(step.grad(), transposed(step.saved(1)));
    if (step.needs[1]) {
      gradients[1] = weight_gradient(step.saved(0), step.grad(), std::ssize(step.input_shape(1)),
                                     is_transposed);
    }
    if (gradients.size() > 2) gradients[2] = step.grad();
    return gradients;
  };
  return call.record("MatMulFunction", std::move(outputs),
                     {call.if_needed_by(1, 0), call.if_needed_by(0, 1)}, backward);
}

// Only the inputs are saved. Recording the body would keep the whole matrix of scores.
Tensors differentiate_attention(const Call& call) {
  if (!has_fused_gradient(call.inputs, call.attrs)) return call.op.body(call.inputs, call.attrs);
  const auto backward = [attrs = call.attrs](const Step& step) {
    Tensors inputs;
    for (size_t i = 0; i < step.needs.size(); ++i) inputs.push_back(step.saved(i));
    Tensors gradients = attention_gradients(std::move(inputs), attrs, step.grad());
    gradients.resize(step.needs.size());
    return gradients;
  };
  return call.record("AttentionFunction", call.run(), {call.inputs.begin(), call.inputs.end()},
                     backward);
}

}  // namespace

void add_product_gradients(Formulas& formulas) {
  formulas.insert({{&kAttentionOp, differentiate_attention},
                   {&kMatmulOp, differentiate_matmul},
                   {&kBiasedMatmulOp, differentiate_matmul}});
}

}  // namespace upslope::autograd
