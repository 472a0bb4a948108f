#include "ops/recurrent/recurrence.h"

#include "ops/gemm/matmul.h"
#include "ops/recurrent/step_loop.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

using Kind = RecurrentCell::Kind;

enum Input : uint8_t { kX, kInputWeights, kHiddenWeights, kInputBias, kHiddenBias, kState };

Tensor or_zeros(const Tensor& gradient, const Shape& shape, DType dtype) {
  return gradient.defined() ? gradient : zeros(shape, dtype);
}

// The loop takes a cell state of no columns from a cell that has none.
void append_state(Tensors& operands, const Tensors& state) {
  operands.append(state.begin(), state.end());
  if (state.size() == 1) operands.push_back(zeros({state[0].dim(0), 0}, state[0].dtype()));
}

}  // namespace

const Op kRecurrenceOp{
    .name = "recurrence",
    .min_inputs = kState + 1,
    .max_inputs = kState + 2,
    .body = [](TensorSpan inputs,
               const Attrs& attrs) { return Recurrence::of(inputs, attrs).forward(nullptr); },
};

Recurrence Recurrence::of(TensorSpan inputs, const Attrs& attrs) {
  return {.cell = {static_cast<Kind>(attrs.integer("kind")),
                   inputs[kInputWeights],
                   inputs[kHiddenWeights],
                   inputs[kInputBias],
                   inputs[kHiddenBias],
                   {}},
          .x = inputs[kX],
          .state = Tensors(inputs.begin() + kState, inputs.end()),
          .steps = {attrs.get<Shape>("batch_sizes"), attrs.integer("is_reversed") != 0}};
}

Tensors Recurrence::call() const {
  Tensors inputs{x, cell.input_weights, cell.hidden_weights, cell.input_bias, cell.hidden_bias};
  inputs.append(state.begin(), state.end());
  return upslope::call(kRecurrenceOp, inputs, step_loop::attributes_of(cell.kind, steps));
}

Tensors Recurrence::forward(Tensors* kept) const {
  const GradMode unrecorded(false);
  Tensors operands{pack_matmul_weights(cell.hidden_weights), cell.hidden_bias, cell.input_term(x)};
  append_state(operands, state);
  operands = step_loop::run(cell.kind, steps, std::move(operands), kept != nullptr);
  if (kept != nullptr) *kept = {operands[step_loop::kGates], operands[step_loop::kMemo]};
  Tensors results{operands[step_loop::kResult]};
  results.append(&operands[step_loop::kH], &operands[step_loop::kH + state.size()]);
  return results;
}

Tensors Recurrence::backward(TensorSpan kept, TensorSpan gradients,
                             std::span<const bool> needs) const {
  const Dim size = cell.size();
  const DType dtype = x.dtype();
  Tensors operands{pack_matmul_weights(transpose(cell.hidden_weights, 0, 1)), zeros({size}, dtype),
                   or_zeros(gradients[0], {x.dim(0), size}, dtype)};
  Tensors last;
  for (const Tensor& gradient : gradients.subspan(1))
    last.push_back(or_zeros(gradient, {steps.batch_sizes[0], size}, dtype));
  append_state(operands, last);
  operands.append(kept.begin(), kept.end());
  operands = step_loop::run(cell.kind, steps, std::move(operands), /*keeps=*/true);

  // The gradients of the two products. A GRU's reset gate scales only the hidden state's.
  const Tensor& hidden = operands[step_loop::kResult];
  const bool is_gru = cell.kind == Kind::gru;
  const Tensor input =
      is_gru ? cat({narrow(hidden, 1, 0, size * 2), operands[step_loop::kCandidate]}, 1) : hidden;
  Tensors results(kState);
  if (needs[kX]) results[kX] = matmul(input, cell.input_weights);
  if (needs[kInputWeights]) results[kInputWeights] = matmul(transpose(input, 0, 1), x);
  if (needs[kHiddenWeights]) {
    const Tensor old_states =
        narrow(operands[step_loop::kMemo], 1, size * int64_t{step_loop::kOldH}, size);
    results[kHiddenWeights] = matmul(transpose(hidden, 0, 1), old_states);
  }
  if (needs[kInputBias] || needs[kHiddenBias]) {
    results[kInputBias] = sum(input, {0});
    results[kHiddenBias] = is_gru ? sum(hidden, {0}) : results[kInputBias];
  }
  results.append(&operands[step_loop::kH], &operands[step_loop::kH + state.size()]);
  return results;
}

}  // namespace upslope
