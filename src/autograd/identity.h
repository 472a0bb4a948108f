// Aliasing tests: whether tensors are the same object, or share a storage. An undefined tensor
// matches nothing.
#pragma once

#include <algorithm>
#include <optional>

#include "ops/dispatch/op.h"

namespace upslope::autograd {

inline bool is_same(const Tensor& a, const Tensor& b) {
  return a.defined() && a.shared_impl() == b.shared_impl();
}

inline std::optional<size_t> position_in(TensorSpan tensors, const Tensor& tensor) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (is_same(tensors[i], tensor)) return i;
  }
  return std::nullopt;
}

inline bool contains(TensorSpan tensors, const Tensor& tensor) {
  return position_in(tensors, tensor).has_value();
}

inline bool share_storage(const Tensor& a, const Tensor& b) {
  return a.defined() && b.defined() && a.impl().storage == b.impl().storage;
}

inline bool any_shares_storage(TensorSpan tensors, const Tensor& tensor) {
  return std::ranges::any_of(tensors,
                             [&](const Tensor& other) { return share_storage(other, tensor); });
}

}  // namespace upslope::autograd
