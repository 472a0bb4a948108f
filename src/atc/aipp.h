#pragma once

#include "atc/aipp_config.h"
#include "graph/builder.h"

namespace upslope::atc {

// The shape of the uint8 images that replace a model input of shape `model`. It is NHWC; an NV12
// image is one channel, with its chroma rows below the luma. With `keeps_open_sizes`, an open
// height and width stay open even if the config gives a source size.
Shape aipp_input_shape(const AippConfig& config, const Shape& model, bool keeps_open_sizes);

// Adds such an input and its preprocessing, and returns the tensor that the model reads.
Tensor add_aipp_input(GraphBuilder& builder, const AippConfig& config, const Value& input,
                      bool keeps_open_sizes);

}  // namespace upslope::atc
