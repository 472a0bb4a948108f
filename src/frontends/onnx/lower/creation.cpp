#include "ops/creation.h"

#include <bit>

#include "core/dtype.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/control.h"
#include "ops/movement/rearrange.h"
#include "ops/random.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

Tensor lower_constant(const Node& node) {
  if (node.has("value_int")) return tensor<int64_t>({node.any_integer("value_int")}, {});
  if (node.has("value_float"))
    return tensor<float>({static_cast<float>(node.real("value_float"))}, {});
  if (node.has("value_floats")) return tensor(node.reals("value_floats"));
  if (node.has("value_ints")) {
    const Ints values = node.any_integers("value_ints");
    return tensor<int64_t>({values.begin(), values.end()});
  }
  if (!node.has("value")) fail("only dense constants of numbers are supported");
  return node.tensor("value");
}

Tensor lower_constant_of_shape(const Node& node) {
  const Tensor value = node.has("value") ? node.tensor("value") : tensor<float>({0});
  return repeated(reshape(value, {}), node.counts_input(0), value.dtype());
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

Lowering random_lowering(bool is_normal) {
  return one_output([=](const Node& node) {
    const Tensor like = node.optional_input(0);
    const DType dtype = node.dtype("dtype", like.defined() ? like.dtype() : DType::float32);
    std::optional<int64_t> seed;
    if (node.has("seed")) seed = std::bit_cast<int64_t>(node.real("seed"));
    const Shape shape = like.defined() ? like.shape() : to_shape(node.integers("shape"));
    const Tensor values =
        seed && !node.iterations().empty()
            ? random_values_in_loop(shape, dtype, is_normal, *seed, node.iterations())
            : random_values(shape, dtype, is_normal, seed);
    if (is_normal) return values * node.real("scale", 1) + node.real("mean", 0);
    return values * (node.real("high", 1) - node.real("low", 0)) + node.real("low", 0);
  });
}

}  // namespace

void add_creation_lowerings(Lowerings& table) {
  table["Constant"] = one_output(lower_constant);
  table["ConstantOfShape"] = one_output(lower_constant_of_shape);
  table["EyeLike"] = one_output(lower_eye_like);
  table["OneHot"] = one_output(lower_one_hot);
  table["RandomNormal"] = table["RandomNormalLike"] = random_lowering(true);
  table["RandomUniform"] = table["RandomUniformLike"] = random_lowering(false);
  table["Range"] = lower_range;
  table["Trilu"] = one_output(lower_trilu);
}

}  // namespace upslope::onnx
