#pragma once

#include <memory>
#include <vector>

namespace upslope {

// Appends to a list of weak pointers. Expired entries are dropped before the list grows, so its
// length stays proportional to the live ones.
template <typename T>
void append_weak(std::vector<std::weak_ptr<T>>& list, const std::shared_ptr<T>& entry) {
  if (list.size() == list.capacity()) {
    std::erase_if(list, [](const std::weak_ptr<T>& weak) { return weak.expired(); });
    list.reserve(2 * list.size());
  }
  list.push_back(entry);
}

}  // namespace upslope
