#include "ops/conv/sampling.h"

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/cpu/conv/grid_sample.h"
#include "ops/conv/resample.h"
#include "ops/conv/window.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/weigh.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

void check_grid(const Shape& x, const Shape& grid) {
  const int64_t spatial = std::ssize(x) - 2;
  if (spatial < 1 || spatial > 4 || grid.size() != x.size() ||
      surely_differ(grid.back(), spatial) || surely_differ(grid[0], x[0])) {
    fail("grid_sample: the grid {} does not fit the input {}", grid, x);
  }
}

TensorTypes grid_sample_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const auto& [dtype, x] = inputs[0];
  const Shape& grid = inputs[1].shape;
  check_grid(x, grid);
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

// clamp(at, 0, last), but with no gradient at either bound, beyond which the image is flat.
Tensor clamp_to_image(const Tensor& at, const Tensor& last) {
  static const auto program = make_program<2>("clamp", [](const Expr& v, const Expr& bound) {
    return scalar::where(scalar::le(v, 0), 0, scalar::where(scalar::le(bound, v), bound, v));
  });
  return is_recorded({&at, 1}) ? elementwise(program, {at, last}, at.dtype()) : clamp(at, 0, last);
}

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
      if (padding == "border") return clamp_to_image(at, last);
      const Tensor phase = remainder(at + margin, maximum(2 * span, 1));
      return clamp_to_image(minimum(phase, 2 * span - phase) - margin, last);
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
  // The weight of the nearest is 1, but depends on `at` so that backward gives it zeros.
  if (width == 1) return {{round(at), is_recorded({&at, 1}) ? round(at) * 0 + 1 : Tensor(1)}};
  const Tensor below = floor(at);
  // Unlike linear_weight(), these have a slope where a point lies exactly on an element.
  if (width == 2) return {{below, below + 1 - at}, {below + 1, at - below}};
  std::vector<Tap> taps;
  for (int64_t step = -1; step <= 2; ++step)
    taps.push_back({below + step, cubic_weight(below + step - at, -0.75)});
  return taps;
}

Tensor sample_points(const Tensor& image, Tensors indices, std::span<const std::vector<Tap>> axes,
                     Tensor (*combine)(const Tensor&, const Tensor&), const Tensor& weight) {
  if (axes.empty())
    return weigh(gather_slices(image, indices), unsqueeze(cast(weight, image.dtype()), -1));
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

Tensor grid_sample(const Tensor& x, const Tensor& grid, const std::string& mode,
                   const std::string& padding, bool aligns_corners) {
  if (mode != "bilinear" && mode != "nearest" && mode != "bicubic")
    fail("grid_sample: the mode '{}' is not 'bilinear', 'nearest' or 'bicubic'", mode);
  if (padding != "zeros" && padding != "border" && padding != "reflection")
    fail("grid_sample: the padding_mode '{}' is not 'zeros', 'border' or 'reflection'", padding);
  if (!is_floating(x.dtype()) || !is_floating(grid.dtype()))
    fail("grid_sample: needs floats, not an input of {} and a grid of {}", x.dtype(), grid.dtype());
  check_grid(x.shape(), grid.shape());  // a recorded call runs the body, and not the shape rule
  const int64_t width = mode == "nearest" ? 1 : mode == "bilinear" ? 2 : 4;
  return grid_sample(x, grid, width, padding, aligns_corners);
}

Tensor affine_grid(const Tensor& theta, const Shape& size, bool aligns_corners, double lone) {
  const int64_t spatial = std::ssize(size) - 2;
  if (spatial < 1 || !is_floating(theta.dtype()) ||
      !may_be_equal(theta.shape(), {size[0], spatial, spatial + 1})) {
    fail(
        "affine_grid: for a size of [batch, channels] and n more, theta is floats of "
        "[batch, n, n + 1]; {} does not fit {} {}",
        size, theta.dtype(), theta.shape());
  }
  const Tensor maps = widened(theta);
  const Shape shape(size.begin() + 2, size.end());
  std::vector<Tensor> coordinates;
  for (int64_t axis = spatial - 1; axis >= 0; --axis) {
    const Tensor count = cast(size_tensor(shape[axis]), maps.dtype());
    const Tensor steps = 2 * cast(positions_along(shape[axis], axis, spatial), maps.dtype());
    coordinates.push_back(expand(aligns_corners
                                     ? where(eq(count, 1), lone, steps / maximum(count - 1, 1) - 1)
                                     : (steps + 1) / count - 1,
                                 shape));
  }
  coordinates.push_back(repeated(1, shape, maps.dtype()));
  const Tensor points = to_device(flatten(stack(coordinates, -1), 0, -2), device_of(theta));
  return cast(split_axis(matmul(points, transpose(maps, 1, 2)), 1, shape), theta.dtype());
}

}  // namespace upslope
