// Convolution, pooling, padding and resizing, with PyTorch's arguments.
#include <nanobind/stl/variant.h>

#include "bindings/operators.h"
#include "core/dtype.h"
#include "ops/control.h"
#include "ops/conv/conv.h"
#include "ops/conv/pool.h"
#include "ops/conv/resample.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

// One family of operators, for one number of spatial axes.
struct Layer {
  std::string name;
  int64_t axes;

  Ints for_each_axis(const Ints& values, const char* what) const {
    if (values.size() == 1) return Ints(axes, values[0]);
    if (std::ssize(values) != axes)
      fail("{}: the {} must be one number or {}, not {}", name, what, axes, values);
    return values;
  }

  Sliding sliding(const Ints& strides, const Ints& padding, const Ints& dilations) const {
    const Shape pads = to_shape(for_each_axis(padding, "padding"));
    return {for_each_axis(strides, "stride"), for_each_axis(dilations, "dilation"), pads, pads};
  }

  // The batch axis may be left out.
  template <typename Action>
  Tensor over_batch(const Tensor& x, const Action& action) const {
    if (x.rank() == axes + 1) return squeeze(action(unsqueeze(x, 0)), {0});
    if (x.rank() != axes + 2)
      fail("{}: the input must have {} or {} axes, but is {}", name, axes + 2, axes + 1, x.shape());
    return action(x);
  }

  Sliding for_pooling(const Ints& window, const Axes& strides, const Ints& padding,
                      const Ints& dilations) const {
    Sliding result = sliding(strides && !strides->empty() ? *strides : window, padding, dilations);
    for (int64_t i = 0; i < axes; ++i) {
      if (result.pads_before[i].number() > window[i] / 2)
        fail("{}: the padding {} is more than half of the window {}", name, padding, window);
    }
    return result;
  }
};

