#include "ops/normalization.h"

#include "core/dtype.h"
#include "core/error.h"
#include "ops/conv.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Written as one multiply and one add, the form that folds into a convolution's weights.
Tensors batch_norm_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor& x = inputs[0];
  if (x.rank() < 2) fail("batch_norm: the input needs a channel axis, but is {}", x.shape());
  const auto parameter = [&](size_t index) {
    const Tensor& values = inputs[index];
    if (values.rank() != 1 || surely_differ(values.dim(0), x.dim(1))) {
      fail("batch_norm: a parameter is {}, but the input {} has {} channels", values.shape(),
           x.shape(), x.dim(1));
    }
    return along_channels(cast(values, compute_type(x.dtype())), x.rank());
  };
  const Tensor scale = parameter(1) / sqrt(parameter(4) + attrs.get<double>("epsilon"));
  const Tensor shift = parameter(2) - parameter(3) * scale;
  return {cast(x * scale + shift, x.dtype())};
}

const Op kBatchNormOp{
    .name = "batch_norm", .fewest_inputs = 5, .body = batch_norm_body, .dissolves = true};
const OpRegistration kRegistration{&kBatchNormOp};

}  // namespace

Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon) {
  return call_one(kBatchNormOp, {x, weight, bias, mean, variance}, {{"epsilon", epsilon}});
}

}  // namespace upslope
