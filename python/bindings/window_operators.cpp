// Convolution, pooling, padding and resizing.
#include <nanobind/stl/variant.h>

#include "bindings/memory_order.h"
#include "bindings/operators.h"
#include "bindings/truthy.h"
#include "ops/conv/layers.h"
#include "ops/conv/resize.h"
#include "ops/layers/pixel_shuffle.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

void define_conv(nb::module_& scope, const char* name, decltype(&conv1d) convolve) {
  scope.def(
      name,
      [=](const Tensor& x, const Tensor& weight, const OptionalTensor& bias, const Ints& stride,
          const std::variant<std::string, Ints>& padding, const Ints& dilation, int64_t groups) {
        const auto* word = std::get_if<std::string>(&padding);
        if (word != nullptr && *word != "valid" && *word != "same")
          fail("{}: the padding is numbers, 'valid', or with a stride of 1 'same'", name);
        return as_window_result(
            convolve(x, weight, or_undefined(bias),
                     {.stride = stride,
                      .padding = word != nullptr ? Ints{0} : std::get<Ints>(padding),
                      .dilation = dilation,
                      .groups = groups,
                      .same_padding = word != nullptr && *word == "same"}));
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
      "dilation"_a = 1, "groups"_a = 1, "`padding` may also be 'same', or 'valid' for none.");
}

void define_conv_transpose(nb::module_& scope, const char* name,
                           decltype(&conv_transpose1d) convolve) {
  scope.def(
      name,
      [=](const Tensor& x, const Tensor& weight, const OptionalTensor& bias, const Ints& stride,
          const Ints& padding, const Ints& output_padding, int64_t groups, const Ints& dilation) {
        return as_window_result(convolve(x, weight, or_undefined(bias),
                                         {.stride = stride,
                                          .padding = padding,
                                          .output_padding = output_padding,
                                          .groups = groups,
                                          .dilation = dilation}));
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
      "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1);
}

constexpr const char* kIndicesNote =
    "With `return_indices` it gives `(maxima, indices)`. Each index counts the elements of one "
    "channel, row by row.";

// A tensor or a pair of them. The stubs call it Any, since a union would need a cast at each use.
nb::any pooled(const Tensor& maxima, Truthy return_indices, FunctionRef<Tensor()> indices) {
  return nb::borrow<nb::any>(return_indices.is_true ? nb::object(nb::make_tuple(maxima, indices()))
                                                    : wrap(maxima));
}

void define_max_pool(nb::module_& scope, const char* name, int64_t axes,
                     decltype(&max_pool1d) pool) {
  scope.def(
      name,
      [=](const Tensor& x, const Ints& size, const Axes& stride, const Ints& padding,
          const Ints& dilation, bool ceil_mode, Truthy return_indices) {
        const MaxPoolOptions options{.stride = stride.value_or(Ints{}),
                                     .padding = padding,
                                     .dilation = dilation,
                                     .ceil_mode = ceil_mode};
        const Tensor maxima = as_window_result(pool(x, size, options));
        return pooled(maxima, return_indices,
                      [&] { return max_pool_indices(axes, x, maxima, size, options); });
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false, "return_indices"_a = false, kIndicesNote);
}

void define_max_unpool(nb::module_& scope, const char* name, int64_t axes) {
  scope.def(
      name,
      [=](const Tensor& x, const Tensor& indices, const Ints& size, const Axes& stride,
          const Ints& padding, const std::optional<Shape>& output_size) {
        return max_unpool(axes, x, indices, size,
                          {.stride = stride.value_or(Ints{}), .padding = padding}, output_size);
      },
      "input"_a, "indices"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0,
      "output_size"_a = nb::none(), "@copydoc max_unpool");
}

void define_avg_pool(nb::module_& scope, const char* name, int64_t axes,
                     decltype(&avg_pool1d) pool) {
  scope.def(
      name,
      [=](const Tensor& x, const Ints& size, const Axes& stride, const Ints& padding,
          bool ceil_mode, bool count_include_pad, std::optional<int64_t> divisor) {
        const AvgPoolOptions options{.stride = stride.value_or(Ints{}),
                                     .padding = padding,
                                     .ceil_mode = ceil_mode,
                                     .count_include_pad = count_include_pad};
        return as_window_result(divisor ? avg_pool_with_divisor(axes, x, size, options, *divisor)
                                        : pool(x, size, options));
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true, "divisor_override"_a = nb::none(),
      "`divisor_override` divides each window's sum in place of its count.");
}

using OutputSize = std::variant<Dim, std::vector<std::optional<Dim>>>;

Shape output_sizes(const char* name, int64_t axes, const Tensor& x, const OutputSize& wanted) {
  if (const auto* single = std::get_if<Dim>(&wanted)) return {*single};
  const auto& listed = std::get<1>(wanted);
  if (std::ssize(listed) != axes) fail("{}: the output_size must be one number or {}", name, axes);
  Shape sizes;
  for (int64_t i = 0; i < axes; ++i) sizes.push_back(listed[i] ? *listed[i] : x.dim(i - axes));
  return sizes;
}

void define_adaptive_avg_pool(nb::module_& scope, const char* name, int64_t axes,
                              decltype(&adaptive_avg_pool1d) pool) {
  scope.def(
      name,
      [=](const Tensor& x, const OutputSize& wanted) {
        return as_window_result(pool(x, output_sizes(name, axes, x, wanted)));
      },
      "input"_a, "output_size"_a, "An entry of None keeps the size of that axis.");
}

void define_adaptive_max_pool(nb::module_& scope, const char* name, int64_t axes,
                              decltype(&adaptive_max_pool1d) pool) {
  scope.def(
      name,
      [=](const Tensor& x, const OutputSize& wanted, Truthy return_indices) {
        const Shape sizes = output_sizes(name, axes, x, wanted);
        return pooled(as_window_result(pool(x, sizes)), return_indices,
                      [&] { return adaptive_max_pool_indices(axes, x, sizes); });
      },
      "input"_a, "output_size"_a, "return_indices"_a = false,
      fmt::format("An entry of None keeps the size of that axis. {}", kIndicesNote).c_str());
}

Tensor resized(const Tensor& x, const std::optional<Shape>& size,
               const std::optional<std::variant<double, std::vector<double>>>& scale,
               const std::string& mode, std::optional<bool> align_corners,
               std::optional<bool> recompute_scale_factor, std::optional<bool> antialias) {
  InterpolateOptions options{.size = size,
                             .mode = mode,
                             .align_corners = align_corners.value_or(false),
                             .recompute_scale_factor = recompute_scale_factor.value_or(false),
                             .antialias = antialias.value_or(false)};
  if (scale) {
    const auto* single = std::get_if<double>(&*scale);
    options.scale_factor = single != nullptr
                               ? std::vector(std::max<int64_t>(x.rank() - 2, 0), *single)
                               : std::get<1>(*scale);
  }
  return as_window_result(interpolate(x, options));
}

}  // namespace

void define_windows(Scopes& scopes) {
  nb::module_& scope = scopes.layers;
  define_conv(scope, "conv1d", conv1d);
  define_conv(scope, "conv2d", conv2d);
  define_conv(scope, "conv3d", conv3d);
  define_conv_transpose(scope, "conv_transpose1d", conv_transpose1d);
  define_conv_transpose(scope, "conv_transpose2d", conv_transpose2d);
  define_conv_transpose(scope, "conv_transpose3d", conv_transpose3d);
  define_max_pool(scope, "max_pool1d", 1, max_pool1d);
  define_max_pool(scope, "max_pool2d", 2, max_pool2d);
  define_max_pool(scope, "max_pool3d", 3, max_pool3d);
  define_avg_pool(scope, "avg_pool1d", 1, avg_pool1d);
  define_avg_pool(scope, "avg_pool2d", 2, avg_pool2d);
  define_avg_pool(scope, "avg_pool3d", 3, avg_pool3d);
  define_adaptive_avg_pool(scope, "adaptive_avg_pool1d", 1, adaptive_avg_pool1d);
  define_adaptive_avg_pool(scope, "adaptive_avg_pool2d", 2, adaptive_avg_pool2d);
  define_adaptive_avg_pool(scope, "adaptive_avg_pool3d", 3, adaptive_avg_pool3d);
  define_adaptive_max_pool(scope, "adaptive_max_pool1d", 1, adaptive_max_pool1d);
  define_adaptive_max_pool(scope, "adaptive_max_pool2d", 2, adaptive_max_pool2d);
  define_adaptive_max_pool(scope, "adaptive_max_pool3d", 3, adaptive_max_pool3d);
  define_max_unpool(scopes.functional, "max_unpool1d", 1);
  define_max_unpool(scopes.functional, "max_unpool2d", 2);
  define_max_unpool(scopes.functional, "max_unpool3d", 3);
  scope.def("pixel_shuffle", pixel_shuffle, "input"_a, "upscale_factor"_a);
  scope.def("pixel_unshuffle", pixel_unshuffle, "input"_a, "downscale_factor"_a);
  scope.def(
      "pad",
      [](const Tensor& x, const Shape& amounts, const std::string& mode,
         std::optional<double> value) {
        return pad_last_axes(x, amounts, mode, value.value_or(0));
      },
      "input"_a, "pad"_a, "mode"_a = "constant", "value"_a = nb::none(), "@copydoc pad_last_axes");
  scope.def("interpolate", resized, "input"_a, "size"_a = nb::none(), "scale_factor"_a = nb::none(),
            "mode"_a = "nearest", "align_corners"_a = nb::none(),
            "recompute_scale_factor"_a = nb::none(), "antialias"_a.none() = false);
}

}  // namespace upslope::python
