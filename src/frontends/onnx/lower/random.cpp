#include "ops/random.h"

#include <bit>

#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/reduce/sequences.h"

namespace upslope::onnx {
namespace {

Tensor draw(const Node& node, const Shape& shape, DType dtype, bool is_normal = false) {
  std::optional<int64_t> seed;
  if (node.has("seed")) seed = std::bit_cast<int64_t>(node.real("seed"));
  return seed && !node.iterations().empty()
             ? random_values_in_loop(shape, dtype, is_normal, *seed, node.iterations())
             : random_values(shape, dtype, is_normal, seed);
}

Lowering random_lowering(bool is_normal) {
  return one_output([=](const Node& node) {
    const Tensor like = node.optional_input(0);
    const DType dtype = node.dtype("dtype", like.defined() ? like.dtype() : DType::float32);
    const Shape shape = like.defined() ? like.shape() : to_shape(node.integers("shape"));
    const Tensor values = draw(node, shape, dtype, is_normal);
    if (is_normal) return values * node.real("scale", 1) + node.real("mean", 0);
    return values * (node.real("high", 1) - node.real("low", 0)) + node.real("low", 0);
  });
}

Tensor lower_bernoulli(const Node& node) {
  const Tensor chances = widened(node.input(0));
  return cast(lt(draw(node, chances.shape(), chances.dtype()), chances),
              node.dtype("dtype", node.input(0).dtype()));
}

// A sample is the number of classes whose cumulative probability a uniform number reaches. In
// float32, the sums over a large vocabulary would lose its rare classes.
Tensor lower_multinomial(const Node& node) {
  const Tensor logits = node.input(0);
  if (logits.rank() != 2 || logits.dim(1) == 0)
    fail("the input {} must be [batch, classes], with at least one class", logits.shape());
  const int64_t count = node.integer("sample_size", 1);
  if (count < 1) fail("sample_size is {}, but must be positive", count);
  const DType dtype = node.dtype("dtype", DType::int32);
  if (dtype != DType::int32 && dtype != DType::int64)
    fail("the dtype is {}, not int32 or int64", dtype);
  const Tensor bounds =
      unsqueeze(scan(ScanKind::sum, softmax(cast(logits, DType::float64), 1), 1), 1);
  const Dim last = logits.dim(1) - 1;
  const Tensor points =
      draw(node, {logits.dim(0), count, 1}, DType::float64) * narrow(bounds, 2, last, 1);
  return cast(sum(le(narrow(bounds, 2, 0, last), points), {2}), dtype);
}

Outputs lower_dropout(const Node& node) {
  node.ignore({"ratio", "seed"});
  const Tensor x = node.input(0);
  const DType mask_type = node.opset() < 10 ? x.dtype() : DType::boolean;
  // Like ONNX's version converter, this takes a node with no is_test to be for inference.
  const Tensor is_training =
      node.scalar_input(2, node.opset() < 7 && !node.flag("is_test", /*fallback=*/true));
  if (is_traced(is_training) || is_training.item() != 0) {
    check(
        logical_or(logical_not(is_training), eq(node.scalar_input(1, node.real("ratio", 0.5)), 0)),
        "training mode is not supported; export the model in evaluation mode");
  }
  return {{x}, {repeated(1, x.shape(), mask_type)}};
}

}  // namespace

void add_random_lowerings(Lowerings& table) {
  table["Bernoulli"] = one_output(lower_bernoulli);
  table["Dropout"] = lower_dropout;
  table["Multinomial"] = one_output(lower_multinomial);
  table["RandomNormal"] = table["RandomNormalLike"] = random_lowering(true);
  table["RandomUniform"] = table["RandomUniformLike"] = random_lowering(false);
}

}  // namespace upslope::onnx
