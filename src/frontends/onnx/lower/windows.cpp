#include "core/dtype.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/conv/conv.h"
#include "ops/conv/pool.h"
#include "ops/creation.h"
#include "ops/layers/patches.h"
#include "ops/movement/movement.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/sequences.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

// With auto_pad, the output's size is fixed whatever ceil_mode says.
bool read_ceil_mode(const Node& node) {
  return node.flag("ceil_mode") && !node.text("auto_pad", "").starts_with("SAME");
}

Lowering global_pool(Reduction kind) {
  return one_output([kind](const Node& node) {
    const Tensor x = node.input(0);
    return reduce(kind, x, axis_range(2, x.rank()), true, x.dtype());
  });
}

Tensor lower_conv_transpose(const Node& node) {
  node.ignore({"kernel_shape"});
  const Tensor x = node.input(0);
  const Tensor weights = node.input(1);
  const Shape shape = weights.shape();
  if (shape.size() < 3) fail("the weights {} have no window axes", shape);
  const Shape window(shape.begin() + 2, shape.end());
  Sliding sliding = read_sliding(node, x.shape(), window);
  const Ints extra = node.integers("output_padding", Ints(window.size(), 0));
  const Ints wanted = node.integers("output_shape", Ints{});
  if (extra.size() != window.size() || (!wanted.empty() && wanted.size() < window.size())) {
    fail("output_padding and output_shape need an entry for each axis of the window {}", window);
  }
  const std::string mode = node.text("auto_pad", "NOTSET");
  for (size_t i = 0; i < window.size(); ++i) {
    const Dim size = x.shape()[i + 2];
    if (!wanted.empty() || mode.starts_with("SAME")) {
      const Dim whole =
          (size - 1) * sliding.strides[i] + (window[i] - 1) * sliding.dilations[i] + 1 + extra[i];
      const Dim total = whole - (wanted.empty() ? size * sliding.strides[i]
                                                : wanted[wanted.size() - window.size() + i]);
      sliding.pads_before[i] =
          mode == "SAME_UPPER" ? floor_div(max(total, 0), 2) : ceil_div(max(total, 0), 2);
      sliding.pads_after[i] = total - sliding.pads_before[i];
    }
    sliding.pads_after[i] = sliding.pads_after[i] - extra[i];
  }
  return conv_transpose(x, weights, node.optional_input(2), sliding, node.integer("group", 1));
}

Outputs lower_max_pool(const Node& node) {
  const Tensor x = node.input(0);
  const Tensor maxima = max_pool_of(node, x);
  const bool is_column_major = node.flag("storage_order");
  if (!node.has_output(1)) return {{maxima}};

  const Ints window = node.integers("kernel_shape");
  const Tensor places =
      max_pool_places(x, maxima, window, read_sliding(node, x.shape(), to_shape(window)));
  const Tensor planes = flatten(flatten(x, 2), 0, 1);
  Tensor chosen = flatten(flatten(places, 2), 0, 1);
  if (is_column_major) {
    const Shape shape = x.shape();
    const std::vector<Tensor> at = unravel(chosen, {shape.begin() + 2, shape.end()});
    chosen = 0;
    for (size_t i = at.size(); i-- > 0;) chosen = chosen * size_tensor(shape[i + 2]) + at[i];
  }
  return {{maxima},
          {reshape(chosen + positions_along(planes.dim(0), 0, 2) * size_tensor(planes.dim(1)),
                   maxima.shape())}};
}

Tensor lower_max_unpool(const Node& node) {
  const Tensor x = node.input(0);
  const Shape window = to_shape(node.integers("kernel_shape"));
  const Sliding sliding = read_sliding(node, x.shape(), window);
  Shape shape = x.shape();
  for (size_t i = 0; i < window.size(); ++i) {
    shape[i + 2] = (shape[i + 2] - 1) * sliding.strides[i] + window[i] - sliding.pads_before[i] -
                   sliding.pads_after[i];
  }
  if (!node.is_known(2)) fail("an output_shape that depends on data is not supported");
  if (node.has_input(2)) shape = node.sizes_input(2);
  const Tensor places = flatten(node.input(1));
  return reshape(scatter_slices(repeated(0, {product(shape)}, x.dtype()), {&places, 1}, flatten(x),
                                Combine::replace),
                 shape);
}

Tensor lower_col2im(const Node& node) {
  const Tensor columns = node.input(0);
  const Shape window = node.counts_input(2);
  const Tensor parts = split_axis(columns, 1, {-1, product(window)});
  Shape image = node.counts_input(1);
  image.insert(0, parts.dim(1));
  image.insert(0, parts.dim(0));
  return columns_to_image(parts, image, window, read_sliding(node, image, window));
}

