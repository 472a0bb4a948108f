#include <algorithm>

#include "core/dtype.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "ops/movement/padding.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

// The values for these axes, as a list for all axes.
Tensor for_all_axes(const Tensor& values, const Tensor& axes, const Tensor& others) {
  return scatter_slices(others, {&axes, 1}, values, Combine::replace);
}

// For starts, ends, axes or steps that depend on data.
Tensor slice_by_data(const Node& node, const Tensor& x) {
  const auto list = [&](size_t index) { return cast(node.input(index), DType::int64); };
  const int64_t count = node.input(1).numel();
  Tensor axes = node.has_input(3) ? list(3) : arange(count);
  Tensor steps =
      node.has_input(4) ? clamp(list(4), -INT32_MAX, INT32_MAX) : ones({count}, DType::int64);
  const Tensor sizes = index_select(sizes_tensor(x.shape()), 0, axes);
  const Tensor lowest = minimum(sign(steps), 0);
  const auto from_front = [&](const Tensor& position) {
    return where(lt(position, 0), position + sizes, position);
  };
  Tensor firsts = relu(minimum(from_front(list(1)), sizes + lowest));
  const Tensor stops = clamp(from_front(list(2)), lowest, sizes + lowest);
  Tensor lengths = clamp(-floor_divide(firsts - stops, steps), 0, sizes);
  if (is_traced(axes)) {
    firsts = for_all_axes(firsts, axes, zeros({x.rank()}, DType::int64));
    lengths = for_all_axes(lengths, axes, sizes_tensor(x.shape()));
    steps = for_all_axes(steps, axes, ones({x.rank()}, DType::int64));
    axes = arange(x.rank());
  }
  const Shape listed = read_integers(axes);
  const Shape read[] = {read_sizes(firsts), read_sizes(lengths), read_integers(steps)};
  Shape whole[] = {Shape(x.rank(), 0), x.shape(), Shape(x.rank(), 1)};
  for (size_t i = 0; i < 3; ++i) {
    if (read[i].size() != listed.size()) fail("starts, ends, axes and steps must have one length");
    for (size_t j = 0; j < listed.size(); ++j)
      whole[i][wrap_axis("slice", listed[j].number(), x.rank())] = read[i][j];
  }
  return call_one(kSliceOp, {x}, {{"starts", whole[0]}, {"shape", whole[1]}, {"steps", whole[2]}});
}

Tensor lower_gather(const Node& node, const Tensor& x) {
  const int64_t axis = node.integer("axis", 0);
  const Operand& indices = node.operand(1);
  if (indices.tensor.rank() == 0 && indices.is_known_sizes()) {
    return select(x, axis, indices.sizes()[0]);
  }
  return index_select(x, axis, indices.data());
}

Tensor lower_pad(const Node& node) {
  const Tensor x = node.input(0);
  const int64_t rank = x.rank();
  Shape before(rank, 0);
  Shape after(rank, 0);
  if (node.is_known(3)) {
    const char* name = node.opset() < 2 ? "paddings" : "pads";
    const Shape pads = required(node.sizes_from(1, name, 11), name);
    const Ints axes = node.has_input(3) ? to_sizes(node.sizes_input(3)) : axis_range(0, rank);
    if (pads.size() != 2 * axes.size()) fail("the pads {} do not fit the axes {}", pads, axes);
    for (size_t i = 0; i < axes.size(); ++i) {
      before[wrap_axis("pad", axes[i], rank)] = pads[i];
      after[wrap_axis("pad", axes[i], rank)] = pads[axes.size() + i];
    }
  } else {
    const Tensor pads = reshape(node.input(1), {2, -1});
    before =
        read_integers(for_all_axes(select(pads, 0, 0), node.input(3), zeros({rank}, DType::int64)));
    after =
        read_integers(for_all_axes(select(pads, 0, 1), node.input(3), zeros({rank}, DType::int64)));
  }
  const Tensor value = node.scalar_input(2, node.real("value", 0));
  const std::string mode = node.choice("mode", {"constant", "edge", "reflect", "wrap"});
  if (mode == "constant") return pad(x, before, after, value);
  if (mode == "edge") return pad_edges(x, before, after, PadMode::edge);
  return pad_edges(x, before, after, mode == "wrap" ? PadMode::wrap : PadMode::reflect);
}

