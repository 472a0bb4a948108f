#pragma once

#include "ops/recurrent/recurrent.h"

namespace upslope {

// recurrent_layer() in an export whose time axis is dynamic, where the steps cannot be unrolled. It
// records one loop.
Tensors export_recurrent_loop(EagerTracer& exporter, const RecurrentCell& cell, const Tensor& x,
                              const Tensors& state, bool is_reversed);

}  // namespace upslope
