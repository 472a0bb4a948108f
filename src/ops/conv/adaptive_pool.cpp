// Adaptive windows differ in size. On the CPU, an eager call runs a separable filter over them. In
// a graph or on a GPU, each window's elements are gathered, and then reduced.
#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "kernels/cpu/conv/separable.h"
#include "kernels/cpu/conv/window_gradients.h"
#include "ops/conv/pool.h"
#include "ops/conv/resample.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/layers/patches.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

TensorTypes resized_type(std::span<const TensorType> inputs, const Attrs& attrs) {
  return {{inputs[0].dtype, attrs.get<Shape>("shape")}};
}

cpu::AxisFilters windows_between(const Operands& operands) {
  return cpu::adaptive_filters(operands.inputs[0].sizes, operands.outputs[0].sizes);
}

KernelPtr sum_kernel(const Operands& operands, const Attrs& attrs) {
  if (attrs.integer("transposed") == 0)
    return cpu::prepare_separable({.filters = windows_between(operands)}, operands);
  cpu::AxisFilters filters =
      cpu::adaptive_filters(operands.outputs[0].sizes, operands.inputs[0].sizes);
  for (cpu::AxisFilter& filter : filters) {
    filter = cpu::transposed(filter, ceil_div(filter.outputs, filter.inputs) + 1);
  }
  return cpu::prepare_separable({.filters = std::move(filters)}, operands);
}

const Op kAdaptiveMaxOp{
    .name = "adaptive_max",
    .shape_rule = resized_type,
    .kernel =
        [](const Operands& operands, const Attrs&) {
          return cpu::prepare_separable(
              {.kind = Pooling::max, .filters = windows_between(operands)}, operands);
        },
    .output_order = follow_input_order,
};

const Op kAdaptiveArgmaxOp{
    .name = "adaptive_argmax",
    .shape_rule =
        [](std::span<const TensorType>, const Attrs& attrs) {
          return TensorTypes{{DType::int64, attrs.get<Shape>("shape")}};
        },
    .kernel =
        [](const Operands& operands, const Attrs&) {
          return cpu::prepare_max_places(windows_between(operands), operands);
        },
    .output_order = [](std::span<const Layout> inputs, const Ints&,
                       const Attrs&) { return cpu::maxima_order(inputs[0]); },
};

bool suits_filter(const Tensor& x, const Shape& sizes) {
  return tracer() == nullptr && find_gpu({&x, 1}) == nullptr && is_floating(x.dtype()) &&
         !is_empty(x) && x.rank() == std::ssize(sizes) + 2 && sizes.size() <= 3;
}

// The filter adds a window's elements one by one, which on a long one needs float64.
DType filter_type(const Tensor& x, const Shape& sizes) {
  constexpr int64_t kMaxTerms = 1024;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    if (x.size(axis) / sizes[axis - 2].number() > kMaxTerms) return DType::float64;
  }
  return x.dtype();
}

Shape pooled_shape(const Tensor& x, const Shape& sizes) {
  Shape shape{x.dim(0), x.dim(1)};
  shape.append(sizes.begin(), sizes.end());
  return shape;
}

// The number of elements in each window, as [sizes...].
Tensor window_sizes(const Tensor& x, const Shape& sizes) {
  Tensor counts;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const int64_t count = sizes[axis - 2].number();
    std::vector<double> lengths(count);
    for (int64_t j = 0; j < count; ++j) {
      const int64_t length = ceil_div((j + 1) * x.size(axis), count) - j * x.size(axis) / count;
      lengths[j] = static_cast<double>(length);
    }
    counts = counts.defined() ? unsqueeze(counts, -1) * tensor(lengths) : tensor(lengths);
  }
  return cast(counts, x.dtype());
}

Ints pooled_axes(const Tensor& x, const Shape& sizes) {
  const int64_t first = x.rank() - std::ssize(sizes);
  if (first < 1 || first > 2) {
    fail("adaptive pooling to {} needs [batch, channels] and those axes, not {}", sizes, x.shape());
  }
  for (const Dim size : sizes) {
    if (surely_less(size, 1)) fail("adaptive pooling: the sizes {} must be positive", sizes);
  }
  return axis_range(first, x.rank());
}

// Where each window starts and ends, as [count, 1].
std::pair<Tensor, Tensor> window_bounds(Dim size, Dim count) {
  const Tensor scaled = positions_along(count, 0, 2) * size_tensor(size);
  return {floor_divide(scaled, size_tensor(count)),
          floor_divide(scaled + size_tensor(size + count - 1), size_tensor(count))};
}

