// Operators that read an image at computed points.
#include "ops/conv/sampling.h"

#include "core/dtype.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "graph/control_flow.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

Tensor lower_grid_sample(const Node& node) {
  const std::string mode =
      node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  return grid_sample(node.input(0), node.input(1),
                     mode == "nearest"          ? 1
                     : mode.ends_with("linear") ? 2
                                                : 4,
                     node.choice("padding_mode", {"zeros", "border", "reflection"}),
                     node.flag("align_corners"));
}

Tensor lower_affine_grid(const Node& node) {
  return affine_grid(node.input(0), node.counts_input(1), node.flag("align_corners"), /*lone=*/-1);
}

// One region in each iteration, since the number of samples may differ between them.
Tensor lower_roi_align(const Node& node) {
  const Tensor image = movedim(widened(node.input(0)), 1, -1);
  const bool is_centred =
      node.opset() >= 16 && node.choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Tensor corners =
      widened(node.input(1)) * node.real("spatial_scale", 1) - (is_centred ? 0.5 : 0.0);
  const Ints bins{node.integer("output_height", 1), node.integer("output_width", 1)};
  const int64_t ratio = node.integer("sampling_ratio", 0);
  const bool is_max = node.choice("mode", {"avg", "max"}) == "max";

  const auto pool_region = [&](const Tensor& region, const LoopState&) {
    const Tensor box = index_select(corners, 0, region);
    std::vector<std::vector<Tap>> axes;
    Shape parts;
    for (int64_t axis = 0; axis < 2; ++axis) {
      const Tensor start = select(box, 0, 1 - axis);
      const Tensor span = select(box, 0, 3 - axis) - start;
      const Tensor bin = (is_centred ? span : maximum(span, 1)) / bins[axis];
      const Dim samples = ratio > 0 ? ratio : read_sizes(cast(relu(ceil(bin)), DType::int64))[0];
      const Tensor at =
          start + (cast(positions_along(samples * bins[axis], axis, 2), box.dtype()) + 0.5) * bin /
                      size_tensor(samples);
      const Tensor size = size_tensor(image.dim(axis + 1));
      const Tensor is_near = logical_and(ge(at, -1), le(at, size));
      axes.push_back(taps_around(where(is_near, clamp(at, 0, size - 1), -2), 2));
      parts.push_back(bins[axis]);
      parts.push_back(samples);
    }
    parts.push_back(image.dim(-1));
    const Tensor values = reshape(sample_points(image, {index_select(node.input(2), 0, region)},
                                                axes, is_max ? maximum : add),
                                  parts);
    const Tensor count = size_tensor(parts[1] * parts[3]);
    const Tensor pooled = is_max ? amax(values, {1, 3}) : sum(values, {1, 3}) / count;
    return LoopState{.stacked = {where(eq(count, 0), 0, pooled)}};
  };
  return cast(movedim(trace_counted_loop(corners.dim(0), {}, pool_region).stacked[0], -1, 1),
              node.input(0).dtype());
}

// The samples for each tap are gathered, and then multiplied by the weights.
Tensor lower_deform_conv(const Node& node) {
  node.ignore({"kernel_shape"});
  const Tensor x = widened(node.input(0));
  const Tensor weights = node.input(1);
  if (x.rank() != 4 || weights.rank() != 4) fail("only two spatial axes are supported");
  const Shape window{weights.dim(2), weights.dim(3)};
  const Sliding sliding = read_sliding(node, x.shape(), window);
  const int64_t offset_groups = node.integer("offset_group", 1);
  const Tensor offsets =
      split_axis(widened(node.input(2)), 1, {offset_groups, window[0], window[1], 2});
  std::vector<std::vector<Tap>> axes;
  for (int64_t axis = 0; axis < 2; ++axis) {
    const Tensor usual =
        positions_along(window[axis], 2 + axis, 6) * sliding.dilations[axis] +
        positions_along(offsets.dim(5 + axis), 4 + axis, 6) * sliding.strides[axis] -
        size_tensor(sliding.pads_before[axis]);
    axes.push_back(taps_around(select(offsets, 4, axis) + usual, 2));
  }
  const Tensor image = movedim(split_axis(x, 1, {offset_groups, -1}), 2, -1);
  const Tensor mask = node.has_input(4) ? split_axis(widened(node.input(4)), 1,
                                                     {offset_groups, window[0], window[1]})
                                        : 1;
  const Tensor samples =
      sample_points(image, {positions_along(x.dim(0), 0, 6), positions_along(offset_groups, 1, 6)},
                    axes, add, mask);
  const int64_t groups = node.integer("group", 1);
  const Tensor columns =
      reshape(movedim(samples, -1, 2), {x.dim(0), groups, -1, offsets.dim(5) * offsets.dim(6)});
  Tensor y = reshape(matmul(split_axis(flatten(weights, 1), 0, {groups, -1}), columns),
                     {x.dim(0), weights.dim(0), offsets.dim(5), offsets.dim(6)});
  if (node.has_input(3)) y = y + along_axis(node.input(3), 1, 4);
  return cast(y, weights.dtype());
}

}  // namespace

void add_resampling_lowerings(Lowerings& table) {
  table["AffineGrid"] = one_output(lower_affine_grid);
  table["DeformConv"] = one_output(lower_deform_conv);
  table["GridSample"] = one_output(lower_grid_sample);
  table["Resize"] = table["Upsample"] = one_output(lower_resize);
  table["RoiAlign"] = one_output(lower_roi_align);
}

}  // namespace upslope::onnx
