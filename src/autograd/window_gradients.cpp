// The gradients of convolution and pooling.
#include "ops/conv/window_gradients.h"

#include "autograd/gradients.h"
#include "ops/conv/conv.h"
#include "ops/conv/pool.h"
#include "ops/creation.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

// The inputs are x, the filters and perhaps a bias.
Tensors differentiate_conv(const Call& call) {
  const auto backward = [attrs = call.attrs](const Step& step) {
    const Tensor& gradient = step.grad();
    Tensors gradients(step.needs.size());
    if (gradients.size() > 2 && step.needs[2]) {
      Ints non_channel_axes = axis_range(0, gradient.rank());
      non_channel_axes.erase(1);
      gradients[2] = sum(gradient, non_channel_axes);
    }
    if (step.needs[1])
      gradients[1] = conv_filter_gradient(gradient, step.saved(0), step.input_shape(1), attrs);
    if (step.needs[0])
      gradients[0] = conv_input_gradient(gradient, step.saved(1), step.input_shape(0), attrs);
    return gradients;
  };
  return call.record("ConvFunction", call.run(), {call.if_needed_by(1, 0), call.if_needed_by(0, 1)},
                     backward);
}

Tensors differentiate_pool(const Call& call) {
  const bool is_max = call.attrs.get<std::string>("kind") == "max";
  const auto backward = [attrs = call.attrs, is_max](const Step& step) -> Tensors {
    const Tensor& gradient = step.grad();
    if (is_max) return {pool_gradient(gradient, step.saved(0), step.saved(1), attrs)};
    // The gradient of a sum depends on no values, so placeholders stand for the input and result.
    return {pool_gradient(gradient, repeated(0, step.input_shape(0), gradient.dtype()), gradient,
                          attrs)};
  };
  const Tensors outputs = call.run();
  return call.record(is_max ? "MaxPoolFunction" : "SumPoolFunction", outputs,
                     is_max ? Tensors{call.inputs[0], outputs[0]} : Tensors{}, backward);
}

}  // namespace

void add_window_gradients(Formulas& formulas) {
  formulas.insert({{&kConvOp, differentiate_conv},
                   {&kBiasedConvOp, differentiate_conv},
                   {&kPoolOp, differentiate_pool}});
}

}  // namespace upslope::autograd
