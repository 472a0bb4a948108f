#include "ops/conv/resize.h"

#include <map>
#include <tuple>

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "ops/control.h"
#include "ops/conv/pool.h"
#include "ops/conv/resample.h"
#include "ops/creation.h"
#include "ops/elementwise/selection.h"
#include "ops/movement/movement.h"
#include "ops/movement/padding.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Cropping comes last, as in PyTorch, so the padding may mirror elements that are then cut off.
Tensor pad_then_crop(const Tensor& x, const Shape& before, const Shape& after, PadMode mode) {
  return pad(pad_edges(x, positive_parts(before), positive_parts(after), mode),
             negative_parts(before), negative_parts(after), 0);
}

AxisTaps resize_axis(const Tensor& x, int64_t axis, Dim size, std::optional<double> factor,
                     const InterpolateOptions& options) {
  const std::string& mode = options.mode;
  const DType compute = compute_type(floating_type(x.dtype()));
  // As in PyTorch, these leave alone an axis that keeps its size.
  if ((mode.ends_with("linear") || options.antialias) && size == x.dim(axis)) factor.reset();
  const auto length = [&](Dim dim) { return cast(size_tensor(dim), compute); };
  const Tensor steps = arange(size, compute);
  const Tensor spacing = factor ? cast(1 / *factor, compute) : length(x.dim(axis)) / length(size);
  if (mode.starts_with("nearest")) {
    // Rounded to float32 as in PyTorch, so that float64 does not fall just short of a whole number.
    const Tensor at = (mode == "nearest" ? steps : steps + 0.5) * spacing;
    return taps_at(axis, cast(at, DType::float32));
  }
  const bool is_cubic = mode == "bicubic";
  const Tensor step =
      options.align_corners ? length(x.dim(axis) - 1) / length(max(size - 1, 1)) : spacing;
  if (!options.antialias) {
    const Tensor at = options.align_corners ? steps * step : (steps + 0.5) * step - 0.5;
    return taps_between(axis, x.dim(axis), at, {is_cubic ? std::optional(-0.75) : std::nullopt},
                        compute);
  }
  // Here PyTorch's align_corners changes only the step, which is 0 for a single output.
  const Tensor width = options.align_corners ? step * length(min(size - 1, 1)) : step;
  return taps_between(axis, x.dim(axis), (steps + 0.5) * width - 0.5,
                      {.cubic_slope = is_cubic ? std::optional(-0.5) : std::nullopt,
                       .antialias_scale = 1 / maximum(width, 1),
                       .excludes_outside = true},
                      compute);
}

// On a small image the taps take longer to compute than to apply, so each thread keeps its latest.
AxisTaps cached_taps(const Tensor& x, int64_t axis, Dim size, std::optional<double> factor,
                     const InterpolateOptions& options) {
  constexpr size_t kMaxEntries = 16;
  constexpr int64_t kMaxSize = 1 << 16;
  if (tracer() != nullptr || jit_tracer() != nullptr || size.number() > kMaxSize)
    return resize_axis(x, axis, size, factor, options);
  auto key = std::tuple(x.dtype(), axis, x.size(axis), size.number(), factor, options.mode,
                        options.align_corners, options.antialias);
  thread_local std::map<decltype(key), AxisTaps> cache;
  if (const auto found = cache.find(key); found != cache.end()) return found->second;
  AxisTaps taps = resize_axis(x, axis, size, factor, options);
  if (cache.size() == kMaxEntries) cache.clear();
  cache.emplace(std::move(key), taps);
  return taps;
}

Dim scaled_size(Dim size, double factor) {
  if (!(factor > 0 && factor < 0x1p30))
    fail("interpolate: the scale_factor {} is out of range", factor);
  // A multiple of 1/64 is applied in integers, so that a named size stays an expression.
  constexpr int64_t kFinest = 64;
  const auto steps = static_cast<int64_t>(factor * kFinest);
  if (static_cast<double>(steps) == factor * kFinest) return floor_div(size * steps, kFinest);
  return read_sizes(cast(cast(size_tensor(size), DType::float64) * factor, DType::int64))[0];
}

}  // namespace

