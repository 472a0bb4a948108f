#include "ops/reduce/normalization.h"

#include <cmath>

#include "core/dtype.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/conv/pool.h"
#include "ops/creation.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

Outputs lower_batch_norm(const Node& node) {
  const Tensor x = node.input(0);
  const double epsilon = node.real("epsilon", 1e-5F);
  const double momentum = node.real("momentum", 0.9F);
  // Like ONNX's version converter, this takes a node with no is_test to be for inference.
  const bool asks_to_train = node.opset() < 7 && !node.flag("is_test", /*fallback=*/true);
  if (asks_to_train || (node.opset() < 14 && node.has_output(1))) {
    fail("training mode is not supported before opset 14; export the model in evaluation mode");
  }
  if (!node.flag("spatial", true)) {
    // Before opset 7 the parameters are vectors over the channels even so.
    const auto parameter = [&](size_t index) {
      const Tensor values = node.input(index);
      return values.rank() == 1 && x.rank() > 2 ? along_axis(values, 1, x.rank()) : values;
    };
    const Tensor scale = parameter(1) * rsqrt(parameter(4) + epsilon);
    return {{(x - parameter(3)) * scale + parameter(2)}};
  }
  if (!node.flag("training_mode")) {
    return {
        {batch_norm_with(x, node.input(1), node.input(2), node.input(3), node.input(4), epsilon)}};
  }
  Ints axes = axis_range(0, std::max<int64_t>(x.rank(), 2));
  axes.erase(1);
  const Tensor batch_mean = mean(widened(x), axes);
  const Tensor batch_variance = var(widened(x), axes, 0);
  const auto running = [&](const Tensor& old, const Tensor& now) {
    return cast(old * momentum + now * (1 - momentum), old.dtype());
  };
  return {{batch_norm_with(x, node.input(1), node.input(2), batch_mean, batch_variance, epsilon)},
          {running(node.input(3), batch_mean)},
          {running(node.input(4), batch_variance)}};
}

Outputs lower_layer_norm(const Node& node) {
  const Tensor x = node.input(0);
  const Ints axes =
      axis_range(wrap_axis("layer_norm", node.integer("axis", -1), x.rank()), x.rank());
  const double epsilon = node.real("epsilon", 1e-5F);
  const DType stashed = dtype_from(node.integer("stash_type", proto::TensorProto::FLOAT));
  const auto [mean, scale] = normalizing_moments(x, axes, epsilon);
  return {{layer_norm_over(x, axes, node.input(1), node.optional_input(2), epsilon)},
          {cast(mean, stashed)},
          {cast(scale, stashed)}};
}

Tensor lower_rms_norm(const Node& node) {
  node.ignore({"stash_type"});
  const Tensor x = node.input(0);
  const Ints axes = axis_range(node.axis(-1, x.rank()), x.rank());
  return rms_norm_over(x, axes, node.input(1), node.real("epsilon", 1e-5F), node.input(1).dtype());
}

Tensor lower_instance_norm(const Node& node) {
  return instance_norm(node.input(0), {}, {},
                       {.weight = node.input(1),
                        .bias = node.input(2),
                        .training = true,
                        .eps = node.real("epsilon", 1e-5F)});
}

// The scale and the bias have an entry for each group before opset 21, and for each channel since.
Tensor lower_group_norm(const Node& node) {
  node.ignore({"stash_type"});
  return normalize_groups(node.input(0), node.integer("num_groups"), node.input(1), node.input(2),
                          node.real("epsilon", 1e-5F));
}

Tensor lower_lp_norm(const Node& node) {
  const Tensor x = widened(node.input(0));
  const Ints axes{node.axis(-1, x.rank())};
  const int64_t order = node.integer("p", 2);
  if (order != 1 && order != 2) fail("p is {}, not 1 or 2", order);
  const Tensor norm = order == 1 ? sum(abs(x), axes, true) : sqrt(sum(square(x), axes, true));
  // A division by infinity gives the zeros that a zero norm calls for.
  return cast(x / where(eq(norm, 0), INFINITY, norm), node.input(0).dtype());
}

Tensor lower_mean_variance_norm(const Node& node) {
  const Tensor x = widened(node.input(0));
  const bool is_experimental = node.opset() < 9;
  const bool spans_channels = is_experimental && node.flag("across_channels");
  const Ints axes = node.integers("axes", spans_channels ? Ints{0, 1, 2, 3} : Ints{0, 2, 3});
  Tensor y = x - mean(x, axes, true);
  if (!is_experimental || node.flag("normalize_variance", true))
    y = y / (sqrt(var(x, axes, 0, true)) + node.real("epsilon", 1e-9));
  return cast(y, node.input(0).dtype());
}

Tensor lower_lrn(const Node& node) {
  const Tensor x = widened(node.input(0));
  const int64_t size = node.integer("size");
  const Tensor rows = transpose(flatten(square(x), 2), 1, 2);
  const Tensor sums = sum_pool(rows, {size}, {{1}, {1}, {(size - 1) / 2}, {size / 2}}, false);
  const Tensor base = reshape(transpose(sums, 1, 2), x.shape()) *
                          (node.real("alpha", 1e-4F) / static_cast<double>(size)) +
                      node.real("bias", 1);
  return cast(x * exp(log(base) * -node.real("beta", 0.75)), node.input(0).dtype());
}

}  // namespace

void add_normalization_lowerings(Lowerings& table) {
  table["BatchNormalization"] = lower_batch_norm;
  table["GroupNormalization"] = one_output(lower_group_norm);
  table["InstanceNormalization"] = one_output(lower_instance_norm);
  table["LRN"] = one_output(lower_lrn);
  table["LayerNormalization"] = lower_layer_norm;
  table["LpNormalization"] = one_output(lower_lp_norm);
  table["MeanVarianceNormalization"] = one_output(lower_mean_variance_norm);
  table["RMSNormalization"] = one_output(lower_rms_norm);
  table["SimplifiedLayerNormalization"] = one_output(lower_rms_norm);  // ONNX Runtime's name for it
}

}  // namespace upslope::onnx
