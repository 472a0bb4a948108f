// The gradients of layer norm, batch norm and group norm.
#include "ops/reduce/normalization_gradients.h"

#include "autograd/gradients.h"
#include "ops/creation.h"
#include "ops/reduce/normalization.h"

namespace upslope::autograd {
namespace {

Tensors differentiate_normalize(const Call& call) {
  const auto backward = [attrs = call.attrs, bias = call.inputs[2].shape()](const Step& step) {
    const Tensor x = step.saved(0);
    const Tensors inputs{x,
                         step.saved(1),
                         repeated(0, bias, step.saved(2).dtype()),
                         step.saved(2),
                         step.saved(3),
                         step.grad()};
    return normalize_gradients(inputs, attrs);
  };
  // Run kNormalizeOp for a layer norm too, since it also returns the moments.
  Tensors results = Call{.op = kNormalizeOp, .inputs = call.inputs, .attrs = call.attrs}.run();
  call.record("NormalizeFunction", {results[0]},
              {call.inputs[0], call.inputs[1], results[1], results[2]}, backward);
  if (&call.op == &kLayerNormOp) results.resize(1);
  return results;
}

}  // namespace

void add_normalization_gradients(Formulas& formulas) {
  formulas.insert(
      {{&kLayerNormOp, differentiate_normalize}, {&kNormalizeOp, differentiate_normalize}});
}

}  // namespace upslope::autograd
