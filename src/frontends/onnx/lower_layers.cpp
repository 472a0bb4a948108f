#include "core/dtype.h"
#include "frontends/onnx/lowerings.h"
#include "ops/conv.h"
#include "ops/normalization.h"
#include "ops/pool.h"
#include "ops/reduce.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

Sliding read_sliding(const Node& node, const Tensor& x, const Shape& window) {
  const size_t spatial = window.size();
  const Shape pads = to_shape(node.integers("pads", Ints(2 * spatial, 0)));
  if (x.shape().size() != spatial + 2 || pads.size() != 2 * spatial) {
    fail("the window {} and the pads {} do not fit the input {}", window, pads, x.shape());
  }
  Sliding sliding{node.integers("strides", Ints(spatial, 1)),
                  node.integers("dilations", Ints(spatial, 1)),
                  {pads.begin(), pads.begin() + spatial},
                  {pads.begin() + spatial, pads.end()}};
  const std::string mode = node.text("auto_pad", "NOTSET");
  if (mode == "NOTSET" || mode.empty()) return sliding;
  if (mode != "VALID" && mode != "SAME_UPPER" && mode != "SAME_LOWER") {
    fail("the auto_pad '{}' is unknown", mode);
  }
  for (size_t i = 0; i < std::min({spatial, sliding.strides.size(), sliding.dilations.size()});
       ++i) {
    const Dim size = x.shape()[i + 2];
    const Dim reach = (ceil_div(size, sliding.strides[i]) - 1) * sliding.strides[i] +
                      (window[i] - 1) * sliding.dilations[i] + 1;
    const Dim total = mode == "VALID" ? 0 : max(reach - size, 0);
    sliding.pads_before[i] = mode == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
    sliding.pads_after[i] = total - sliding.pads_before[i];
  }
  return sliding;
}

Tensor lower_conv(const Node& node) {
  const Tensor x = node.input(0);
  const Tensor weights = node.input(1);
  const Shape shape = weights.shape();
  if (shape.size() < 3) fail("the weights {} have no window axes", shape);
  const Shape window(shape.begin() + 2, shape.end());
  if (node.has("kernel_shape") && !may_be_equal(to_shape(node.integers("kernel_shape")), window)) {
    fail("the kernel_shape {} is not that of the weights {}", node.integers("kernel_shape"), shape);
  }
  return conv(x, weights, node.optional_input(2), read_sliding(node, x, window),
              node.integer("group", 1));
}

// With auto_pad, the output's size is fixed whatever ceil_mode says.
bool read_ceil_mode(const Node& node) {
  return node.flag("ceil_mode") && !node.text("auto_pad", "").starts_with("SAME");
}

Tensor lower_max_pool(const Node& node) {
  node.ignore({"storage_order"});  // only for the second output
  const Tensor x = node.input(0);
  const Ints window = node.integers("kernel_shape");
  return max_pool(x, window, read_sliding(node, x, to_shape(window)), read_ceil_mode(node));
}

Tensor lower_average_pool(const Node& node) {
  const Tensor x = node.input(0);
  const Ints window = node.integers("kernel_shape");
  return avg_pool(x, window, read_sliding(node, x, to_shape(window)), read_ceil_mode(node),
                  node.flag("count_include_pad"));
}

Lowering global_pool(Reduction kind) {
  return one_output([kind](const Node& node) {
    const Tensor x = node.input(0);
    return reduce(kind, x, axis_range(2, x.rank()), true, x.dtype());
  });
}

Tensor lower_batch_norm(const Node& node) {
  node.ignore({"momentum"});
  if (node.flag("training_mode") || (node.opset() < 14 && node.output_count() > 1)) {
    fail("training mode is not supported; export the model in evaluation mode");
  }
  if (!node.flag("spatial", true)) fail("spatial=0 is not supported");
  return batch_norm(node.input(0), node.input(1), node.input(2), node.input(3), node.input(4),
                    node.real("epsilon", 1e-5F));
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

Outputs lower_cross_entropy(const Node& node) {
  const Tensor scores = node.input(0);
  return {{cross_entropy(scores, node.input(1),
                         {.weight = node.optional_input(2),
                          .ignore_index = node.integer("ignore_index", INT64_MIN),
                          .reduction = node.text("reduction", "mean")})},
          {log_softmax(scores, 1)}};
}

Tensor lower_gemm(const Node& node) {
  const auto matrix = [&](size_t index, const char* flag) {
    const Tensor x = node.input(index);
    return node.flag(flag) && x.rank() > 1 ? transpose(x, -2, -1) : x;
  };
  const auto scaled = [](const Tensor& x, double factor) { return factor == 1 ? x : x * factor; };
  const Tensor product = matmul(matrix(0, "transA"), matrix(1, "transB"));
  Tensor result = scaled(product, node.real("alpha", 1));
  if (const double beta = node.real("beta", 1); beta != 0 && node.has_input(2)) {
    result = result + scaled(node.input(2), beta);
  }
  return cast(result, product.dtype());
}

}  // namespace

void add_layer_lowerings(Lowerings& table) {
  table["AveragePool"] = one_output(lower_average_pool);
  table["BatchNormalization"] = one_output(lower_batch_norm);
  table["Conv"] = one_output(lower_conv);
  table["Gemm"] = one_output(lower_gemm);
  table["GlobalAveragePool"] = global_pool(Reduction::mean);
  table["GlobalMaxPool"] = global_pool(Reduction::max);
  table["LayerNormalization"] = lower_layer_norm;
  table["MatMul"] =
      one_output([](const Node& node) { return matmul(node.input(0), node.input(1)); });
  table["MaxPool"] = one_output(lower_max_pool);
  table["SoftmaxCrossEntropyLoss"] = lower_cross_entropy;
}

}  // namespace upslope::onnx
