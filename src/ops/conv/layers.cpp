// The public convolutions and pools. Each checks PyTorch's arguments, turns them into a Sliding,
// and calls the operator that serves any number of spatial axes.
#include "ops/conv/layers.h"

#include "core/dtype.h"
#include "core/error.h"
#include "ops/conv/conv.h"
#include "ops/conv/pool.h"
#include "ops/creation.h"
#include "ops/layers/patches.h"
#include "ops/movement/indexing.h"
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

  Tensor pool_indices(const Tensor& x, const Tensor& maxima, const Ints& kernel_size,
                      const MaxPoolOptions& options) const {
    const Ints size = per_axis(kernel_size, "kernel_size");
    const Sliding window = pool_sliding(size, options.stride, options.padding, options.dilation);
    return batched(x, [&](const Tensor& batch) {
      return max_pool_places(batch, maxima.rank() < batch.rank() ? unsqueeze(maxima, 0) : maxima,
                             size, window);
    });
  }

  Tensor pool_sums(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options) const {
    const Ints size = per_axis(kernel_size, "kernel_size");
    const Sliding window = pool_sliding(size, options.stride, options.padding, {1});
    return batched(
        x, [&](const Tensor& batch) { return sum_pool(batch, size, window, options.ceil_mode); });
  }

  Tensor unpool(const Tensor& x, const Tensor& indices, const Ints& kernel_size,
                const MaxPoolOptions& options, const std::optional<Shape>& output_size) const {
    if (!is_integer(indices.dtype()) || !may_be_equal(indices.shape(), x.shape())) {
      fail("{}: the indices must be integers of {}, not {} {}", name, x.shape(), indices.dtype(),
           indices.shape());
    }
    return batched(x, [&](const Tensor& batch) {
      const Shape sizes = unpooled_sizes(batch, kernel_size, options, output_size);
      const Tensor rows = flatten(batch, 2);
      const Tensor places = without_wrapping(reshape(indices, rows.shape()), product(sizes));
      const Tensor blank = repeated(0, {rows.dim(0), rows.dim(1), product(sizes)}, x.dtype());
      return split_axis(scatter(blank, 2, places, rows), 2, sizes);
    });
  }

  Tensor unfold(const Tensor& x, const Ints& kernel_size, const PatchOptions& options) const {
    const Shape size = to_shape(per_axis(kernel_size, "kernel_size"));
    const Sliding window = sliding(options.stride, options.padding, options.dilation);
    return batched(x, [&](const Tensor& batch) { return image_to_columns(batch, size, window); });
  }

  Tensor fold(const Tensor& x, const Shape& output_size, const Ints& kernel_size,
              const PatchOptions& options) const {
    if (x.rank() == 2)
      return squeeze(fold(unsqueeze(x, 0), output_size, kernel_size, options), {0});
    if (x.rank() != 3) fail("{}: the input must have 3 or 2 axes, but is {}", name, x.shape());
    const Shape size = to_shape(per_axis(kernel_size, "kernel_size"));
    const Sliding window = sliding(options.stride, options.padding, options.dilation);
    Shape image{x.dim(0), 1};
    for (const Dim length : per_axis(output_size, "output_size")) image.push_back(length);
    const Shape windows = windowed_shape(name, image, size, window, false);
    const Dim count = product(std::span(windows).subspan(2));
    image[1] = floor_div(x.dim(1), product(size));
    const Shape parts{image[0], image[1], product(size), count};
    if (surely_differ(image[1] * parts[2], x.dim(1)) || surely_differ(count, x.dim(2))) {
      fail("{}: these windows need [batch, channels * {}, {}], but the input is {}", name, parts[2],
           count, x.shape());
    }
    return clone(columns_to_image(reshape(x, parts), image, size, window));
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

  // `output_size` may start with the batch and the channels.
  Shape unpooled_sizes(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options,
                       const std::optional<Shape>& output_size) const {
    const Ints size = per_axis(kernel_size, "kernel_size");
    const Sliding window = pool_sliding(size, options.stride, options.padding, {1});
    Shape usual;
    for (int64_t i = 0; i < axes; ++i)
      usual.push_back((x.dim(i + 2) - 1) * window.strides[i] + size[i] - 2 * window.pads_before[i]);
    if (!output_size) return usual;
    if (std::ssize(*output_size) < axes || std::ssize(*output_size) > axes + 2)
      fail("{}: the output_size must be {} sizes or a whole shape, not {}", name, axes,
           *output_size);
    Shape sizes(output_size->end() - axes, output_size->end());
    for (int64_t i = 0; i < axes; ++i) {
      if (surely_less(window.strides[i] - 1, max(sizes[i] - usual[i], usual[i] - sizes[i])))
        fail("{}: the output_size {} must be less than a stride from {}", name, sizes, usual);
    }
    return sizes;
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

Tensor max_pool_indices(int64_t axes, const Tensor& x, const Tensor& maxima,
                        const Ints& kernel_size, const MaxPoolOptions& options) {
  return Layer{"max_pool", axes}.pool_indices(x, maxima, kernel_size, options);
}

Tensor adaptive_max_pool_indices(int64_t axes, const Tensor& x, const Shape& output_size) {
  return Layer{"adaptive_max_pool", axes}.pool_to(x, output_size, adaptive_max_places);
}

Tensor avg_pool_with_divisor(int64_t axes, const Tensor& x, const Ints& kernel_size,
                             const AvgPoolOptions& options, int64_t divisor) {
  if (divisor == 0) fail("avg_pool: the divisor_override cannot be 0");
  const DType dtype = floating_type(x.dtype());
  const Tensor sums =
      Layer{"avg_pool", axes}.pool_sums(cast(x, compute_type(dtype)), kernel_size, options);
  return cast(sums / divisor, dtype);
}

Tensor max_unpool(int64_t axes, const Tensor& x, const Tensor& indices, const Ints& kernel_size,
                  const MaxPoolOptions& options, const std::optional<Shape>& output_size) {
  return Layer{"max_unpool", axes}.unpool(x, indices, kernel_size, options, output_size);
}

Tensor unfold_patches(const Tensor& x, const Ints& kernel_size, const PatchOptions& options) {
  return Layer{"unfold", 2}.unfold(x, kernel_size, options);
}

Tensor fold_patches(const Tensor& x, const Shape& output_size, const Ints& kernel_size,
                    const PatchOptions& options) {
  return Layer{"fold", 2}.fold(x, output_size, kernel_size, options);
}

}  // namespace upslope