Tensor pad_last_axes(const Tensor& x, const Shape& amounts, const std::string& mode, double value) {
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * x.rank())
    fail("pad: {} is not a pair of amounts for some of the axes of {}", amounts, x.shape());
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < amounts.size() / 2; ++i) {
    const size_t axis = x.rank() - 1 - i;
    before[axis] = amounts[2 * i];
    after[axis] = amounts[2 * i + 1];
    if (mode == "reflect" && surely_less(x.shape()[axis] - 1, max(before[axis], after[axis])))
      fail("pad: a reflection must be shorter than its axis, but {} does not fit {}", amounts,
           x.shape());
  }
  const std::map<std::string, PadMode> modes = {
      {"replicate", PadMode::edge}, {"reflect", PadMode::reflect}, {"circular", PadMode::wrap}};
  if (mode != "constant" && !modes.contains(mode))
    fail("pad: the mode '{}' is not 'constant', 'reflect', 'replicate' or 'circular'", mode);
  if (mode != "constant" && value != 0)
    fail("pad: the mode '{}' takes no value; leave it out, or use 'constant'", mode);
  const Tensor padded = mode == "constant"
                            ? pad(x, before, after, check_representable("pad", value, x.dtype()))
                        : mode == "circular" ? pad_edges(x, before, after, PadMode::wrap)
                                             : pad_then_crop(x, before, after, modes.at(mode));
  return padded.impl().storage == x.impl().storage ? clone(padded) : padded;
}

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  const auto& [wanted, scale, mode, aligns_corners, recomputes_scale, antialias] = options;
  // How many spatial axes each mode takes; 0 for any number.
  const std::map<std::string, int64_t> axes_of = {
      {"nearest", 0},  {"nearest-exact", 0}, {"area", 0},     {"linear", 1},
      {"bilinear", 2}, {"bicubic", 2},       {"trilinear", 3}};
  const int64_t axes = x.rank() - 2;
  if (!axes_of.contains(mode)) fail("interpolate: there is no mode '{}'", mode);
  if (axes < 1 || (axes_of.at(mode) != 0 && axes_of.at(mode) != axes))
    fail("interpolate: the mode '{}' does not suit an input of {}", mode, x.shape());
  if (aligns_corners && axes_of.at(mode) == 0)
    fail("interpolate: the mode '{}' cannot align corners; leave align_corners out", mode);
  if (antialias && axes_of.at(mode) == 0)
    fail("interpolate: the mode '{}' cannot antialias; use a linear or cubic one", mode);
  if (wanted.has_value() == scale.has_value())
    fail("interpolate: give either size or scale_factor");
  Shape sizes = wanted.value_or(Shape{});
  const std::vector<double> factors = scale.value_or(std::vector<double>());
  if (sizes.size() == 1) sizes = Shape(axes, sizes[0]);
  if (std::ssize(sizes) + std::ssize(factors) != axes)
    fail("interpolate: needs one size or scale_factor, or one for each of {} axes", axes);
  for (int64_t i = 0; i < std::ssize(factors); ++i)
    sizes.push_back(scaled_size(x.dim(i + 2), factors[i]));
  if (mode == "area") return adaptive_avg_pool(x, sizes);
  std::vector<AxisTaps> taps;
  for (int64_t i = axes - 1; i >= 0; --i) {
    if (surely_less(sizes[i], 1)) fail("interpolate: the result would have the sizes {}", sizes);
    const auto factor = scale && !recomputes_scale ? std::optional(factors[i]) : std::nullopt;
    taps.push_back(cached_taps(x, i + 2, sizes[i], factor, options));
  }
  return resample(mode.starts_with("nearest") ? x : cast(x, floating_type(x.dtype())), taps);
}

}  // namespace upslope