Tensor lower_lp_pool(const Node& node, bool is_global) {
  const Tensor x = node.input(0);
  const double order =
      node.opset() < 2 ? node.real("p", 2) : static_cast<double>(node.integer("p", 2));
  const Tensor powers = pow(abs(cast(x, compute_type(x.dtype()))), order);
  const Ints window = is_global ? Ints{} : node.integers("kernel_shape");
  const Tensor sums =
      is_global ? sum(powers, axis_range(2, x.rank()), true)
                : sum_pool(powers, window, read_sliding(node, x.shape(), to_shape(window)),
                           read_ceil_mode(node));
  return cast(pow(sums, 1 / order), x.dtype());
}

Outputs lower_causal_conv(const Node& node) {
  const Tensor x = node.input(0);
  const Tensor weights = node.input(1);
  const int64_t dilation = node.integer("dilation", 1);
  const Dim history = (weights.dim(2) - 1) * dilation;
  const Tensor whole = node.has_input(3) ? cat({node.input(3), x}, 2) : pad_axis(x, 2, history, 0);
  const auto wide = [](const Tensor& t) { return cast(t, compute_type(t.dtype())); };
  // One extra element of padding lets an empty input through the convolution; it is cut off again.
  const Tensor y = narrow(conv(wide(whole), wide(weights), node.optional_input(2),
                               {{1}, {dilation}, {0}, {1}}, weights.size(0)),
                          2, 0, x.dim(2));
  const bool is_plain = node.choice("activation", {"none", "silu", "swish"}) == "none";
  return {{cast(is_plain ? y : silu(y), x.dtype())}, {narrow(whole, 2, x.dim(2), history)}};
}

}  // namespace

Tensor lower_conv(const Node& node) {
  const Tensor x = node.input(0);
  const Tensor weights = node.input(1);
  const Shape shape = weights.shape();
  if (shape.size() < 3) fail("the weights {} have no window axes", shape);
  const Shape window(shape.begin() + 2, shape.end());
  if (node.has("kernel_shape") && !may_be_equal(to_shape(node.integers("kernel_shape")), window)) {
    fail("the kernel_shape {} is not that of the weights {}", node.integers("kernel_shape"), shape);
  }
  return conv(x, weights, node.optional_input(2), read_sliding(node, x.shape(), window),
              node.integer("group", 1));
}

Tensor average_pool_of(const Node& node, const Tensor& x) {
  const Ints window = node.integers("kernel_shape");
  return avg_pool(x, window, read_sliding(node, x.shape(), to_shape(window)), read_ceil_mode(node),
                  node.flag("count_include_pad"));
}

Tensor max_pool_of(const Node& node, const Tensor& x) {
  const Ints window = node.integers("kernel_shape");
  return max_pool(x, window, read_sliding(node, x.shape(), to_shape(window)), read_ceil_mode(node));
}

Sliding read_sliding(const Node& node, const Shape& input, const Shape& window) {
  const size_t spatial = window.size();
  const Shape pads = to_shape(node.integers("pads", Ints(2 * spatial, 0)));
  if (input.size() != spatial + 2 || pads.size() != 2 * spatial) {
    fail("the window {} and the pads {} do not fit the input {}", window, pads, input);
  }
  Sliding sliding{node.integers("strides", Ints(spatial, 1)),
                  node.integers("dilations", Ints(spatial, 1)),
                  {pads.begin(), pads.begin() + spatial},
                  {pads.begin() + spatial, pads.end()}};
  if (sliding.strides.size() != spatial || sliding.dilations.size() != spatial) {
    fail("strides and dilations need an entry for each axis of the window {}", window);
  }
  const std::string mode = node.text("auto_pad", "NOTSET");
  if (mode == "NOTSET" || mode.empty()) return sliding;
  if (mode != "VALID" && mode != "SAME_UPPER" && mode != "SAME_LOWER") {
    fail("the auto_pad '{}' is unknown", mode);
  }
  for (size_t i = 0; i < spatial; ++i) {
    const Dim size = input[i + 2];
    const Dim extent = (ceil_div(size, sliding.strides[i]) - 1) * sliding.strides[i] +
                       (window[i] - 1) * sliding.dilations[i] + 1;
    const Dim total = mode == "VALID" ? 0 : max(extent - size, 0);
    sliding.pads_before[i] = mode == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
    sliding.pads_after[i] = total - sliding.pads_before[i];
  }
  return sliding;
}

void add_window_lowerings(Lowerings& table) {
  table["AveragePool"] =
      one_output([](const Node& node) { return average_pool_of(node, node.input(0)); });
  table["CausalConvWithState"] = lower_causal_conv;
  table["Col2Im"] = one_output(lower_col2im);
  table["Conv"] = one_output(lower_conv);
  table["ConvTranspose"] = one_output(lower_conv_transpose);
  table["GlobalAveragePool"] = global_pool(Reduction::mean);
  table["GlobalLpPool"] = one_output([](const Node& node) { return lower_lp_pool(node, true); });
  table["GlobalMaxPool"] = global_pool(Reduction::max);
  table["LpPool"] = one_output([](const Node& node) { return lower_lp_pool(node, false); });
  table["MaxPool"] = lower_max_pool;
  table["MaxUnpool"] = one_output(lower_max_unpool);
}

}  // namespace upslope::onnx
