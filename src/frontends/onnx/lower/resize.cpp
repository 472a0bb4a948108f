#include "core/dtype.h"
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/control.h"
#include "ops/conv/resample.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

// Scales are float32, so coordinates are too, as ONNX Runtime's are.
Tensor as_float(const Tensor& x) { return cast(x, DType::float32); }
Tensor as_float(Dim size) { return as_float(size_tensor(size)); }

// An exact ratio of int64 tensors. The denominator is positive.
struct Fraction {
  Tensor numerator;
  Tensor denominator;
};

struct Axis {
  int64_t axis = 0;
  Dim from;
  Dim to;
  Tensor scale;
  Tensor exact_to;                     // from * scale, before rounding
  Tensor region;                       // start and end, as shares of the axis
  std::optional<Fraction> exact_step;  // 1 / scale, where sizes give it
};

bool is_given(const Node& node, size_t index) {
  return node.has_input(index) && product(node.operand(index).tensor.shape()) != 0;
}

Dim scaled_size(Dim size, const Tensor& scale) {
  if (!is_traced(scale)) {
    const double factor = scale.item();
    if (!(factor > 0 && factor < 0x1p40)) fail("the scale {} is out of range", factor);
    constexpr int64_t kFinest = 64;  // such fractions multiply exactly
    if (const auto steps = static_cast<int64_t>(factor * kFinest);
        static_cast<double>(steps) == factor * kFinest) {
      return floor_div(size * steps, kFinest);
    }
  }
  return read_sizes(cast(as_float(size) * scale, DType::int64))[0];
}

void keep_aspect_ratio(std::vector<Axis>& axes, bool may_be_smaller) {
  Tensor scale = axes[0].scale;
  Fraction step = *axes[0].exact_step;
  for (const Axis& axis : axes) {
    scale = (may_be_smaller ? minimum : maximum)(scale, axis.scale);
    const auto& [from, to] = *axis.exact_step;
    const Tensor wins = (may_be_smaller ? gt : lt)(from * step.denominator, step.numerator * to);
    step = {where(wins, from, step.numerator), where(wins, to, step.denominator)};
  }
  for (Axis& axis : axes) {
    axis.scale = scale;
    axis.exact_step = step;
    axis.exact_to = as_float(axis.from) * scale;
    axis.to = read_sizes(cast(axis.exact_to + 0.5, DType::int64))[0];
  }
}

Tensor read_scales(const Node& node) {
  if (node.has("scales")) return tensor(node.reals("scales"));
  if (node.opset() >= 7) return node.input(node.opset() < 11 ? 1 : 2);
  return tensor<float>({1, 1, static_cast<float>(node.real("height_scale")),
                        static_cast<float>(node.real("width_scale"))});
}

std::vector<Axis> read_axes(const Node& node, bool is_cropped) {
  const Tensor x = node.input(0);
  const Ints listed = node.integers("axes", axis_range(0, x.rank()));
  const int64_t count = std::ssize(listed);
  const Shape sizes = is_given(node, 3) ? node.counts_input(3) : Shape{};
  const Tensor scales = sizes.empty() ? read_scales(node) : Tensor();
  if (count == 0 || (sizes.empty() ? scales.numel() : std::ssize(sizes)) != count) {
    fail("the scales or the sizes must have an entry for each of {} axes", count);
  }
  std::vector<Axis> axes;
  for (int64_t i = 0; i < count; ++i) {
    Axis axis{wrap_axis("resize", listed[i], x.rank()), x.dim(listed[i])};
    if (sizes.empty()) {
      axis.scale = as_float(select(scales, 0, i));
      axis.to = scaled_size(axis.from, axis.scale);
      axis.exact_to = as_float(axis.from) * axis.scale;
    } else {
      axis.to = sizes[i];
      axis.exact_to = as_float(axis.to);
      axis.scale = axis.to == axis.from ? as_float(Dim(1)) : axis.exact_to / as_float(axis.from);
      axis.exact_step = {size_tensor(axis.from), size_tensor(max(axis.to, 1))};
    }
    if (is_cropped) axis.region = as_float(select(reshape(node.input(1), {2, count}), 1, i));
    axes.push_back(axis);
  }
  const std::string policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy != "stretch" && !sizes.empty()) keep_aspect_ratio(axes, policy == "not_larger");
  return axes;
}

// Where each output element lies in the input.
Tensor coordinates_of(const Axis& axis, const std::string& mode) {
  const Tensor steps = arange(axis.to, DType::float32);
  const Tensor last = as_float(axis.from - 1);
  const Tensor gaps = as_float(axis.to - 1);
  const Tensor is_single = le(gaps, 0);
  if (mode == "asymmetric") return steps / axis.scale;
  if (mode == "align_corners") return where(is_single, 0, steps * last / gaps);
  if (mode == "tf_half_pixel_for_nn") return (steps + 0.5) / axis.scale;
  if (mode == "tf_crop_and_resize") {
    const Tensor start = select(axis.region, 0, 0);
    const Tensor span = (select(axis.region, 0, 1) - start) * last;
    return start * last + where(is_single, span / 2, steps * span / gaps);
  }
  Tensor centres = (steps + 0.5) / axis.scale - 0.5;
  if (mode == "pytorch_half_pixel") return where(is_single, 0, centres);
  return mode == "half_pixel"
             ? centres
             : centres + as_float(axis.from) / 2 * (1 - as_float(axis.to) / axis.exact_to);
}