// The elements of each window, along a new axis after `axis`. A short window repeats its last
// element, and `is_inside` is false at those repeats.
Tensor windows_of(const Tensor& x, int64_t axis, Dim count, Tensor* is_inside = nullptr) {
  const auto [starts, ends] = window_bounds(x.dim(axis), count);
  const Tensor positions = starts + arange(ceil_div(x.dim(axis), count) + 1);
  if (is_inside != nullptr) *is_inside = lt(positions, ends);
  return index_select(x, axis, minimum(positions, ends - 1));
}

// The adaptive windows laid side by side, so that a plain pool serves though they overlap.
struct Tiles {
  Tensor image;
  Ints window;

  Tiles(Tensor x, const Shape& sizes) : image(std::move(x)) {
    for (int64_t axis = 2; axis < image.rank(); ++axis) {
      const int64_t count = sizes[axis - 2].number();
      if (image.size(axis) % count != 0)
        image = flatten(windows_of(image, axis, count), axis, axis + 1);
      window.push_back(image.size(axis) / count);
    }
  }

  Sliding sliding() const {
    const Shape no_pads(window.size(), 0);
    return {window, Ints(window.size(), 1), no_pads, no_pads};
  }
  Tensor maxima() const { return max_pool(image, window, sliding(), false); }
};

// Max pooling in which only the first of a tie gets the gradient. amax would share it.
Tensor first_largest(const Tensor& x, const Shape& sizes) {
  if (product(sizes) != 1 && !suits_filter(x, sizes)) return Tiles(x, sizes).maxima();
  const Tensor places = adaptive_max_places(x, sizes);
  return reshape(gather(flatten(x, 2), 2, flatten(places, 2)), places.shape());
}

}  // namespace

const Op kAdaptiveSumOp{
    .name = "adaptive_sum",
    .shape_rule = resized_type,
    .kernel = sum_kernel,
    .output_order = follow_input_order,
};

Tensor adaptive_avg_pool(const Tensor& x, const Shape& sizes) {
  const Ints axes = pooled_axes(x, sizes);
  if (product(sizes) == 1) return mean(x, axes, true);
  const DType dtype = floating_type(x.dtype());
  Tensor result = cast(x, compute_type(dtype));  // a window's sum may overflow float16
  if (suits_filter(result, sizes)) {
    result = cast(result, filter_type(result, sizes));
    const Attrs attrs{{"shape", pooled_shape(x, sizes)}, {"transposed", int64_t{0}}};
    return cast(call_one(kAdaptiveSumOp, {result}, attrs) / window_sizes(result, sizes), dtype);
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    if (result.dim(axes[i]) == sizes[i]) continue;
    Tensor is_inside;
    const Tensor windows = windows_of(result, axes[i], sizes[i], &is_inside);
    while (is_inside.rank() < windows.rank() - axes[i]) is_inside = unsqueeze(is_inside, -1);
    result = sum(where(is_inside, windows, 0), {axes[i] + 1}) / sum(is_inside, {1});
  }
  return result.shared_impl() == x.shared_impl() ? clone(x) : cast(result, dtype);
}

Tensor adaptive_max_places(const Tensor& x, const Shape& sizes) {
  const GradMode unrecorded(false);
  const Shape pooled = pooled_shape(x, sizes);
  if (product(sizes) == 1) return reshape(argmax(flatten(x, 2), 2), pooled);
  if (suits_filter(x, sizes)) return call_one(kAdaptiveArgmaxOp, {x}, {{"shape", pooled}});
  Shape channel = x.shape();
  channel[0] = channel[1] = 1;
  const Tiles tiles(x, sizes);
  const Tiles places(reshape(arange(product(channel)), channel), sizes);
  return index_select(flatten(places.image), 0,
                      max_pool_places(tiles.image, tiles.maxima(), tiles.window, tiles.sliding()));
}

Tensor adaptive_max_pool(const Tensor& x, const Shape& sizes) {
  const Ints axes = pooled_axes(x, sizes);
  if (is_recorded({&x, 1}) && axes[0] == 2) return first_largest(x, sizes);
  if (product(sizes) == 1) return amax(x, axes, true);
  if (suits_filter(x, sizes))
    return call_one(kAdaptiveMaxOp, {x}, {{"shape", pooled_shape(x, sizes)}});
  Tensor result = x;
  for (size_t i = 0; i < axes.size(); ++i) {
    result = amax(windows_of(result, axes[i], sizes[i]), {axes[i] + 1});
  }
  return result;
}

}  // namespace upslope
