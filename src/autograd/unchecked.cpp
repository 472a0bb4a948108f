#include "autograd/unchecked.h"

#include <algorithm>
#include <mutex>

#include "core/locks.h"
#include "core/weak_list.h"

namespace upslope::autograd {
namespace {

struct UncheckedAliases {
  Mutex mutex;
  std::vector<std::weak_ptr<TensorImpl>> list;
};

UncheckedAliases& unchecked_aliases() {
  static UncheckedAliases aliases;
  return aliases;
}

}  // namespace

Tensor unchecked_alias(const Tensor& tensor) {
  Tensor alias = tensor.detach();
  auto& [mutex, list] = unchecked_aliases();
  const std::scoped_lock lock(mutex);
  append_weak(list, alias.shared_impl());
  return alias;
}

// The search starts from the newest, since an alias is mostly written to at once.
bool is_unchecked(const Tensor& tensor) {
  const std::shared_ptr<TensorImpl>& root =
      tensor.impl().base ? tensor.impl().base : tensor.shared_impl();
  auto& [mutex, list] = unchecked_aliases();
  const std::scoped_lock lock(mutex);
  return std::any_of(list.rbegin(), list.rend(), [&](const std::weak_ptr<TensorImpl>& alias) {
    return !alias.owner_before(root) && !root.owner_before(alias);
  });
}

}  // namespace upslope::autograd