Tensor lower_center_crop_pad(const Node& node) {
  Tensor x = node.input(0);
  const Ints axes = node.integers("axes", axis_range(0, x.rank()));
  const Shape sizes = node.counts_input(1);
  if (sizes.size() != axes.size()) fail("the shape {} does not fit the axes {}", sizes, axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.dim(axes[i]);
    const Dim before = floor_div(max(growth, 0), 2) - floor_div(max(0 - growth, 0), 2);
    x = pad_axis(x, axes[i], before, growth - before);
  }
  return x;
}

// The last axis of `indices` lists coordinates.
Tensors coordinates_in(const Tensor& indices, int64_t batch_axes) {
  Tensors coordinates;
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    coordinates.push_back(positions_along(indices.dim(axis), axis, indices.rank() - 1));
  }
  for (int64_t i = 0; i < indices.size(-1); ++i) coordinates.push_back(select(indices, -1, i));
  return coordinates;
}

Tensor lower_gather_nd(const Node& node) {
  const int64_t batch_axes = node.integer("batch_dims", 0);
  if (batch_axes < 0 || batch_axes >= node.input(1).rank()) fail("batch_dims is out of range");
  return gather_slices(node.input(0), coordinates_in(node.input(1), batch_axes));
}

Tensor scatter_at(const Node& node, const Tensors& indices) {
  const std::map<std::string, Combine> modes = {{"none", Combine::replace},
                                                {"add", Combine::add},
                                                {"mul", Combine::multiply},
                                                {"min", Combine::min},
                                                {"max", Combine::max}};
  return scatter_slices(node.input(0), indices, node.input(2),
                        modes.at(node.choice("reduction", {"none", "add", "mul", "min", "max"})));
}

Tensor lower_tensor_scatter(const Node& node) {
  const Tensor cache = node.input(0);
  const Tensor update = node.input(1);
  const int64_t axis = node.axis(-2, cache.rank());
  Tensor places = arange(update.dim(axis));
  if (node.has_input(2)) places = places + unsqueeze(node.input(2), 1);
  if (node.choice("mode", {"linear", "circular"}) == "circular")
    places = remainder(places, size_tensor(cache.dim(axis)));
  const Tensors indices{positions_along(cache.dim(0), 0, 2), places};
  return movedim(
      scatter_slices(movedim(cache, axis, 1), indices, movedim(update, axis, 1), Combine::replace),
      1, axis);
}

Tensor lower_reverse_sequence(const Node& node) {
  const Tensor x = node.input(0);
  const int64_t time = node.integer("time_axis", 0);
  if (time + node.integer("batch_axis", 1) != 1) fail("the time and batch axes must be 0 and 1");
  const Tensor batches = transpose(x, time, 1);
  const Tensor lengths = unsqueeze(node.input(1), 1);
  const Tensor steps = arange(batches.dim(1));
  const Tensors indices{positions_along(batches.dim(0), 0, 2),
                        where(lt(steps, lengths), lengths - 1 - steps, steps)};
  return transpose(gather_slices(batches, indices), time, 1);
}

}  // namespace

Tensor lower_slice(const Node& node, Tensor x, int64_t moved_in) {
  if (!std::ranges::all_of(Ints{1, 2, 3, 4}, [&](size_t index) { return node.is_known(index); }))
    return slice_by_data(node, x);
  const Shape starts = required(node.sizes_from(1, "starts", moved_in), "starts");
  const Shape ends = required(node.sizes_from(2, "ends", moved_in), "ends");
  const Shape axes =
      node.sizes_from(3, "axes", moved_in).value_or(to_shape(axis_range(0, std::ssize(starts))));
  const Shape steps = node.sizes_from(4, "steps", moved_in).value_or(Shape(starts.size(), 1));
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

void add_indexing_lowerings(Lowerings& table) {
  table["CenterCropPad"] = one_output(lower_center_crop_pad);
  table["Gather"] = moving(lower_gather);
  table["GatherElements"] = one_output([](const Node& node) {
    return gather(node.input(0), node.integer("axis", 0), node.input(1));
  });
  table["GatherND"] = one_output(lower_gather_nd);
  table["Pad"] = one_output(lower_pad);
  table["ReverseSequence"] = one_output(lower_reverse_sequence);
  table["Scatter"] = table["ScatterElements"] = one_output([](const Node& node) {
    return scatter_at(node, element_indices(node.input(0), node.integer("axis", 0), node.input(1)));
  });
  table["ScatterND"] = one_output(
      [](const Node& node) { return scatter_at(node, coordinates_in(node.input(1), 0)); });
  table["Slice"] =
      moving([](const Node& node, const Tensor& x) { return lower_slice(node, x, 10); });
  table["TensorScatter"] = one_output(lower_tensor_scatter);
}

}  // namespace upslope::onnx
