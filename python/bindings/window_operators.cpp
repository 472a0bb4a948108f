// Convolution, pooling, padding and resizing.
#include <nanobind/stl/variant.h>

#include "bindings/memory_order.h"
#include "bindings/operators.h"
#include "ops/conv/resize.h"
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

void define_max_pool(nb::module_& scope, const char* name, decltype(&max_pool1d) pool) {
  scope.def(
      name,
      [=](const Tensor& x, const Ints& size, const Axes& stride, const Ints& padding,
          const Ints& dilation, bool ceil_mode) {
        return as_window_result(pool(x, size,
                                     {.stride = stride.value_or(Ints{}),
                                      .padding = padding,
                                      .dilation = dilation,
                                      .ceil_mode = ceil_mode}));
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false);
}

void define_avg_pool(nb::module_& scope, const char* name, decltype(&avg_pool1d) pool) {
  scope.def(
      name,
      [=](const Tensor& x, const Ints& size, const Axes& stride, const Ints& padding,
          bool ceil_mode, bool count_include_pad) {
        return as_window_result(pool(x, size,
                                     {.stride = stride.value_or(Ints{}),
                                      .padding = padding,
                                      .ceil_mode = ceil_mode,
                                      .count_include_pad = count_include_pad}));
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true);
}

void define_adaptive_pool(nb::module_& scope, const char* name, int64_t axes,
                          decltype(&adaptive_avg_pool1d) pool) {
  scope.def(
      name,
      [=](const Tensor& x, const std::variant<Dim, std::vector<std::optional<Dim>>>& wanted) {
        if (const auto* single = std::get_if<Dim>(&wanted))
          return as_window_result(pool(x, {*single}));
        const auto& listed = std::get<1>(wanted);
        if (std::ssize(listed) != axes)
          fail("{}: the output_size must be one number or {}", name, axes);
        Shape sizes;
        for (int64_t i = 0; i < axes; ++i)
          sizes.push_back(listed[i] ? *listed[i] : x.dim(i - axes));
        return as_window_result(pool(x, sizes));
      },
      "input"_a, "output_size"_a, "An entry of None keeps the size of that axis.");
}

Tensor resized(const Tensor& x, const std::optional<Shape>& size,
               const std::optional<std::variant<double, std::vector<double>>>& scale,
               const std::string& mode, std::optional<bool> align_corners) {
  InterpolateOptions options{
      .size = size, .mode = mode, .align_corners = align_corners.value_or(false)};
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
  define_max_pool(scope, "max_pool1d", max_pool1d);
  define_max_pool(scope, "max_pool2d", max_pool2d);
  define_max_pool(scope, "max_pool3d", max_pool3d);
  define_avg_pool(scope, "avg_pool1d", avg_pool1d);
  define_avg_pool(scope, "avg_pool2d", avg_pool2d);
  define_avg_pool(scope, "avg_pool3d", avg_pool3d);
  define_adaptive_pool(scope, "adaptive_avg_pool1d", 1, adaptive_avg_pool1d);
  define_adaptive_pool(scope, "adaptive_avg_pool2d", 2, adaptive_avg_pool2d);
  define_adaptive_pool(scope, "adaptive_avg_pool3d", 3, adaptive_avg_pool3d);
  define_adaptive_pool(scope, "adaptive_max_pool1d", 1, adaptive_max_pool1d);
  define_adaptive_pool(scope, "adaptive_max_pool2d", 2, adaptive_max_pool2d);
  define_adaptive_pool(scope, "adaptive_max_pool3d", 3, adaptive_max_pool3d);
  scope.def(
      "pad",
      [](const Tensor& x, const Shape& amounts, const std::string& mode,
         std::optional<double> value) {
        return pad_last_axes(x, amounts, mode, value.value_or(0));
      },
      "input"_a, "pad"_a, "mode"_a = "constant", "value"_a = nb::none(), "@copydoc pad_last_axes");
  scope.def("interpolate", resized, "input"_a, "size"_a = nb::none(), "scale_factor"_a = nb::none(),
            "mode"_a = "nearest", "align_corners"_a = nb::none());
}

}  // namespace upslope::python
