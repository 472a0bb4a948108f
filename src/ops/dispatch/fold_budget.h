#pragma once

#include "core/limits.h"
#include "ops/dispatch/op.h"

namespace upslope {

// Bounds what this thread computes from constants while a graph is being built, since a few nodes
// can ask for any amount. A call that is over the budget becomes a node, and runs with the model.
class FoldBudget {
 public:
  // The budget grows with the model's weights. Where budgets nest, only the outermost counts.
  explicit FoldBudget(size_t weight_bytes);
  FoldBudget(const FoldBudget&) = delete;
  FoldBudget& operator=(const FoldBudget&) = delete;
  ~FoldBudget();

  // Takes the call's cost from the budget, or returns false if too little is left. With no budget
  // on this thread, every call is allowed.
  static bool pays_for(const Op& op, TensorSpan inputs, const Attrs& attrs);

 private:
  double bytes_;
  double operations_;
  int64_t calls_ = 2 * kMaxNodes;
};

// Whether every element of a condition on constants holds. False too if it is over the budget.
bool surely_all(const Tensor& condition);

}  // namespace upslope