void define_convolutions(nb::module_& scope, int64_t axes) {
  const Layer plain{fmt::format("conv{}d", axes), axes};
  scope.def(
      plain.name.c_str(),
      [plain](const Tensor& x, const Tensor& weights, const OptionalTensor& bias,
              const Ints& strides, const std::variant<std::string, Ints>& padding,
              const Ints& dilations, int64_t groups) {
        const auto* word = std::get_if<std::string>(&padding);
        Sliding sliding =
            plain.sliding(strides, word != nullptr ? Ints{0} : std::get<Ints>(padding), dilations);
        if (word != nullptr && *word != "valid") {
          if (*word != "same" || sliding.strides != Ints(plain.axes, 1))
            fail("{}: the padding is numbers, 'valid', or with a stride of 1 'same'", plain.name);
          for (int64_t i = 0; i < plain.axes; ++i) {
            const Dim total = (weights.dim(i + 2) - 1) * sliding.dilations[i];
            sliding.pads_before[i] = floor_div(total, 2);
            sliding.pads_after[i] = ceil_div(total, 2);
          }
        }
        return plain.over_batch(x, [&](const Tensor& batch) {
          return conv(batch, weights, bias.value_or(Tensor()), sliding, groups);
        });
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
      "dilation"_a = 1, "groups"_a = 1);

  const Layer transposed{fmt::format("conv_transpose{}d", axes), axes};
  scope.def(
      transposed.name.c_str(),
      [transposed](const Tensor& x, const Tensor& weights, const OptionalTensor& bias,
                   const Ints& strides, const Ints& padding, const Ints& growth, int64_t groups,
                   const Ints& dilations) {
        Sliding sliding = transposed.sliding(strides, padding, dilations);
        const Ints more = transposed.for_each_axis(growth, "output_padding");
        for (int64_t i = 0; i < transposed.axes; ++i)
          sliding.pads_after[i] = sliding.pads_after[i] - more[i];
        return transposed.over_batch(x, [&](const Tensor& batch) {
          return conv_transpose(batch, weights, bias.value_or(Tensor()), sliding, groups);
        });
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
      "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1);
}

void define_pools(nb::module_& scope, int64_t axes) {
  const Layer largest{fmt::format("max_pool{}d", axes), axes};
  scope.def(
      largest.name.c_str(),
      [largest](const Tensor& x, const Ints& size, const Axes& strides, const Ints& padding,
                const Ints& dilations, bool ceil_mode) {
        const Ints window = largest.for_each_axis(size, "kernel_size");
        const Sliding sliding = largest.for_pooling(window, strides, padding, dilations);
        return largest.over_batch(
            x, [&](const Tensor& batch) { return max_pool(batch, window, sliding, ceil_mode); });
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false);
  const Layer average{fmt::format("avg_pool{}d", axes), axes};
  scope.def(
      average.name.c_str(),
      [average](const Tensor& x, const Ints& size, const Axes& strides, const Ints& padding,
                bool ceil_mode, bool counts_padding) {
        const Ints window = average.for_each_axis(size, "kernel_size");
        const Sliding sliding = average.for_pooling(window, strides, padding, {1});
        return average.over_batch(x, [&](const Tensor& batch) {
          return avg_pool(batch, window, sliding, ceil_mode, counts_padding);
        });
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true);

  for (const auto& [kind, pool] :
       {std::pair("avg", &adaptive_avg_pool), std::pair("max", &adaptive_max_pool)}) {
    const Layer adaptive{fmt::format("adaptive_{}_pool{}d", kind, axes), axes};
    scope.def(
        adaptive.name.c_str(),
        [adaptive, pool = pool](const Tensor& x,
                                const std::variant<Dim, std::vector<std::optional<Dim>>>& wanted) {
          const auto* single = std::get_if<Dim>(&wanted);
          const auto listed = single != nullptr
                                  ? std::vector<std::optional<Dim>>(adaptive.axes, *single)
                                  : std::get<1>(wanted);
          if (std::ssize(listed) != adaptive.axes)
            fail("{}: the output_size must be one number or {}", adaptive.name, adaptive.axes);
          return adaptive.over_batch(x, [&](const Tensor& batch) {
            Shape sizes;
            for (int64_t i = 0; i < adaptive.axes; ++i)
              sizes.push_back(listed[i].value_or(batch.dim(i + 2)));
            return pool(batch, sizes);
          });
        },
        "input"_a, "output_size"_a);
  }
}

// As in PyTorch, what a negative amount cuts off is still there to be mirrored at the other end.
Tensor pad_then_crop(const Tensor& x, const Shape& before, const Shape& after, Padding mode) {
  const auto limited = [](Shape amounts, bool keeps_positive) {
    for (Dim& amount : amounts) amount = keeps_positive ? max(amount, 0) : min(amount, 0);
    return amounts;
  };
  return pad(pad_from_inside(x, limited(before, true), limited(after, true), mode),
             limited(before, false), limited(after, false), 0);
}

// The amounts come in pairs, from the last axis backward.
Tensor pad_layer(const Tensor& x, const Shape& amounts, const std::string& mode,
                 std::optional<double> value) {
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
  const std::map<std::string, Padding> modes = {
      {"replicate", Padding::edge}, {"reflect", Padding::reflect}, {"circular", Padding::wrap}};
  if (mode != "constant" && !modes.contains(mode))
    fail("pad: the mode '{}' is not 'constant', 'reflect', 'replicate' or 'circular'", mode);
  if (mode != "constant" && value.value_or(0) != 0)
    fail("pad: the mode '{}' takes no value; leave it out, or use 'constant'", mode);
  const Tensor padded = mode == "constant"
                            ? pad(x, before, after, fitting("pad", value.value_or(0), x.dtype()))
                        : mode == "circular" ? pad_from_inside(x, before, after, Padding::wrap)
                                             : pad_then_crop(x, before, after, modes.at(mode));
  return padded.impl().storage == x.impl().storage ? clone(padded) : padded;
}

Tensor resize_axis(const Tensor& x, int64_t axis, Dim size, std::optional<double> factor,
                   const std::string& mode, bool aligns_corners) {
  const DType real = compute_type(floating_type(x.dtype()));
  // As in PyTorch, a linear mode leaves alone an axis that keeps its size.
  if (mode.ends_with("linear") && size == x.dim(axis)) factor.reset();
  const auto length = [&](Dim dim) { return cast(size_tensor(dim), real); };
  const Tensor steps = arange(size, real);
  const Tensor spacing = factor ? cast(1 / *factor, real) : length(x.dim(axis)) / length(size);
  if (mode.starts_with("nearest")) {
    // Rounded to float32 as in PyTorch, so that float64 does not fall just short of a whole number.
    const Tensor at = (mode == "nearest" ? steps : steps + 0.5) * spacing;
    return sample_nearest(x, axis, floor(cast(at, DType::float32)));
  }
  const Tensor at = aligns_corners ? steps * (length(x.dim(axis) - 1) / length(max(size - 1, 1)))
                                   : (steps + 0.5) * spacing - 0.5;
  return cast(sample_between(cast(x, real), axis, at,
                             {mode == "bicubic" ? std::optional(-0.75) : std::nullopt}),
              floating_type(x.dtype()));
}

Dim scaled(Dim size, double factor) {
  if (!(factor > 0 && factor < 0x1p30))
    fail("interpolate: the scale_factor {} is out of range", factor);
  constexpr int64_t kFinest = 64;  // such fractions multiply exactly
  const auto steps = static_cast<int64_t>(factor * kFinest);
  if (static_cast<double>(steps) == factor * kFinest) return floor_div(size * steps, kFinest);
  return read_sizes(cast(cast(size_tensor(size), DType::float64) * factor, DType::int64))[0];
}

Tensor interpolate(const Tensor& x, const std::optional<Shape>& wanted,
                   const std::optional<std::variant<double, std::vector<double>>>& scale,
                   const std::string& mode, std::optional<bool> aligns_corners) {
  const std::map<std::string, int64_t> axes_of = {
      {"nearest", 0},  {"nearest-exact", 0}, {"area", 0},     {"linear", 1},
      {"bilinear", 2}, {"bicubic", 2},       {"trilinear", 3}};
  const int64_t axes = x.rank() - 2;
  if (!axes_of.contains(mode)) fail("interpolate: there is no mode '{}'", mode);
  if (axes < 1 || (axes_of.at(mode) != 0 && axes_of.at(mode) != axes))
    fail("interpolate: the mode '{}' does not suit an input of {}", mode, x.shape());
  if (aligns_corners.value_or(false) && axes_of.at(mode) == 0)
    fail("interpolate: the mode '{}' cannot align corners; leave align_corners out", mode);
  if (wanted.has_value() == scale.has_value())
    fail("interpolate: give either size or scale_factor");
  Shape sizes = wanted.value_or(Shape{});
  std::vector<double> factors;
  if (scale)
    factors = scale->index() == 0 ? std::vector(axes, std::get<0>(*scale)) : std::get<1>(*scale);
  if (sizes.size() == 1) sizes = Shape(axes, sizes[0]);
  if (std::ssize(sizes) + std::ssize(factors) != axes)
    fail("interpolate: needs one size or scale_factor, or one for each of {} axes", axes);
  for (int64_t i = 0; i < std::ssize(factors); ++i)
    sizes.push_back(scaled(x.dim(i + 2), factors[i]));
  if (mode == "area") return adaptive_avg_pool(x, sizes);
  Tensor result = x;
  for (int64_t i = axes - 1; i >= 0; --i) {
    if (surely_less(sizes[i], 1)) fail("interpolate: the result would have the sizes {}", sizes);
    result = resize_axis(result, i + 2, sizes[i], scale ? std::optional(factors[i]) : std::nullopt,
                         mode, aligns_corners.value_or(false));
  }
  // Gathering leaves an order in memory that no caller expects.
  return movedim(contiguous(movedim(result, 1, -1)), -1, 1);
}

}  // namespace

void define_windows(Scopes& scopes) {
  nb::module_& scope = scopes.functions;
  for (const int64_t axes : {1, 2, 3}) {
    define_convolutions(scope, axes);
    define_pools(scope, axes);
  }
  scope.def("pad", pad_layer, "input"_a, "pad"_a, "mode"_a = "constant", "value"_a = nb::none());
  scope.def("interpolate", interpolate, "input"_a, "size"_a = nb::none(),
            "scale_factor"_a = nb::none(), "mode"_a = "nearest", "align_corners"_a = nb::none());
}

}  // namespace upslope::python
