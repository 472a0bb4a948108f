#include "ops/creation.h"

#include "core/dtype.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/control.h"
#include "ops/movement/rearrange.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

Tensor constant_from_numbers(const Node& node) {
  if (node.has("value_int")) return tensor<int64_t>({node.any_integer("value_int")}, {});
  if (node.has("value_float"))
    return tensor<float>({static_cast<float>(node.real("value_float"))}, {});
  if (node.has("value_floats")) return tensor(node.reals("value_floats"));
  if (node.has("value_ints")) {
    const Ints values = node.any_integers("value_ints");
    return tensor<int64_t>({values.begin(), values.end()});
  }
  fail("only dense constants of numbers are supported");
}

Outputs lower_constant(const Node& node) {
  return {node.has("value") ? node.tensor("value") : Operand{constant_from_numbers(node)}};
}

Outputs lower_constant_of_shape(const Node& node) {
  Operand value = node.has("value") ? node.tensor("value") : Operand{tensor<float>({0})};
  value.tensor = repeated(reshape(value.tensor, {}), node.counts_input(0), value.tensor.dtype());
  return {value};
}

Outputs lower_range(const Node& node) {
  node.ignore({"stash_type"});
  const Tensor start = node.scalar_input(0);
  const Tensor limit = node.scalar_input(1);
  const Tensor step = node.scalar_input(2);
  if (!is_traced(step) && step.item() == 0) fail("the step is 0");
  Dim count;
  if (node.is_known(0) && node.is_known(1) && !is_traced(step)) {
    const int64_t stride = node.sizes_input(2)[0].number();
    const Dim span = (node.sizes_input(1)[0] - node.sizes_input(0)[0]) * (stride > 0 ? 1 : -1);
    count = max(ceil_div(span, std::abs(stride)), 0);
  } else {
    const auto wide = [](const Tensor& x) {
      return cast(x, is_floating(x.dtype()) ? DType::float64 : DType::int64);
    };
    const Tensor steps = is_floating(step.dtype())
                             ? ceil((wide(limit) - wide(start)) / wide(step))
                             : -floor_divide(wide(start) - wide(limit), wide(step));
    count = read_sizes(cast(relu(steps), DType::int64))[0];
  }
  const DType compute = compute_type(start.dtype());
  return {
      {cast(arange(count, compute) * cast(step, compute) + cast(start, compute), start.dtype())}};
}

Tensor lower_eye_like(const Node& node) {
  const Tensor x = node.input(0);
  return cast(eq(diagonal_offsets(x), node.integer("k", 0)), node.dtype("dtype", x.dtype()));
}

Tensor lower_trilu(const Node& node) {
  return (node.flag("upper", true) ? triu : tril)(node.input(0), node.scalar_input(1, 0));
}

Tensor lower_one_hot(const Node& node) {
  const Tensor given = cast(node.input(0), DType::int64);
  const Dim depth = node.is_known(1) ? node.count_input(1)
                                     : read_sizes(cast(node.scalar_input(1), DType::int64))[0];
  const Tensor classes =
      node.opset() < 11 ? given : where(lt(given, 0), given + size_tensor(depth), given);
  const int64_t rank = given.rank() + 1;
  const int64_t axis = node.axis(-1, rank);
  const Tensor values = node.input(2);
  return where(eq(unsqueeze(classes, axis), positions_along(depth, axis, rank)),
               select(values, 0, 1), select(values, 0, 0));
}

}  // namespace

void add_creation_lowerings(Lowerings& table) {
  table["Constant"] = lower_constant;
  table["ConstantOfShape"] = lower_constant_of_shape;
  table["EyeLike"] = one_output(lower_eye_like);
  table["OneHot"] = one_output(lower_one_hot);
  table["Range"] = lower_range;
  table["Trilu"] = one_output(lower_trilu);
}

}  // namespace upslope::onnx
