#include "acl/rt/operands.h"

#include <algorithm>

#include "acl/mdl/tensor_desc.h"

namespace upslope::acl {

Region locate_operand(const void* address, size_t size, aclDataType type, const Ints& dims,
                      int device_id) {
  const size_t bytes = byte_count(type, dims);
  if (bytes == 0) return {};
  if (size < bytes) {
    refuse(ACL_ERROR_INVALID_PARAM, "its buffer is too small: {} needs {} bytes, and it has {}{}",
           dims, bytes, size, size_hint(size, bytes));
  }
  Region region = locate(address, bytes, "its buffer");
  if (!region.is_device() && !settings().is_on_device) {
    refuse(ACL_ERROR_INVALID_PARAM,
           "its buffer is host memory; it needs memory from aclrtMalloc, filled with aclrtMemcpy");
  }
  if (region.is_device() && region.allocation->device_id != device_id) {
    refuse(ACL_ERROR_INVALID_PARAM, "its buffer is on device {}, but the run is on device {}",
           region.allocation->device_id, device_id);
  }
  if (reinterpret_cast<uintptr_t>(region.data) % aclDataTypeSize(type) != 0) {
    refuse(ACL_ERROR_RT_ADDR_UNALIGNED, "its address is not a multiple of the element's size");
  }
  return region;
}

void run_on_regions(const Executable& executable, const Plan& plan, const Regions& inputs,
                    const Regions& outputs) {
  const Unlocked unlocked;
  std::vector<std::unique_ptr<Storage>> copies;
  // An empty region lies on no device, and a GPU's kernel cannot be given a host address.
  const auto address_of = [&](const Region& region) {
    if (region.size > 0) return region.address();
    return copies.emplace_back(std::make_unique<Storage>(executable.device(), 1))->address();
  };
  Addresses from;
  Addresses to;
  for (const Region& input : inputs) {
    from.push_back(address_of(input));
    // Copy an input that overlaps an output, which the plan may write before it has read the input.
    if (std::ranges::none_of(outputs, [&](const Region& output) { return output.overlaps(input); }))
      continue;
    from.back() =
        copies.emplace_back(std::make_unique<Storage>(input.device(), input.size))->address();
    transfer(input.device(), from.back(), input.device(), input.address(), input.size);
  }
  for (const Region& output : outputs) to.push_back(address_of(output));
  executable.run(plan, from, to);
}

void run_on_regions(const Executable& executable, const Regions& inputs, const TensorTypes& types,
                    const Regions& outputs, const Layouts& layouts) {
  const Unlocked unlocked;
  const auto tensor_in = [](const Region& region, const Layout& layout) {
    if (!region.is_on_gpu()) return borrow_tensor(region.address().host(), layout, nullptr);
    // The caller's regions keep the storage alive.
    return tensor_over({std::shared_ptr<void>(), region.allocation->on_gpu.get()}, layout,
                       static_cast<int64_t>(region.offset()));
  };
  Tensors from;
  Tensors to;
  for (const auto& [dtype, shape] : types)
    from.push_back(tensor_in(inputs[from.size()], contiguous_layout(dtype, to_sizes(shape))));
  for (const Layout& layout : layouts) to.push_back(tensor_in(outputs[to.size()], layout));
  executable.run(from, nullptr, to);
}

}  // namespace upslope::acl
