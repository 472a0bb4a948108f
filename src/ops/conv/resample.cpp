#include "ops/conv/resample.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "core/limits.h"
#include "kernels/cpu/conv/separable.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Tensor inside(const Tensor& positions, Dim size) {
  return clamp(cast(positions, DType::int64), 0, size_tensor(size - 1));
}

// The index of the input that has the weights of that axis, if there are any.
std::optional<size_t> weights_input(size_t inputs, size_t axes, size_t axis) {
  return inputs > 1 + axes ? std::optional(1 + axes + axis) : std::nullopt;
}

TensorTypes resample_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const auto& [dtype, x] = inputs[0];
  const Ints axes = attrs.integers("axes");
  if (inputs.size() != 1 + axes.size() && inputs.size() != 1 + 2 * axes.size())
    fail("resample: {} inputs do not suit the axes {}", inputs.size(), axes);
  Shape shape = x;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i] < 0 || axes[i] >= std::ssize(x) || std::ranges::count(axes, axes[i]) > 1)
      fail("resample: {} are not distinct axes of {}", axes, x);
    const TensorType& starts = inputs[1 + i];
    if (starts.dtype != DType::int64 || starts.rank() != 1)
      fail("resample: the starts must be a list of int64, not {} {}", starts.dtype, starts.shape);
    shape[axes[i]] = starts.shape[0];
    const std::optional<size_t> index = weights_input(inputs.size(), axes.size(), i);
    if (!index) continue;
    const TensorType& weights = inputs[*index];
    if (!is_floating(dtype) || weights.dtype != compute_type(dtype) || weights.rank() != 2 ||
        surely_differ(weights.shape[0], starts.shape[0]) || surely_less(weights.shape[1], 1)) {
      fail("resample: the weights {} {} do not suit {} starts in {}", weights.dtype, weights.shape,
           starts.shape[0], dtype);
    }
  }
  return {{dtype, shape}};
}

Tensor weighted_sum(const Tensor& x, int64_t axis, const Tensor& starts, const Tensor& weights) {
  constexpr int64_t kMaxTerms = 4;
  const Dim taps = weights.dim(1);
  if (!surely_less(taps, kMaxTerms + 1) || !taps.is_number()) {
    Shape shape = weights.shape();
    shape.resize(x.rank() - axis + 1, 1);
    const Tensor positions = inside(unsqueeze(starts, 1) + arange(taps), x.dim(axis));
    return sum(index_select(x, axis, positions) * reshape(weights, shape), {axis + 1});
  }
  // Term by term, which needs less memory.
  Tensor total;
  for (int64_t tap = 0; tap < taps.number(); ++tap) {
    const Tensor term = index_select(x, axis, inside(starts + tap, x.dim(axis))) *
                        along_axis(select(weights, 1, tap), axis, x.rank());
    total = total.defined() ? total + term : term;
  }
  return total;
}

Tensors resample_body(TensorSpan inputs, const Attrs& attrs) {
  const Ints axes = attrs.integers("axes");
  Tensor x = inputs[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const std::optional<size_t> index = weights_input(inputs.size(), axes.size(), i);
    x = index ? weighted_sum(cast(x, inputs[*index].dtype()), axes[i], inputs[1 + i],
                             mirror_on(device_of(x), inputs[*index]))
              : index_select(x, axes[i], inside(inputs[1 + i], x.dim(axes[i])));
  }
  return {cast(x, inputs[0].dtype())};
}

// `sizes` are those of the tensor that is resampled.
cpu::AxisFilters filters_of(const Operands& operands, const Ints& axes, const Ints& sizes) {
  cpu::AxisFilters filters;
  for (size_t i = 0; i < axes.size(); ++i) {
    filters.push_back(cpu::sampling_filter(axes[i], sizes[axes[i]], operands, 1 + i,
                                           weights_input(operands.inputs.size(), axes.size(), i)));
  }
  return filters;
}

// Where whole pixels are only copied, their bytes can pass as float32, whatever their type.
Operands with_pixels_as_floats(const Operands& operands, const Ints& axes) {
  constexpr int64_t kFloatBytes = sizeof(float);
  const Layout& x = operands.inputs[0];
  const Ints order = cpu::separable_order(x);
  const auto bytes = x.sizes[order.back()] * static_cast<int64_t>(item_size(x.dtype));
  if (std::ranges::count(axes, order.back()) > 0 || bytes % (4 * kFloatBytes) != 0 ||
      !permuted_layout(x, order).is_contiguous())
    return operands;
  Operands result = operands;
  for (Layout* layout : {result.inputs.data(), result.outputs.data()}) {
    layout->sizes[order.back()] = bytes / kFloatBytes;
    *layout = dense_layout(DType::float32, layout->sizes, order);
  }
  return result;
}

