#include "ops/overlap.h"

#include <algorithm>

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

std::vector<bool> find_overlapping(std::span<const Tensor> tensors) {
  struct Range {
    const Storage* gpu_buffer;
    std::pair<uintptr_t, uintptr_t> bytes;
    size_t index;
  };
  std::vector<Range> ranges;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined() || tensors[i].numel() == 0) continue;
    const TensorImpl& impl = tensors[i].impl();
    ranges.push_back(
        {impl.storage->is_on_cpu() ? nullptr : impl.storage.get(), address_range(impl), i});
  }
  std::ranges::sort(ranges, {}, [](const Range& range) {
    return std::array{reinterpret_cast<uintptr_t>(range.gpu_buffer), range.bytes.first};
  });
  std::vector<bool> overlaps(tensors.size());
  const Range* furthest = nullptr;  // of those so far, the one that ends last
  for (const Range& range : ranges) {
    const bool meets = furthest != nullptr && furthest->gpu_buffer == range.gpu_buffer &&
                       range.bytes.first < furthest->bytes.second;
    if (meets) overlaps[range.index] = overlaps[furthest->index] = true;
    if (!meets || range.bytes.second > furthest->bytes.second) furthest = &range;
  }
  return overlaps;
}

bool is_same_buffer(const Tensor& a, const Tensor& b) {
  const Address first = address_of(a);
  const Address second = address_of(b);
  const bool starts_alike = is_cpu(device_of(a))
                                ? first.host() == second.host()
                                : first.handle == second.handle && first.offset == second.offset;
  return starts_alike && &device_of(a) == &device_of(b) && a.dtype() == b.dtype() &&
         a.sizes() == b.sizes() && a.is_contiguous() && b.is_contiguous();
}

}  // namespace upslope
