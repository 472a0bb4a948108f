#pragma once

#include "core/threads.h"
#include "ops/dispatch/call.h"

namespace upslope {

// Lets the host's other threads run during a large kernel. One of them may move an input to other
// memory meanwhile, so the memory that the kernel reads is held here.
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