KernelPtr resample_kernel(const Operands& given, const Attrs& attrs) {
  const Ints axes = attrs.integers("axes");
  const bool has_weights = given.inputs.size() > 1 + axes.size();
  const Operands operands = has_weights ? given : with_pixels_as_floats(given, axes);
  const Layout& x = operands.inputs[0];
  if (x.count() == 0 || x.dtype == DType::int64 || x.dtype == DType::uint64) return nullptr;
  // The maximum of one element is a copy of it.
  return cpu::prepare_separable({.kind = has_weights ? Pooling::sum : Pooling::max,
                                 .filters = filters_of(operands, axes, x.sizes)},
                                operands);
}

KernelPtr gradient_kernel(const Operands& operands, const Attrs& attrs) {
  cpu::AxisFilters filters =
      filters_of(operands, attrs.integers("axes"), operands.outputs[0].sizes);
  const Ints readers = attrs.integers("readers");
  for (size_t i = 0; i < filters.size(); ++i) filters[i] = cpu::transposed(filters[i], readers[i]);
  return cpu::prepare_separable({.filters = std::move(filters)}, operands);
}

}  // namespace

const Op kResampleOp{
    .name = "resample",
    .min_inputs = 2,
    .max_inputs = 1 + 2 * kMaxRank,
    .attributes = {"axes"},
    .shape_rule = resample_rule,
    .body = resample_body,
    .kernel = resample_kernel,
    .output_order = follow_input_order,
};
static const OpRegistration kRegistration{&kResampleOp};

const Op kResampleGradientOp{
    .name = "resample_gradient",
    .min_inputs = 2,
    .max_inputs = 1 + 2 * kMaxRank,
    .shape_rule =
        [](std::span<const TensorType> inputs, const Attrs& attrs) {
          return TensorTypes{{inputs[0].dtype, attrs.get<Shape>("shape")}};
        },
    .kernel = gradient_kernel,
    .output_order = follow_input_order,
};

Ints follow_input_order(std::span<const Layout> inputs, const Ints&, const Attrs&) {
  return cpu::separable_order(inputs[0]);
}

Tensor linear_weight(const Tensor& distance) { return relu(1 - abs(distance)); }

Tensor cubic_weight(const Tensor& distance, double slope) {
  const auto formula = [slope](const Expr& d) {
    return scalar::where(scalar::le(d, 1), ((slope + 2) * d - (slope + 3)) * d * d + 1,
                         scalar::where(scalar::lt(d, 2), (((d - 5) * d + 8) * d - 4) * slope, 0));
  };
  return elementwise(make_program<1>("cubic", formula), {abs(distance)}, distance.dtype());
}

AxisTaps taps_at(int64_t axis, const Tensor& at) { return {axis, cast(at, DType::int64), {}}; }

AxisTaps taps_between(int64_t axis, Dim size, const Tensor& at, const Resampling& how,
                      DType compute) {
  const int64_t plain_radius = how.cubic_slope ? 2 : 1;
  const Tensor& scale = how.antialias_scale;
  const Dim radius = scale.defined() ? read_sizes(cast(ceil(plain_radius / scale), DType::int64))[0]
                                     : plain_radius;
  const Tensor starts = floor(at) - size_tensor(radius - 1);
  // As [tap, output], since elementwise loops want a long last axis.
  const Tensor taps = starts + unsqueeze(arange(2 * radius, at.dtype()), 1);
  Tensor distance = cast(taps, compute) - at;
  if (scale.defined()) distance = distance * scale;
  Tensor weights =
      how.cubic_slope ? cubic_weight(distance, *how.cubic_slope) : linear_weight(distance);
  if (how.excludes_outside) weights = where(eq(taps, inside(taps, size)), weights, 0);
  if (scale.defined() || how.excludes_outside) weights = weights / sum(weights, {0}, true);
  return {axis, cast(starts, DType::int64), transpose(weights, 0, 1)};
}

Tensor resample(const Tensor& x, std::span<const AxisTaps> axes) {
  if (axes.empty()) return x;
  Tensors inputs{x};
  Shape listed;
  for (const AxisTaps& taps : axes) {
    listed.push_back(taps.axis);
    inputs.push_back(taps.starts);
  }
  for (const AxisTaps& taps : axes) {
    if (taps.weights.defined()) inputs.push_back(taps.weights);
  }
  const Attrs attrs{{"axes", listed}};
  // The taps are on the CPU, and the body moves them.
  return find_gpu({&x, 1}) != nullptr ? resample_body(inputs, attrs)[0]
                                      : call_one(kResampleOp, inputs, attrs);
}

Tensor resample_gradient(TensorSpan inputs, const Shape& shape, Attrs attrs) {
  if (is_empty(inputs[0])) return zeros(shape, inputs[0].dtype());
  const Ints axes = attrs.integers("axes");
  Shape readers;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Tensor starts = contiguous(inputs[1 + i]);
    const std::optional<size_t> index = weights_input(inputs.size(), axes.size(), i);
    readers.push_back(
        cpu::max_readers({starts.data<int64_t>(), static_cast<size_t>(starts.numel())},
                         index ? inputs[*index].size(1) : 1, shape[axes[i]].number()));
  }
  attrs.set("readers", readers);
  attrs.set("shape", shape);
  return call(kResampleGradientOp, inputs, attrs)[0];
}

}  // namespace upslope
