#include <algorithm>

#include "core/dtype.h"
#include "core/tensor.h"
#include "frontends/onnx/lowerings.h"
#include "ops/creation.h"
#include "ops/movement.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

// For an operator that only moves the elements of its first input. Those may be named sizes: their
// codes move like any other integers.
template <typename Move>
Lowering moving(Move move) {
  return [move](const Node& node) -> Outputs {
    const Operand& x = node.operand(0);
    const Tensor moved = move(node, x.tensor);
    if (!x.holds_sizes) return {{moved}};
    if (is_traced(moved)) return {{move(node, x.data())}};
    return {sizes_operand(Operand{moved, true}.sizes(), moved.sizes(), x.declared)};
  };
}

Shape required(const std::optional<Shape>& sizes, std::string_view name) {
  if (!sizes) fail("'{}' is missing", name);
  return *sizes;
}

Tensor lower_constant(const Node& node) {
  if (node.has("value_int")) return tensor<int64_t>({node.integer("value_int")}, {});
  if (node.has("value_float"))
    return tensor<float>({static_cast<float>(node.real("value_float"))}, {});
  if (node.has("value_floats")) return tensor(node.reals("value_floats"));
  if (node.has("value_ints")) {
    const Ints values = node.integers("value_ints");
    return tensor<int64_t>({values.begin(), values.end()});
  }
  if (!node.has("value")) fail("only dense constants of numbers are supported");
  return node.tensor("value");
}

Tensor lower_constant_of_shape(const Node& node) {
  const Tensor value = node.has("value") ? node.tensor("value") : tensor<float>({0});
  return repeated(reshape(value, {}), node.sizes_input(0), value.dtype());
}

Outputs lower_shape(const Node& node) {
  const Shape shape = node.operand(0).tensor.shape();
  const int64_t rank = std::ssize(shape);
  const auto bounded = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bounded(node.integer("start", 0));
  const int64_t end = std::max(start, bounded(node.integer("end", rank)));
  return {sizes_operand({shape.begin() + start, shape.begin() + end}, {end - start})};
}

Tensor lower_reshape(const Node& node, const Tensor& x) {
  Shape shape = node.sizes_input(1);
  const bool zero_copies = !node.flag("allowzero");
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (zero_copies && shape[axis] == 0) shape[axis] = x.dim(axis);
  }
  return reshape(x, shape);
}

Tensor lower_flatten(const Node& node, const Tensor& x) {
  const Shape shape = x.shape();
  const int64_t axis = node.integer("axis", 1);
  const Dim* cut = axis == x.rank() ? shape.end() : &shape[wrap_axis("flatten", axis, x.rank())];
  return reshape(x, {product({shape.begin(), cut}), product({cut, shape.end()})});
}

Tensor lower_squeeze(const Node& node, const Tensor& x) {
  Ints axes = to_sizes(node.sizes_from(1, "axes", 13).value_or(Shape{}));
  for (const int64_t axis : axes) {
    if (surely_differ(x.dim(axis), 1)) fail("axis {} of {} is not of size 1", axis, x.shape());
  }
  if (!axes.empty()) return squeeze(x, axes);
  if (!is_static(x.shape())) {
    fail("with no axes given, the result's rank depends on the sizes in {}; fix them with --shape",
         x.shape());
  }
  return squeeze(x, axis_range(0, x.rank()));
}

Tensor lower_unsqueeze(const Node& node, const Tensor& x) {
  const Ints axes = to_sizes(required(node.sizes_from(1, "axes", 13), "axes"));
  Shape shape = x.shape();
  for (const int64_t axis : wrap_axes("unsqueeze", axes, x.rank() + std::ssize(axes))) {
    shape.insert(axis, 1);
  }
  return reshape(x, shape);
}

Tensor lower_transpose(const Node& node, const Tensor& x) {
  Ints reversed = axis_range(0, x.rank());
  std::ranges::reverse(reversed);
  return permute(x, node.integers("perm", reversed));
}

Tensor lower_expand(const Node& node, const Tensor& x) {
  return expand(x, broadcast_shapes("expand", x.shape(), node.sizes_input(1)));
}

