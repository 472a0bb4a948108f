// Eager calls on a GPU.
#pragma once

#include "ops/dispatch/call.h"

namespace upslope {

// Copies its input to the device that the attribute `device` names. It never becomes a graph's
// node.
extern const Op kToDeviceOp;
// Returns x itself if it is there already. Gradients flow back through the copy.
Tensor to_device(const Tensor& x, Device& device);

// The GPU that one of the tensors is on; null if all are on the CPU.
inline Device* find_gpu(TensorSpan tensors) {
  for (const Tensor& tensor : tensors) {
    const std::shared_ptr<Storage>& storage = tensor.impl().storage;
    if (storage && !storage->is_on_cpu()) return &storage->device();
  }
  return nullptr;
}

// The operator's inputs, on the GPU. Single numbers, indices and masks on the CPU are copied there;
// any other tensor on another device is refused.
Tensors copy_inputs_to(Device& gpu, const Op& op, TensorSpan inputs, const Attrs& attrs);
// Runs the operator on those.
Tensors run_on(Device& gpu, const Op& op, TensorSpan inputs, const Attrs& attrs);
// The same for an elementwise program, into a tensor that exists. A plain copy may cross devices.
void run_into(const Tensor& target, const Op& op, TensorSpan inputs, const Attrs& attrs);

}  // namespace upslope
