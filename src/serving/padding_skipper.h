#pragma once

#include "runtime/executable.h"

namespace upslope {

// Runs a model on just the tokens that its outputs depend on (compiler/padding/padding.h).
class PaddingSkipper {
 public:
  // Null if the model is not of that kind.
  static std::unique_ptr<PaddingSkipper> of(const Executable& model);

  PaddingSkipper(Graph finder, Graph packed, const Executable& model);

  // As Executable::run. Nothing if too few tokens are padding to repay packing the others.
  std::optional<std::vector<Tensor>> run(TensorSpan inputs, const StepObserver* observer,
                                         TensorSpan targets) const;

 private:
  Executable finder_;
  Executable packed_;
};

}  // namespace upslope
