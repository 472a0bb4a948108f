#include "ops/gemm/packing.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/problems.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {

Tensor pack_panels(const Tensor& weights) {
  const int64_t panels = ceil_div(weights.size(1), kPanelWidth);
  Shape after(weights.rank(), 0);
  after[1] = panels * kPanelWidth - weights.size(1);
  Shape shape = weights.shape();
  shape[1] = kPanelWidth;
  shape.insert(1, panels);
  const Tensor padded = pad(weights, Shape(weights.rank(), 0), after, 0);
  return contiguous(movedim(reshape(padded, shape), 2, -1));
}

Tensor unpack_panels(const Tensor& packed, Dim channels) {
  return narrow(flatten(movedim(packed, -1, 2), 1, 2), 1, 0, channels);
}

void check_fused_inputs(std::string_view op, std::span<const TensorType> inputs, const Attrs& attrs,
                        const TensorType& output) {
  const Shape& packed = inputs[1].shape;
  const Shape& bias = inputs[2].shape;
  const bool panels_fit = packed.back() == kPanelWidth && surely_less(0, packed[0]) &&
                          floor_div(bias[0], packed[0]) * packed[0] == bias[0] &&
                          packed[1] == ceil_div(floor_div(bias[0], packed[0]), kPanelWidth);
  if (!panels_fit) fail("{}: packed weights of {} do not hold {} channels", op, packed, bias[0]);

  TensorTypes operands{output};
  operands.append(inputs.begin() + kFusedInputs, inputs.end());
  const Shape joint =
      program_shape(*attrs.get<ProgramPtr>("epilogue"), operands, compute_type(output.dtype));
  if (!may_be_equal(joint, output.shape)) {
    fail("{}: the epilogue's inputs are {}, larger than the product, {}", op, joint, output.shape);
  }
}

Tensor apply_epilogue(const Tensor& product, const Tensor& bias, TensorSpan inputs,
                      const Attrs& attrs) {
  const Program& epilogue = *attrs.get<ProgramPtr>("epilogue");
  std::vector<Expr> arguments = input_exprs(epilogue.input_count());
  arguments[0] = arguments[0] + Expr::input(epilogue.input_count());
  Tensors operands{product};
  operands.append(inputs.begin() + kFusedInputs, inputs.end());
  operands.push_back(bias);
  return elementwise(make_program(epilogue.name(), epilogue.input_count() + 1, epilogue(arguments)),
                     operands, compute_type(product.dtype()), product.dtype());
}

std::string fused_label(std::string_view gemm, const Attrs& attrs) {
  const Program& epilogue = *attrs.get<ProgramPtr>("epilogue");
  return std::string(gemm) + (epilogue.is_identity() ? "" : "+" + epilogue.name());
}

}  // namespace upslope
