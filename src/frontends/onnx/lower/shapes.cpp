#include <algorithm>

#include "core/dtype.h"
#include "core/tensor.h"
#include "frontends/onnx/lower/chooser.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/layers/pixel_shuffle.h"
#include "ops/movement/movement.h"
#include "ops/movement/rearrange.h"
#include "ops/reduce/sequences.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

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
  const bool zero_copies = !node.flag("allowzero");
  if (!node.is_known(1)) {
    Tensor sizes = node.input(1);
    Shape own = x.shape();
    own.resize(sizes.numel(), 0);
    if (zero_copies) sizes = where(eq(sizes, 0), sizes_tensor(own), sizes);
    const Tensor rest = floor_divide(size_tensor(product(x.shape())), maximum(abs(prod(sizes)), 1));
    return reshape(x, node.operand(1).with_hints(where(eq(sizes, -1), rest, sizes)));
  }
  Shape shape = required(node.sizes_from(1, "shape", 5), "shape");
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

bool is_one(const Node& node, const Tensor& x, int64_t axis) {
  const Dim size = x.dim(axis);
  if (size.is_number() || surely_not_negative(size - 2)) return size == 1;
  Chooser& chooser = node.chooser();
  return chooser.choose(chooser.ask(equality_of(size, 1), /*guess=*/false, axis),
                        eq(size_tensor(size), 1),
                        fmt::format("Squeeze drops axis {} of {} only if it is 1, and the compiled "
                                    "model does not fit the rank that this gives",
                                    axis, x.shape()));
}

Tensor lower_squeeze(const Node& node, const Tensor& x) {
  if (!node.is_known(1)) return reshape(x, shape_without(x.shape(), node.input(1)));
  const Ints axes = to_sizes(node.sizes_from(1, "axes", 13).value_or(Shape{}));
  for (const int64_t axis : axes) {
    if (surely_differ(x.dim(axis), 1)) fail("axis {} of {} is not of size 1", axis, x.shape());
  }
  if (!axes.empty()) return squeeze(x, axes);
  Ints ones;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (is_one(node, x, axis)) ones.push_back(axis);
  }
  return squeeze(x, ones);
}

Tensor lower_unsqueeze(const Node& node, const Tensor& x) {
  if (!node.is_known(1)) {
    const Tensor is_old = logical_not(axes_mask(node.input(1), x.rank() + node.input(1).numel()));
    Shape choices = x.shape();
    choices.insert(0, 1);
    const Tensor numbers = scan(ScanKind::sum, cast(is_old, DType::int64), 0) * is_old;
    return reshape(x, read_sizes(index_select(sizes_tensor(choices), 0, numbers)));
  }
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
  const Shape wanted = node.counts_input(1);
  const Shape shape = broadcast_shapes("expand", x.shape(), wanted);
  if (node.is_known(1)) return expand(x, shape);
  // Broadcasting assumes that a size read from data fits a fixed one. This expression equals the
  // fixed size only if it does (it is 1, or the same), so a wrong size fails when the model runs.
  Shape checked = shape;
  for (size_t back = 1; back <= wanted.size(); ++back) {
    const Dim size = *(wanted.end() - back);
    Dim& result = *(checked.end() - back);
    if (result.is_number()) result = size + (result - 1) * (1 - min(max(size - 1, 1 - size), 1));
  }
  return reshape(expand(x, checked), shape);
}

std::vector<std::optional<Dim>> hints_of(const std::vector<Operand>& parts) {
  constexpr int64_t kMaxAxes = 16;
  std::vector<std::optional<Dim>> hints;
  for (const Operand& part : parts) {
    if (part.tensor.rank() != 1 || !is_integer(part.tensor.dtype()) ||
        !surely_less(part.tensor.dim(0), kMaxAxes))
      return {};
    if (!part.is_known_sizes()) hints.resize(hints.size() + part.tensor.numel());
    for (const Dim size : part.is_known_sizes() ? part.sizes() : Shape{}) hints.emplace_back(size);
  }
  return hints;
}

// In opset 1, the counts that Tile and Split take have the type of the data, so they may be floats.
Shape counts_of_any_type(const Node& node, size_t index) {
  if (!is_floating(node.operand(index).tensor.dtype())) return node.counts_input(index);
  const Operand counts{cast(node.input(index), DType::int64)};
  return counts.is_known_sizes() ? counts.sizes() : read_sizes(counts.tensor);
}

