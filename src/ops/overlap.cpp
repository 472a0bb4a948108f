#include "ops/overlap.h"

#include "ops/dispatch/devices.h"

namespace upslope {

std::pair<uintptr_t, uintptr_t> address_range(const TensorImpl& tensor) {
  const auto [before, after] = extent_of(tensor.layout);
  const auto first =
      reinterpret_cast<uintptr_t>((tensor.storage->address() + tensor.offset).host());
  return {first - before, first + after};
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  // GPU buffers have handles rather than addresses, and two of them never overlap.
  if (find_gpu(Tensors{a, b}) != nullptr && a.impl().storage != b.impl().storage) return false;
  const auto [a_first, a_end] = address_range(a.impl());
  const auto [b_first, b_end] = address_range(b.impl());
  return a_first < b_end && b_first < a_end;
}

}  // namespace upslope