// The same as exact fractions. In floats, 3 may come out as 2.9999, which `floor` would make 2.
Fraction exact_coordinates_of(const Axis& axis, const std::string& mode) {
  const Tensor steps = arange(axis.to);
  if (mode == "align_corners")
    return {steps * size_tensor(axis.from - 1), size_tensor(max(axis.to - 1, 1))};
  const auto& [from, to] = *axis.exact_step;
  if (mode == "asymmetric") return {steps * from, to};
  Tensor doubled = (2 * steps + 1) * from;
  if (mode != "tf_half_pixel_for_nn") doubled = doubled - to;
  if (mode == "pytorch_half_pixel") doubled = where(le(size_tensor(axis.to), 1), 0, doubled);
  if (mode == "half_pixel_symmetric")
    doubled = doubled + size_tensor(axis.from) * to - size_tensor(axis.to) * from;
  return {doubled, 2 * to};
}

Tensor rounded(const Fraction& at, const std::string& mode) {
  const auto& [numerator, denominator] = at;
  if (mode == "floor") return floor_divide(numerator, denominator);
  if (mode == "ceil") return -floor_divide(-numerator, denominator);
  if (mode == "round_prefer_ceil")
    return floor_divide(2 * numerator + denominator, 2 * denominator);
  return -floor_divide(denominator - 2 * numerator, 2 * denominator);
}

Tensor rounded(const Tensor& at, const std::string& mode) {
  if (mode == "floor") return floor(at);
  if (mode == "ceil") return ceil(at);
  constexpr double kSlack = 1e-6;  // ONNX Runtime treats a fraction this close to 0.5 as a tie
  const double threshold = mode == "round_prefer_ceil" ? -kSlack : kSlack;
  return floor(at) + as_float(gt(at - floor(at) - 0.5, threshold));
}

Tensor nearest_positions(const Node& node, const Axis& axis, const std::string& transform) {
  if (node.opset() < 11) {
    const Tensor at = coordinates_of(axis, transform);
    return where(lt(axis.scale, 1), ceil(at), floor(at));
  }
  const std::string mode =
      node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const bool is_exact =
      transform == "align_corners" || (axis.exact_step && transform != "tf_crop_and_resize");
  Tensor positions = is_exact ? rounded(exact_coordinates_of(axis, transform), mode)
                              : rounded(coordinates_of(axis, transform), mode);
  if (transform != "tf_half_pixel_for_nn") return positions;
  // Only this transform would shift an axis that turns out to keep its size, such as an open batch.
  return where(eq(axis.scale, 1), arange(axis.to, positions.dtype()), positions);
}

Resampling resampling_of(const Node& node, const Axis& axis, bool is_cubic) {
  return {is_cubic ? std::optional(node.real("cubic_coeff_a", -0.75)) : std::nullopt,
          node.flag("antialias") ? minimum(axis.scale, 1) : Tensor(), node.flag("exclude_outside")};
}

}  // namespace

Tensor lower_resize(const Node& node) {
  node.ignore(
      {"antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value", "nearest_mode"});
  const std::string mode = node.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  const std::string transform =
      node.opset() < 11 ? "asymmetric"
                        : node.choice("coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                       "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                       "tf_crop_and_resize"});
  const bool is_cropped = transform == "tf_crop_and_resize";
  // ONNX's releases disagree on align_corners with scales. Exporters write constant scales and mean
  // what ONNX Runtime does, so only those are accepted.
  if (transform == "align_corners" && !is_given(node, 3) && is_traced(node.input(2))) {
    fail("align_corners with scales that are not constant is not supported; give sizes instead");
  }
  const DType dtype = node.input(0).dtype();
  Tensor x =
      mode == "nearest" ? node.input(0) : cast(node.input(0), compute_type(floating_type(dtype)));
  Tensor is_outside;
  std::vector<AxisTaps> taps;
  for (const Axis& axis : read_axes(node, is_cropped)) {
    if (!is_cropped && !is_traced(axis.scale) && axis.scale.item() == 1 && axis.to == axis.from)
      continue;
    taps.push_back(mode == "nearest"
                       ? taps_at(axis.axis, nearest_positions(node, axis, transform))
                       : taps_between(axis.axis, axis.from, coordinates_of(axis, transform),
                                      resampling_of(node, axis, mode == "cubic"), x.dtype()));
    if (!is_cropped) continue;
    const Tensor at = coordinates_of(axis, transform);
    const Tensor is_beyond =
        along_axis(logical_or(lt(at, 0), gt(at, as_float(axis.from - 1))), axis.axis, x.rank());
    is_outside = is_outside.defined() ? logical_or(is_outside, is_beyond) : is_beyond;
  }
  x = resample(x, taps);
  if (is_cropped) x = where(is_outside, cast(node.real("extrapolation_value", 0), x.dtype()), x);
  if (is_floating(dtype) || mode == "nearest") return cast(x, dtype);
  return saturating_cast(round(x), dtype);
}

}  // namespace upslope::onnx