// Before opset 6 it takes one count and its axis.
Tensor lower_tile_along_axis(const Node& node, const Tensor& x) {
  const Shape count = counts_of_any_type(node, 1);
  const Shape axis = counts_of_any_type(node, 2);
  if (count.size() != 1 || axis.size() != 1 || !is_static(axis))
    fail("before opset 6, the inputs must be one count and one constant axis");
  Shape times(x.rank(), 1);
  times[wrap_axis("tile", axis[0].number(), x.rank())] = count[0];
  return tile(x, times);
}

Tensor lower_tile(const Node& node, const Tensor& x) {
  if (node.opset() < 6) return lower_tile_along_axis(node, x);
  const Shape times = node.counts_input(1);
  if (std::ssize(times) != x.rank())
    fail("the repeats {} do not fit the input {}", times, x.shape());
  return tile(x, times);
}

template <decltype(&depth_to_space) Move>
Tensor lower_block_move(const Node& node) {
  return Move(node.input(0), node.integer("blocksize"),
              node.choice("mode", {"DCR", "CRD"}) == "DCR");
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
  const Tensor joined =
      cat(tensors, node.opset() < 4 ? node.integer("axis", 1) : node.integer("axis"));
  return {{joined, joins_sizes, joins_sizes ? named->declared : DType::int64, hints_of(parts)}};
}

Outputs lower_split(const Node& node) {
  const Tensor x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  const auto count = static_cast<int64_t>(node.output_count());
  if (count == 0 || node.integer("num_outputs", count) != count) {
    fail("num_outputs is not the number of outputs, {}", count);
  }
  // Each length that is data is a named size, and a sum of thousands would be too long an
  // expression.
  constexpr int64_t kMaxSummedLengths = 64;
  if (!node.is_known(1) && count > kMaxSummedLengths)
    return as_outputs(split_by_data(x, node.input(1), axis));
  Shape even(count, ceil_div(x.dim(axis), count));
  even.back() = x.dim(axis) - even[0] * (count - 1);
  Outputs outputs;
  const Shape lengths =
      node.has_input(1) ? (node.opset() < 2 ? counts_of_any_type(node, 1) : node.counts_input(1))
                        : node.sizes_from(1, "split", 13).value_or(even);
  for (const Tensor& part : split(x, lengths, axis)) {
    outputs.push_back({part});
  }
  return outputs;
}

}  // namespace

Shape required(const std::optional<Shape>& sizes, std::string_view name) {
  if (!sizes) fail("'{}' is missing", name);
  return *sizes;
}

Tensor axes_mask(const Tensor& axes, int64_t rank) {
  return scatter_slices(repeated(0, {rank}, DType::boolean), {&axes, 1}, true, Combine::replace);
}

Shape shape_without(const Shape& shape, const Tensor& axes) {
  const int64_t rank = std::ssize(shape);
  return read_sizes(index_select(sizes_tensor(shape), 0,
                                 argsort(axes_mask(axes, rank), 0, rank - axes.numel(), false)));
}

Tensor around_axis(const Tensor& x, const Tensor& axis) {
  const Tensor positions = arange(x.rank());
  const Tensor sides = sign(positions - index_select(positions, 0, reshape(axis, {})));
  return reshape(
      x, read_sizes(prod(where(eq(sides, positions_along(3, 0, 2) - 1), sizes_tensor(x.shape()), 1),
                         {1})));
}

void add_shape_lowerings(Lowerings& table) {
  table["Concat"] = lower_concat;
  table["DepthToSpace"] = one_output(lower_block_move<depth_to_space>);
  table["SpaceToDepth"] = one_output(lower_block_move<space_to_depth>);
  table["Tile"] = moving(lower_tile);
  table["Expand"] = moving(lower_expand);
  table["Flatten"] = moving(lower_flatten);
  table["Reshape"] = moving(lower_reshape);
  table["Shape"] = lower_shape;
  table["Size"] = [](const Node& node) {
    return Outputs{sizes_operand({product(node.operand(0).tensor.shape())}, {})};
  };
  table["Split"] = lower_split;
  table["Squeeze"] = moving(lower_squeeze);
  table["Transpose"] = moving(lower_transpose);
  table["Unsqueeze"] = moving(lower_unsqueeze);
}

}  // namespace upslope::onnx
