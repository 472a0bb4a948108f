#include "ops/dispatch/fold_budget.h"

#include "ops/dispatch/call.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr double kBytes = 256 << 20;
constexpr double kOperations = 1 << 30;
// A weight is cast, scaled, quantised and packed, each of which makes a copy.
constexpr double kCopiesOfWeights = 64;
// Sizes are folded whatever is left, since shapes and attributes depend on them.
constexpr double kFreeOperations = 256;

thread_local FoldBudget* current = nullptr;

}  // namespace

FoldBudget::FoldBudget(size_t weight_bytes)
    : bytes_(kBytes + kCopiesOfWeights * static_cast<double>(weight_bytes)),
      operations_(kOperations + kCopiesOfWeights * static_cast<double>(weight_bytes)) {
  if (current == nullptr) current = this;
}

FoldBudget::~FoldBudget() {
  if (current == this) current = nullptr;
}

bool FoldBudget::pays_for(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  if (current == nullptr) return true;
  if (--current->calls_ < 0) return false;
  if (op.kernel == nullptr) return true;
  Layouts layouts;
  for (const Tensor& input : inputs) layouts.push_back(layout_of(input));
  const Operands operands = lay_out_operands(op, std::move(layouts), attrs);
  double bytes = 0;
  double operations = 0;
  for (const Layout& input : operands.inputs) operations += static_cast<double>(input.count());
  for (const Layout& output : operands.outputs) {
    bytes += static_cast<double>(output.bytes());
    operations += static_cast<double>(output.count());
  }
  if (op.multiply_adds != nullptr) operations += static_cast<double>(op.multiply_adds(operands));
  if (operations <= kFreeOperations) return true;
  if (bytes > current->bytes_ || operations > current->operations_) return false;
  current->bytes_ -= bytes;
  current->operations_ -= operations;
  return true;
}

bool surely_all(const Tensor& condition) {
  const Tensor answer = all(condition);
  return !is_traced(answer) && answer.item() != 0;
}

}  // namespace upslope