Tensor lower_slice(const Node& node, Tensor x) {
  const Shape starts = required(node.sizes_from(1, "starts", 10), "starts");
  const Shape ends = required(node.sizes_from(2, "ends", 10), "ends");
  const Shape axes =
      node.sizes_from(3, "axes", 10).value_or(to_shape(axis_range(0, std::ssize(starts))));
  const Shape steps = node.sizes_from(4, "steps", 10).value_or(Shape(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    fail("starts, ends, axes and steps must have one length");
  }
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t axis = axes[i].number();
    // Unlike Python, ONNX starts a backward slice from before the axis at its first element.
    const Dim start = surely_less(starts[i], 0) && surely_less(steps[i], 0)
                          ? max(max(starts[i], INT32_MIN), 0 - x.dim(axis))
                          : starts[i];
    x = slice(x, axis, start, ends[i], steps[i].number());
  }
  return x;
}

Tensor lower_gather(const Node& node, const Tensor& x) {
  const int64_t axis = node.integer("axis", 0);
  const Operand& indices = node.operand(1);
  if (indices.tensor.rank() == 0 && indices.is_known_sizes()) {
    return select(x, axis, indices.sizes()[0]);
  }
  return index_select(x, axis, indices.data());
}

Outputs lower_concat(const Node& node) {
  std::vector<Operand> parts;
  parts.reserve(node.input_count());
  for (size_t i = 0; i < node.input_count(); ++i) parts.push_back(node.operand(i));
  const auto named = std::ranges::find_if(parts, &Operand::holds_sizes);
  const bool joins_sizes =
      named != parts.end() && std::ranges::all_of(parts, &Operand::is_known_sizes);
  std::vector<Tensor> tensors;
  tensors.reserve(parts.size());
  for (const Operand& part : parts) {
    tensors.push_back(joins_sizes ? sizes_operand(part.sizes(), part.tensor.sizes()).tensor
                                  : part.data());
  }
  return {{cat(tensors, node.integer("axis")), joins_sizes,
           joins_sizes ? named->declared : DType::int64}};
}

Outputs lower_split(const Node& node) {
  const Tensor x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  const auto count = static_cast<int64_t>(node.output_count());
  if (count == 0 || node.integer("num_outputs", count) != count) {
    fail("num_outputs is not the number of outputs, {}", count);
  }
  Shape even(count, ceil_div(x.dim(axis), count));
  even.back() = x.dim(axis) - even[0] * (count - 1);
  Outputs outputs;
  for (const Tensor& part : split(x, node.sizes_from(1, "split", 13).value_or(even), axis)) {
    outputs.push_back({part});
  }
  return outputs;
}

Tensor lower_pad(const Node& node) {
  const std::string mode = node.text("mode", "constant");
  if (mode != "constant") fail("the mode '{}' is not supported", mode);
  const Tensor x = node.input(0);
  const Shape pads = required(node.sizes_from(1, "pads", 11), "pads");
  const Ints axes = node.has_input(3) ? to_sizes(node.sizes_input(3)) : axis_range(0, x.rank());
  if (pads.size() != 2 * axes.size()) fail("the pads {} do not fit the axes {}", pads, axes);
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[wrap_axis("pad", axes[i], x.rank())] = pads[i];
    after[wrap_axis("pad", axes[i], x.rank())] = pads[axes.size() + i];
  }
  return pad(x, before, after,
             node.has_input(2) ? reshape(node.input(2), {}) : Tensor(node.real("value", 0)));
}

}  // namespace

void add_shape_lowerings(Lowerings& table) {
  table["Concat"] = lower_concat;
  table["Constant"] = one_output(lower_constant);
  table["ConstantOfShape"] = one_output(lower_constant_of_shape);
  table["Expand"] = moving(lower_expand);
  table["Flatten"] = moving(lower_flatten);
  table["Gather"] = moving(lower_gather);
  table["Pad"] = one_output(lower_pad);
  table["Reshape"] = moving(lower_reshape);
  table["Shape"] = lower_shape;
  table["Size"] = [](const Node& node) {
    return Outputs{sizes_operand({product(node.operand(0).tensor.shape())}, {})};
  };
  table["Slice"] = moving(lower_slice);
  table["Split"] = lower_split;
  table["Squeeze"] = moving(lower_squeeze);
  table["Transpose"] = moving(lower_transpose);
  table["Unsqueeze"] = moving(lower_unsqueeze);
}

}  // namespace upslope::onnx
