// The gradients of convolution, pooling and resizing.
#include "ops/conv/window_gradients.h"

#include "autograd/gradients.h"
#include "ops/conv/conv.h"
#include "ops/conv/pool.h"
#include "ops/conv/resample.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope::autograd {
namespace {

// The inputs of a convolution are x, the filters and perhaps a bias. This fills in the last's
// gradient.
Tensors bias_gradient(const Step& step) {
  Tensors gradients(step.needs.size());
  if (gradients.size() > 2 && step.needs[2]) {
    Ints non_channel_axes = axis_range(0, step.grad().rank());
    non_channel_axes.erase(1);
    gradients[2] = sum(step.grad(), non_channel_axes);
  }
  return gradients;
}

// Both other gradients read the result's, and would each rearrange it as the forward kernel laid
// out the result.
Tensor arranged_gradient(const Step& step, bool was_channels_last) {
  const Tensor& gradient = step.grad();
  if (!step.needs[0] || !step.needs[1] || is_traced(gradient) || !is_cpu(device_of(gradient)))
    return gradient;
  if (!was_channels_last) return contiguous(gradient);
  return is_channels_last(current_layout(gradient))
             ? gradient
             : movedim(contiguous(movedim(gradient, 1, -1)), -1, 1);
}

bool has_channels_last(const Tensor& x) {
  return !is_traced(x) && is_channels_last(current_layout(x));
}

Tensors differentiate_conv(const Call& call) {
  const Tensors outputs = call.run();
  const auto backward = [attrs = call.attrs,
                         is_last = has_channels_last(outputs[0])](const Step& step) {
    const Tensor gradient = arranged_gradient(step, is_last);
    Tensors gradients = bias_gradient(step);
    if (step.needs[1])
      gradients[1] = conv_filter_gradient(gradient, step.saved(0), step.input_shape(1), attrs);
    if (step.needs[0])
      gradients[0] = conv_input_gradient(gradient, step.saved(1), step.input_shape(0), attrs);
    return gradients;
  };
  return call.record("ConvFunction", outputs, {call.if_needed_by(1, 0), call.if_needed_by(0, 1)},
                     backward);
}

// The result's gradient plays the input of a plain convolution, and x the gradient of its result.
Tensors differentiate_conv_transpose(const Call& call) {
  const Tensors outputs = call.run();
  const auto backward = [attrs = call.attrs,
                         is_last = has_channels_last(outputs[0])](const Step& step) {
    Tensors gradients = bias_gradient(step);
    // A negative pad adds outputs that hold only the bias.
    Sliding sliding = sliding_of(attrs);
    Tensor image = arranged_gradient(step, is_last);
    for (int64_t i = 0; i < image.rank() - 2; ++i) {
      const Dim before = min(sliding.pads_before[i], 0);
      const Dim after = min(sliding.pads_after[i], 0);
      if (surely_less(image.dim(i + 2) + before + after, 1)) {  // no output holds more than that
        for (const size_t input : {0, 1}) {
          if (step.needs[input])
            gradients[input] =
                to_device(zeros(step.input_shape(input), image.dtype()), image.device());
        }
        return gradients;
      }
      if (before != 0 || after != 0) image = pad_axis(image, i + 2, before, after);
      sliding.pads_before[i] = sliding.pads_before[i] - before;
      sliding.pads_after[i] = sliding.pads_after[i] - after;
    }
    Attrs plain = to_attrs(sliding);
    plain.set("groups", attrs.integer("groups"));
    if (step.needs[1])
      gradients[1] = conv_filter_gradient(step.saved(0), image, step.input_shape(1), plain);
    if (step.needs[0])
      gradients[0] = conv(image, step.saved(1), {}, sliding, attrs.integer("groups"));
    return gradients;
  };
  return call.record("ConvTransposeFunction", outputs,
                     {call.if_needed_by(1, 0), call.if_needed_by(0, 1)}, backward);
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

// Each of these linear operators has its transpose as its gradient.
Tensors differentiate_adaptive_sum(const Call& call) {
  const auto backward = [transposed = call.attrs.integer("transposed")](const Step& step) {
    return Tensors{call_one(kAdaptiveSumOp, {step.grad()},
                            {{"shape", step.input_shape(0)}, {"transposed", 1 - transposed}})};
  };
  return call.record("AdaptiveSumPoolFunction", call.run(), {}, backward);
}

// The taps follow from sizes, and so need no gradient.
Tensors differentiate_resample(const Call& call) {
  const auto backward = [attrs = Attrs{{"axes", call.attrs.get<Shape>("axes")}},
                         is_forward = &call.op == &kResampleOp](const Step& step) {
    Tensors inputs{step.grad()};
    for (size_t i = 1; i < step.needs.size(); ++i) inputs.push_back(step.saved(i - 1));
    Tensors gradients(inputs.size());
    gradients[0] = is_forward ? resample_gradient(inputs, step.input_shape(0), attrs)
                              : call_one(kResampleOp, inputs, attrs);
    return gradients;
  };
  return call.record("ResampleFunction", call.run(),
                     Tensors(call.inputs.begin() + 1, call.inputs.end()), backward);
}

}  // namespace

void add_window_gradients(Formulas& formulas) {
  formulas.insert({{&kConvOp, differentiate_conv},
                   {&kBiasedConvOp, differentiate_conv},
                   {&kConvTransposeOp, differentiate_conv_transpose},
                   {&kPoolOp, differentiate_pool},
                   {&kAdaptiveSumOp, differentiate_adaptive_sum},
                   {&kResampleOp, differentiate_resample},
                   {&kResampleGradientOp, differentiate_resample}});
}

}  // namespace upslope::autograd
