// The public convolutions and pools. Each checks PyTorch's arguments, turns them into a Sliding,
// and calls the operator that serves any number of spatial axes.
#include "core/error.h"
#include "ops/conv/conv.h"
#include "ops/conv/pool.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

struct Layer {
  std::string_view name;
  int64_t axes;  // how many are spatial

  Tensor convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const ConvOptions& options) const {
    Sliding window = sliding(options.stride, options.padding, options.dilation);
    if (options.same_padding) {
      if (window.strides != Ints(axes, 1) || window.pads_before != Shape(axes, 0))
        fail("{}: 'same' padding needs a stride of 1, and no other padding", name);
      for (int64_t i = 0; i < axes; ++i) {
        const Dim total = (weight.dim(i + 2) - 1) * window.dilations[i];
        window.pads_before[i] = floor_div(total, 2);
        window.pads_after[i] = ceil_div(total, 2);
      }
    }
    return batched(
        x, [&](const Tensor& batch) { return conv(batch, weight, bias, window, options.groups); });
  }

  Tensor convolve_transposed(const Tensor& x, const Tensor& weight, const Tensor& bias,
                             const ConvTransposeOptions& options) const {
    Sliding window = sliding(options.stride, options.padding, options.dilation);
    const Ints extra = per_axis(options.output_padding, "output_padding");
    for (int64_t i = 0; i < axes; ++i) window.pads_after[i] = window.pads_after[i] - extra[i];
    return batched(x, [&](const Tensor& batch) {
      return conv_transpose(batch, weight, bias, window, options.groups);
    });
  }

  Tensor pool(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options) const {
    const Ints size = per_axis(kernel_size, "kernel_size");
    const Sliding window = pool_sliding(size, options.stride, options.padding, options.dilation);
    return batched(
        x, [&](const Tensor& batch) { return max_pool(batch, size, window, options.ceil_mode); });
  }

  Tensor pool(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options) const {
    const Ints size = per_axis(kernel_size, "kernel_size");
    const Sliding window = pool_sliding(size, options.stride, options.padding, {1});
    return batched(x, [&](const Tensor& batch) {
      return avg_pool(batch, size, window, options.ceil_mode, options.count_include_pad);
    });
  }

  Tensor pool_to(const Tensor& x, const Shape& output_size,
                 Tensor (*adaptive_pool)(const Tensor&, const Shape&)) const {
    const Shape sizes = per_axis(output_size, "output_size");
    return batched(x, [&](const Tensor& batch) { return adaptive_pool(batch, sizes); });
  }

 private:
  template <typename List>
  List per_axis(const List& values, std::string_view what) const {
    if (values.size() == 1) return List(axes, values[0]);
    if (std::ssize(values) != axes)
      fail("{}: the {} must be one number or {}, not {}", name, what, axes, values);
    return values;
  }

  Sliding sliding(const Ints& strides, const Ints& padding, const Ints& dilations) const {
    const Shape pads = to_shape(per_axis(padding, "padding"));
    return {.strides = per_axis(strides, "stride"),
            .dilations = per_axis(dilations, "dilation"),
            .pads_before = pads,
            .pads_after = pads};
  }

  Sliding pool_sliding(const Ints& size, const Ints& strides, const Ints& padding,
                       const Ints& dilations) const {
    Sliding result = sliding(strides.empty() ? size : strides, padding, dilations);
    for (int64_t i = 0; i < axes; ++i) {
      if (result.pads_before[i].number() > size[i] / 2)
        fail("{}: the padding {} is more than half of the window {}", name, padding, size);
    }
    return result;
  }

  // An input with no batch axis is run as a batch of one.
  Tensor batched(const Tensor& x, FunctionRef<Tensor(const Tensor&)> apply) const {
    if (x.rank() == axes + 1) return squeeze(apply(unsqueeze(x, 0)), {0});
    if (x.rank() != axes + 2)
      fail("{}: the input must have {} or {} axes, but is {}", name, axes + 2, axes + 1, x.shape());
    return apply(x);
  }
};

}  // namespace

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return Layer{"conv1d", 1}.convolve(x, weight, bias, options);
}
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return Layer{"conv2d", 2}.convolve(x, weight, bias, options);
}
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return Layer{"conv3d", 3}.convolve(x, weight, bias, options);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return Layer{"conv_transpose1d", 1}.convolve_transposed(x, weight, bias, options);
}
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return Layer{"conv_transpose2d", 2}.convolve_transposed(x, weight, bias, options);
}
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return Layer{"conv_transpose3d", 3}.convolve_transposed(x, weight, bias, options);
}

Tensor max_pool1d(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options) {
  return Layer{"max_pool1d", 1}.pool(x, kernel_size, options);
}
Tensor max_pool2d(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options) {
  return Layer{"max_pool2d", 2}.pool(x, kernel_size, options);
}
Tensor max_pool3d(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options) {
  return Layer{"max_pool3d", 3}.pool(x, kernel_size, options);
}

Tensor avg_pool1d(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options) {
  return Layer{"avg_pool1d", 1}.pool(x, kernel_size, options);
}
Tensor avg_pool2d(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options) {
  return Layer{"avg_pool2d", 2}.pool(x, kernel_size, options);
}
Tensor avg_pool3d(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options) {
  return Layer{"avg_pool3d", 3}.pool(x, kernel_size, options);
}

Tensor adaptive_avg_pool1d(const Tensor& x, const Shape& output_size) {
  return Layer{"adaptive_avg_pool1d", 1}.pool_to(x, output_size, adaptive_avg_pool);
}
Tensor adaptive_avg_pool2d(const Tensor& x, const Shape& output_size) {
  return Layer{"adaptive_avg_pool2d", 2}.pool_to(x, output_size, adaptive_avg_pool);
}
Tensor adaptive_avg_pool3d(const Tensor& x, const Shape& output_size) {
  return Layer{"adaptive_avg_pool3d", 3}.pool_to(x, output_size, adaptive_avg_pool);
}

Tensor adaptive_max_pool1d(const Tensor& x, const Shape& output_size) {
  return Layer{"adaptive_max_pool1d", 1}.pool_to(x, output_size, adaptive_max_pool);
}
Tensor adaptive_max_pool2d(const Tensor& x, const Shape& output_size) {
  return Layer{"adaptive_max_pool2d", 2}.pool_to(x, output_size, adaptive_max_pool);
}
Tensor adaptive_max_pool3d(const Tensor& x, const Shape& output_size) {
  return Layer{"adaptive_max_pool3d", 3}.pool_to(x, output_size, adaptive_max_pool);
}

}  // namespace upslope
