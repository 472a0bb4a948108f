#include "frontends/caffe/layers.h"

#include <algorithm>

#include "core/text.h"
#include "upslope/ops.h"

namespace upslope::caffe {
namespace {

using onnx::Attributes;
using onnx::Name;
using Tops = std::vector<Blob>;

const Blob& bottom(const Layer& layer) { return layer.bottoms[0]; }
Tops same_rank(const Layer& layer, Name name) { return {{std::move(name), bottom(layer).rank}}; }
Name number(const Layer& layer, double value) { return layer.add.number(value, DType::float32); }

onnx::Names bottom_names(const Layer& layer) {
  onnx::Names names;
  for (const Blob& blob : layer.bottoms) names.push_back(blob.name);
  return names;
}

// The layer's `axis`, 1 by default. Older files call it `old_name`.
int64_t axis_of(const Layer& layer, std::string_view old_name = "axis") {
  const int64_t axis = layer.parameters.integer("axis", layer.parameters.integer(old_name, 1));
  return wrap_axis("axis", axis, bottom(layer).rank);
}

Tensor weights(const Layer& layer, size_t index, const Shape& shape) {
  if (index >= layer.weights.size()) {
    fail(
        "the weights file has {} blob(s) under that name, which is too few; give the .caffemodel "
        "of this network as --weight",
        layer.weights.size());
  }
  return with_context([] { return "its weights do not fit its settings"; },
                      [&] { return reshape(layer.weights[index], shape); });
}

// One value for each position along the axis, shaped to broadcast against the bottom.
Name weights_along(const Layer& layer, size_t index, int64_t axis) {
  Shape shape(std::max<int64_t>(bottom(layer).rank - axis, 1), 1);
  shape[0] = -1;
  return layer.add.constant(weights(layer, index, shape));
}

// A setting with one value for each spatial axis. The file gives either `name`, once or for each
// axis, or `stem`_h and `stem`_w.
Ints spatial(const Layer& layer, std::string_view name, const std::string& stem, int64_t fallback) {
  const Fields& fields = layer.parameters;
  const int64_t axes = std::max<int64_t>(bottom(layer).rank - 2, 0);
  const Ints listed = fields.integers(name);
  if (fields.has(stem + "_h") || fields.has(stem + "_w")) {
    if (!listed.empty()) fail("give either {0}, or {1}_h and {1}_w", name, stem);
    return {fields.integer(stem + "_h", fallback), fields.integer(stem + "_w", fallback)};
  }
  return listed.size() > 1 ? listed : Ints(axes, listed.empty() ? fallback : listed[0]);
}

Attributes window_attributes(const Layer& layer) {
  const Ints before = spatial(layer, "pad", "pad", 0);
  Ints pads = before;
  pads.append(before.begin(), before.end());
  return {{"kernel_shape", spatial(layer, "kernel_size", "kernel", 0)},
          {"strides", spatial(layer, "stride", "stride", 1)},
          {"pads", pads}};
}

template <bool IsTransposed>
Tops convolution(const Layer& layer) {
  const Fields& fields = layer.parameters;
  const int64_t outputs = fields.integer("num_output", 0);
  const int64_t groups = fields.integer("group", 1);
  if (outputs < 1 || groups < 1 || axis_of(layer) != 1)
    fail("it needs a num_output, a group of at least 1, and axis 1");
  Shape shape = IsTransposed ? Shape{-1, outputs / groups} : Shape{outputs, -1};
  for (const int64_t size : spatial(layer, "kernel_size", "kernel", 0)) shape.push_back(size);
  onnx::Names inputs{bottom(layer).name, layer.add.constant(weights(layer, 0, shape))};
  if (fields.flag("bias_term", true))
    inputs.push_back(layer.add.constant(weights(layer, 1, {outputs})));
  Attributes attributes = window_attributes(layer);
  attributes.push_back({"group", groups});
  attributes.push_back({"dilations", spatial(layer, "dilation", "dilation", 1)});
  return same_rank(layer, layer.add(IsTransposed ? "ConvTranspose" : "Conv", inputs, attributes));
}

// Caffe rounds the output size up. Its average counts the padding, but not the part of a window
// that extends beyond the padding.
Tops pooling(const Layer& layer) {
  const Fields& fields = layer.parameters;
  const bool is_max = fields.choice("pool", {"MAX", "AVE"}) == 0;
  const std::string op = is_max ? "MaxPool" : "AveragePool";
  Attributes attributes = window_attributes(layer);
  const bool is_floor = fields.choice("round_mode", {"CEIL", "FLOOR"}) == 1;
  const bool rounds_up = fields.flag("ceil_mode", true) && !is_floor;
  if (fields.flag("global_pooling", false))
    return same_rank(layer, layer.add("Global" + op, {bottom(layer).name}));
  attributes.push_back({"ceil_mode", int64_t{rounds_up ? 1 : 0}});
  if (!is_max) attributes.push_back({"count_include_pad", int64_t{1}});
  return same_rank(layer, layer.add(op, {bottom(layer).name}, attributes));
}

// Keeps the bottom's axes before `axis`, and reshapes the others to `rest`. To ONNX's Reshape, a
// size of 0 means the input's size.
Blob reshaped_from(const Layer& layer, int64_t axis, const Shape& rest) {
  Shape shape(axis, 0);
  shape.append(rest.begin(), rest.end());
  return {layer.add("Reshape", {bottom(layer).name, layer.add.sizes(shape)}), std::ssize(shape)};
}

Tops inner_product(const Layer& layer) {
  const int64_t outputs = layer.parameters.integer("num_output", 0);
  const Tensor matrix = layer.parameters.flag("transpose", false)
                            ? weights(layer, 0, {-1, outputs})
                            : transpose(weights(layer, 0, {outputs, -1}), 0, 1);
  Blob top = reshaped_from(layer, axis_of(layer), {-1});
  top.name = layer.add("MatMul", {top.name, layer.add.constant(matrix)});
  if (layer.parameters.flag("bias_term", true))
    top.name = layer.add("Add", {top.name, layer.add.constant(weights(layer, 1, {outputs}))});
  return {top};
}

Tops local_response(const Layer& layer) {
  const Fields& fields = layer.parameters;
  onnx::Writer& add = layer.add;
  const Name& x = bottom(layer).name;
  const int64_t size = fields.integer("local_size", 5);
  const float alpha = fields.real("alpha", 1);
  const float beta = fields.real("beta", 0.75);
  const float bias = fields.real("k", 1);
  if (fields.choice("norm_region", {"ACROSS_CHANNELS", "WITHIN_CHANNEL"}) == 0)
    return same_rank(
        layer, add("LRN", {x}, {{"size", size}, {"alpha", alpha}, {"beta", beta}, {"bias", bias}}));
  const Name mean = add("AveragePool", {add("Mul", {x, x})},
                        {{"kernel_shape", Ints(2, size)},
                         {"pads", Ints(4, size / 2)},
                         {"count_include_pad", int64_t{1}}});
  const Name base = add("Add", {add("Mul", {mean, number(layer, alpha)}), number(layer, 1)});
  return same_rank(layer, add("Mul", {x, add("Pow", {base, number(layer, -beta)})}));
}

// The first two blobs are running sums of the mean and the variance, and the third is their
// divisor.
Tops batch_norm(const Layer& layer) {
  layer.parameters.ignore("moving_average_fraction");
  if (!layer.parameters.flag("use_global_stats", !layer.is_training))
    fail("use_global_stats must be true outside training");
  const double count = weights(layer, 2, {}).item();
  const double normalizer = count == 0 ? 0 : 1 / count;
  const Tensor mean = weights(layer, 0, {-1}) * normalizer;
  onnx::Names inputs{bottom(layer).name};
  for (const Tensor& values :
       {ones(mean.shape()), zeros(mean.shape()), mean, weights(layer, 1, {-1}) * normalizer})
    inputs.push_back(layer.add.constant(values));
  return same_rank(layer, layer.add("BatchNormalization", inputs,
                                    {{"epsilon", layer.parameters.real("eps", 1e-5F)}}));
}

// The second operand of a Scale or Bias layer: the second bottom if there is one, else the first
// weight blob.
Name operand_of(const Layer& layer) {
  const int64_t axis = axis_of(layer);
  const int64_t axes = layer.parameters.integer("num_axes", 1);
  if (layer.bottoms.size() == 1) {
    if (axes != 0 && axes != 1) fail("num_axes must be 0 or 1");
    return weights_along(layer, 0, axis);
  }
  const Blob& other = layer.bottoms[1];
  const Ints added = axis_range(other.rank, std::max(other.rank, bottom(layer).rank - axis));
  return added.empty() ? other.name
                       : layer.add("Unsqueeze", {other.name, layer.add.sizes(to_shape(added))});
}

Tops bias(const Layer& layer) {
  return same_rank(layer, layer.add("Add", {bottom(layer).name, operand_of(layer)}));
}

// The bias has the shape of the factor.
Tops scale(const Layer& layer) {
  onnx::Writer& add = layer.add;
  const Name factor = operand_of(layer);
  const Name product = add("Mul", {bottom(layer).name, factor});
  if (!layer.parameters.flag("bias_term", false)) return same_rank(layer, product);
  const Name shift =
      layer.bottoms.size() == 1
          ? weights_along(layer, 1, axis_of(layer))
          : add("Reshape", {add.constant(weights(layer, 0, {-1})), add("Shape", {factor})});
  return same_rank(layer, add("Add", {product, shift}));
}

// From `axis` on, the first bottom is cut to the sizes of the second.
Tops crop(const Layer& layer) {
  onnx::Writer& add = layer.add;
  const auto& [x, rank] = bottom(layer);
  if (layer.bottoms.size() != 2 || layer.bottoms[1].rank != rank)
    fail("it needs two bottoms with the same number of axes");
  const int64_t axis = wrap_axis("axis", layer.parameters.integer("axis", 2), rank);
  Ints offsets = layer.parameters.integers("offset");
  if (offsets.size() < 2) offsets = Ints(rank - axis, offsets.empty() ? 0 : offsets[0]);
  if (std::ssize(offsets) != rank - axis ||
      std::ranges::any_of(offsets, [](int64_t offset) { return offset < 0; }))
    fail("it needs one offset of 0 or more, or one for each of the last {} axes", rank - axis);
  const Name starts = add.sizes(to_shape(offsets));
  const Name sizes = add("Shape", {layer.bottoms[1].name}, {{"start", axis}});
  const Name part = add("Slice", {x, starts, add("Add", {starts, sizes}),
                                  add.sizes(to_shape(axis_range(axis, rank)))});
  // Caffe refuses a crop that does not fit, but Slice would clip it. This Reshape fails in that
  // case, and its doc string goes into the error.
  const Name shape =
      add("Concat", {add("Shape", {x}, {{"end", axis}}), sizes}, {{"axis", int64_t{0}}});
  const Name checked = add("Reshape", {part, shape});
  add.last_node().set_doc_string("the crop must fit in the first bottom");
  return same_rank(layer, add("Identity", {checked}));
}

Tops eltwise(const Layer& layer) {
  layer.parameters.ignore("stable_prod_grad");
  const std::map<std::string, std::string> ops = {{"PROD", "Mul"}, {"0", "Mul"},   {"SUM", "Add"},
                                                  {"1", "Add"},    {"MAX", "Max"}, {"2", "Max"}};
  const auto op = ops.find(layer.parameters.text("operation", "SUM"));
  const std::vector<const TextField*> factors = layer.parameters.all("coeff");
  if (op == ops.end() || (!factors.empty() && factors.size() != layer.bottoms.size()))
    fail("the operation is PROD, SUM or MAX, with no coeff or one for each bottom");
  if (!factors.empty() && op->second != "Add") fail("only SUM takes a coeff");
  Name total;
  for (size_t i = 0; i < layer.bottoms.size(); ++i) {
    Name term = layer.bottoms[i].name;
    if (!factors.empty()) term = layer.add("Mul", {term, number(layer, factors[i]->real())});
    total = i == 0 ? term : layer.add(op->second, {total, term});
  }
  return same_rank(layer, total);
}

Tops slice(const Layer& layer) {
  const int64_t axis = axis_of(layer, "slice_dim");
  const Ints points = layer.parameters.integers("slice_point");
  onnx::Writer& add = layer.add;
  onnx::Names parts;
  if (points.empty()) {
    const auto count = static_cast<int64_t>(layer.top_count);
    parts = add.add_node("Split", {bottom(layer).name}, {{"axis", axis}, {"num_outputs", count}},
                         std::max<size_t>(count, 1));
  }
  for (size_t i = 0; !points.empty() && i <= points.size(); ++i) {
    parts.push_back(
        add("Slice", {bottom(layer).name, add.sizes({i == 0 ? 0 : points[i - 1]}),
                      add.sizes({i == points.size() ? INT64_MAX : points[i]}), add.sizes({axis})}));
  }
  Tops tops;
  for (const Name& part : parts) tops.push_back({part, bottom(layer).rank});
  return tops;
}

Tops power(const Layer& layer) {
  const Fields& fields = layer.parameters;
  const Name scaled =
      layer.add("Mul", {bottom(layer).name, number(layer, fields.real("scale", 1))});
  const Name base = layer.add("Add", {scaled, number(layer, fields.real("shift", 0))});
  return same_rank(layer, layer.add("Pow", {base, number(layer, fields.real("power", 1))}));
}

Tops unary(const Layer& layer, const char* op, const Attributes& attributes = {}) {
  return same_rank(layer, layer.add(op, {bottom(layer).name}, attributes));
}

Tops pass_through(const Layer& layer) { return {layer.top_count, bottom(layer)}; }

Tops dropout(const Layer& layer) {
  layer.parameters.ignore("dropout_ratio");
  if (layer.is_training) fail("dropout in the TRAIN phase is not supported; remove its phase");
  return pass_through(layer);
}

Tops permute(const Layer& layer) {
  Ints order = layer.parameters.integers("order");
  for (int64_t axis = 0; axis < bottom(layer).rank; ++axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  return unary(layer, "Transpose", {{"perm", order}});
}

}  // namespace

const LayerKind* find_layer_kind(std::string_view type) {
  using L = const Layer&;
  static const std::map<std::string, LayerKind> kinds = {
      {"absval", {"", [](L layer) { return unary(layer, "Abs"); }}},
      {"batchnorm", {"batch_norm_param", batch_norm}},
      {"bias", {"bias_param", bias, 2}},
      {"bnll", {"", [](L layer) { return unary(layer, "Softplus"); }}},
      {"concat",
       {"concat_param",
        [](L layer) {
          return same_rank(layer, layer.add("Concat", bottom_names(layer),
                                            {{"axis", axis_of(layer, "concat_dim")}}));
        },
        SIZE_MAX}},
      {"convolution", {"convolution_param", convolution<false>}},
      {"convolutiondepthwise", {"convolution_param", convolution<false>}},
      {"crop", {"crop_param", crop, 2}},
      {"deconvolution", {"convolution_param", convolution<true>}},
      {"depthwiseconvolution", {"convolution_param", convolution<false>}},
      {"dropout", {"dropout_param", dropout}},
      {"eltwise", {"eltwise_param", eltwise, SIZE_MAX}},
      {"elu",
       {"elu_param",
        [](L layer) {
          return unary(layer, "Elu", {{"alpha", layer.parameters.real("alpha", 1)}});
        }}},
      {"flatten",
       {"flatten_param",
        [](L layer) -> Tops {
          if (layer.parameters.integer("end_axis", -1) != -1) fail("end_axis must be -1");
          return {reshaped_from(layer, axis_of(layer), {-1})};
        }}},
      {"innerproduct", {"inner_product_param", inner_product}},
      {"lrn", {"lrn_param", local_response}},
      {"permute", {"permute_param", permute}},
      {"pooling", {"pooling_param", pooling}},
      {"power", {"power_param", power}},
      {"prelu",
       {"prelu_param",
        [](L layer) {
          layer.parameters.ignore("channel_shared");
          return same_rank(layer,
                           layer.add("PRelu", {bottom(layer).name, weights_along(layer, 0, 1)}));
        }}},
      {"relu",
       {"relu_param",
        [](L layer) {
          const float slope = layer.parameters.real("negative_slope", 0);
          return slope == 0 ? unary(layer, "Relu") : unary(layer, "LeakyRelu", {{"alpha", slope}});
        }}},
      {"relu6",
       {"relu6_param",
        [](L layer) {
          return same_rank(
              layer, layer.add("Clip", {bottom(layer).name, number(layer, 0), number(layer, 6)}));
        }}},
      {"reshape",
       {"reshape_param",
        [](L layer) -> Tops {
          const Fields& fields = layer.parameters;
          if (fields.integer("num_axes", -1) != -1) fail("num_axes must be -1");
          return {reshaped_from(
              layer, wrap_axis("axis", fields.integer("axis", 0), bottom(layer).rank + 1),
              to_shape(fields.block("shape").integers("dim")))};
        }}},
      {"scale", {"scale_param", scale, 2}},
      {"sigmoid", {"sigmoid_param", [](L layer) { return unary(layer, "Sigmoid"); }}},
      {"silence", {"", pass_through, SIZE_MAX}},
      {"slice", {"slice_param", slice}},
      {"softmax",
       {"softmax_param",
        [](L layer) { return unary(layer, "Softmax", {{"axis", axis_of(layer)}}); }}},
      {"split", {"", pass_through}},
      {"tanh", {"tanh_param", [](L layer) { return unary(layer, "Tanh"); }}}};
  std::string key = to_lower(type);
  std::erase(key, '_');
  const auto found = kinds.find(key);
  return found == kinds.end() ? nullptr : &found->second;
}

}  // namespace upslope::caffe
