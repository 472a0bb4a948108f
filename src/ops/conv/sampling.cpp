#include "ops/conv/sampling.h"

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/cpu/conv/grid_sample.h"
#include "ops/conv/resample.h"
#include "ops/conv/window.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

TensorTypes grid_sample_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const auto& [dtype, x] = inputs[0];
  const Shape& grid = inputs[1].shape;
  const int64_t spatial = std::ssize(x) - 2;
  if (spatial < 1 || spatial > 4 || grid.size() != x.size() ||
      surely_differ(grid.back(), spatial) || surely_differ(grid[0], x[0])) {
    fail("the grid {} does not fit the input {}", grid, x);
  }
  const int64_t width = attrs.integer("width");
  const auto& padding = attrs.get<std::string>("padding");
  if ((width != 1 && width != 2 && width != 4) ||
      (padding != "zeros" && padding != "border" && padding != "reflection"))
    fail("grid_sample: the width {} or the padding '{}' is unknown", width, padding);
  Shape shape{x[0], x[1]};
  shape.append(grid.begin() + 1, grid.end() - 1);
  return {{dtype, shape}};
}

Tensor widened(const Tensor& x) { return cast(x, compute_type(floating_type(x.dtype()))); }

Tensors grid_sample_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor& x = inputs[0];
  const Tensor grid = widened(inputs[1]);
  const int64_t spatial = x.rank() - 2;
  const int64_t width = attrs.integer("width");
  const auto& padding = attrs.get<std::string>("padding");
  const double margin = attrs.integer("align_corners") != 0 ? 0 : 0.5;
  std::vector<std::vector<Tap>> axes;
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const Tensor last = cast(size_tensor(x.dim(axis + 2) - 1), grid.dtype());
    const Tensor span = last + 2 * margin;
    const auto apply_padding = [&](const Tensor& at) {
      if (padding == "zeros") return at;
      if (padding == "border") return clamp(at, 0, last);
      const Tensor phase = remainder(at + margin, maximum(2 * span, 1));
      return clamp(minimum(phase, 2 * span - phase) - margin, 0, last);
    };
    const Tensor at = (select(grid, -1, spatial - 1 - axis) + 1) / 2 * span - margin;
    axes.push_back(taps_around(width == 4 ? at : apply_padding(at), width));
    for (Tap& tap : axes.back()) tap.position = apply_padding(tap.position);
  }
  const Tensor batch = positions_along(x.dim(0), 0, spatial + 1);
  return {cast(movedim(sample_points(movedim(widened(x), 1, -1), {batch}, axes, add), -1, 1),
               x.dtype())};
}

KernelPtr grid_sample_kernel(const Operands& operands, const Attrs& attrs) {
  const auto& padding = attrs.get<std::string>("padding");
  return cpu::prepare_grid_sample({.width = attrs.integer("width"),
                                   .padding = padding == "zeros"    ? cpu::GridPadding::zeros
                                              : padding == "border" ? cpu::GridPadding::border
                                                                    : cpu::GridPadding::reflection,
                                   .aligns_corners = attrs.integer("align_corners") != 0},
                                  operands);
}

const Op kGridSampleOp{
    .name = "grid_sample",
    .min_inputs = 2,
    .attributes = {"width", "padding", "align_corners"},
    .shape_rule = grid_sample_rule,
    .body = grid_sample_body,
    .kernel = grid_sample_kernel,
    .output_order = prefer_channels_last,
};
const OpRegistration kRegistration{&kGridSampleOp};

}  // namespace

std::vector<Tap> taps_around(const Tensor& at, int64_t width) {
  if (width == 1) return {{round(at), 1}};
  std::vector<Tap> taps;
  for (int64_t step = 1 - width / 2; step <= width / 2; ++step) {
    const Tensor position = floor(at) + step;
    taps.push_back(
        {position, width == 2 ? linear_weight(position - at) : cubic_weight(position - at, -0.75)});
  }
  return taps;
}

Tensor sample_points(const Tensor& image, Tensors indices, std::span<const std::vector<Tap>> axes,
                     Tensor (*combine)(const Tensor&, const Tensor&), const Tensor& weight) {
  if (axes.empty()) {
    const Tensor factor = unsqueeze(cast(weight, image.dtype()), -1);
    return where(eq(factor, 0), 0, gather_slices(image, indices) * factor);
  }
  const Tensor last = size_tensor(image.dim(std::ssize(indices)) - 1);
  indices.push_back({});
  Tensor total;
  for (const Tap& tap : axes[0]) {
    indices.back() = clamp(cast(tap.position, DType::int64), 0, last);
    const Tensor term =
        sample_points(image, indices, axes.subspan(1), combine,
                      where(eq(tap.position, indices.back()), weight * tap.weight, 0.0));
    total = total.defined() ? combine(total, term) : term;
  }
  return total;
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, int64_t width, const std::string& padding,
                   bool aligns_corners) {
  return call_one(
      kGridSampleOp, {x, grid},
      {{"width", width}, {"padding", padding}, {"align_corners", int64_t{aligns_corners ? 1 : 0}}});
}

}  // namespace upslope
