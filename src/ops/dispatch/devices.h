// Eager calls on a GPU.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// device. It is no part of any graph.
extern const Op kToDeviceOp;
// x itself if it is there. Gradients flow back.
Tensor to_device(const Tensor& x, Device& device);

// The GPU that one of the tensors is on; null if all are on the CPU.
inline Device* find_gpu(TensorSpan tensors) {
  for (const Tensor& tensor : tensors) {
    const std::shared_ptr<Storage>& storage = tensor.impl().storage;
    if (storage && !storage->is_on_cpu()) return &storage->device();
  }
  return nullptr;
}

// Single numbers, indices and masks follow the other operands there; other tensors are refused.
Tensors run_on(Device& gpu, const Op& op, TensorSpan inputs, const Attrs& attrs);
// The same for an elementwise program, into a tensor that exists. A plain copy may cross devices.
void run_into(const Tensor& target, const Op& op, TensorSpan inputs, const Attrs& attrs);

}  // namespace upslope
