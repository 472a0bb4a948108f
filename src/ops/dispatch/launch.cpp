#include "ops/dispatch/launch.h"

#include "ops/dispatch/long_kernel.h"

namespace upslope {

Tensors launch(const Kernel& kernel, TensorSpan inputs, const Layouts& outputs, Device& device) {
  Tensors results;
  for (const Layout& layout : outputs) {
    results.push_back(allocate_tensor(layout, device));
    inherit_independence(results.back(), inputs);
  }
  launch_into(kernel, inputs, results, device);
  return results;
}

void launch_into(const Kernel& kernel, TensorSpan inputs, TensorSpan outputs, Device& device) {
  int64_t elements = 0;
  const auto addresses_of = [&](TensorSpan tensors) {
    Addresses addresses;
    for (const Tensor& tensor : tensors) {
      addresses.push_back(address_of(tensor));
      elements += tensor.impl().layout.count();
    }
    return addresses;
  };
  const Addresses from = addresses_of(inputs);
  const Addresses to = addresses_of(outputs);
  // Empty scratch is taken on the CPU, where it costs no allocation.
  const size_t scratch_bytes = kernel.scratch_bytes();
  const Storage scratch(scratch_bytes > 0 ? device : cpu_device(), scratch_bytes);
  // A launch on a GPU only queues the work, so it is never long.
  const LongKernelScope blocking(inputs, is_cpu(device) ? elements : 0);
  Stream& stream = device.default_stream();
  kernel.run({.inputs = from, .outputs = to, .scratch = scratch.address(), .stream = stream});
  stream.check_faults();
}

}  // namespace upslope
