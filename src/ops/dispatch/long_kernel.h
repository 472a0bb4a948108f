#pragma once

#include "core/threads.h"
#include "ops/dispatch/call.h"

namespace upslope {

// Releases Python's interpreter lock during a large kernel. Another thread may then give an input
// tensor new storage, so the scope keeps alive the storage that the kernel reads.
class LongKernelScope {
 public:
  LongKernelScope(TensorSpan inputs, int64_t elements)
      : storages_(storages_of(elements >= kLongCallElements ? inputs : TensorSpan())),
        blocking_(elements >= kLongCallElements) {}

 private:
  using Storages = SmallVector<std::shared_ptr<Storage>, 4>;

  static Storages storages_of(TensorSpan tensors) {
    Storages storages;
    for (const Tensor& tensor : tensors) storages.push_back(tensor.impl().storage);
    return storages;
  }

  Storages storages_;
  BlockingScope blocking_;
};

}  // namespace upslope
