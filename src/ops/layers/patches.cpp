#include "ops/layers/patches.h"

#include <algorithm>

#include "core/jit_tracer.h"
#include "kernels/cpu/conv/window_gradients.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Both are [taps, windows]: where each tap reads in the flattened image, and whether that is inside
// the image and not in the padding.
struct Taps {
  Tensor places = 0;
  Tensor is_inside = true;
};

Taps find_taps(const Shape& image, const Shape& window, const Sliding& sliding,
               const Shape& windows, Device& device) {
  const int64_t spatial = std::ssize(window);
  Taps taps;
  for (int64_t i = 0; i < spatial; ++i) {
    const Tensor size = size_tensor(image[i + 2]);
    const Tensor at = to_device(
        positions_along(window[i], i, 2 * spatial) * sliding.dilations[i] +
            positions_along(windows[i + 2], spatial + i, 2 * spatial) * sliding.strides[i] -
            size_tensor(sliding.pads_before[i]),
        device);
    taps = {taps.places * size + clamp(at, 0, size - 1),
            logical_and(taps.is_inside, logical_and(ge(at, 0), lt(at, size)))};
  }
  const Shape flat{product(window), product(std::span(windows).subspan(2))};
  return {reshape(taps.places, flat), reshape(taps.is_inside, flat)};
}

// Merges the axes of windows and of their taps, at `axis` and the next, into one of that length. A
// stride's worth of taps from each window tile it without overlap, so each such set is one term.
Tensor overlap_add(const Tensor& x, int64_t axis, int64_t stride, Dim length) {
  Tensor total;
  for (int64_t first = 0; first < x.size(axis + 1); first += stride) {
    const int64_t taps = std::min(stride, x.size(axis + 1) - first);
    const Tensor tiles = pad_axis(narrow(x, axis + 1, first, taps), axis + 1, 0, stride - taps);
    const Tensor row = flatten(tiles, axis, axis + 1);
    const Tensor term = pad_axis(row, axis, first, length - first - row.dim(axis));
    total = total.defined() ? total + term : term;
  }
  return total;
}

// For eager calls on the CPU. Attributes: those of Sliding, window, and the result's shape.
const Op kPoolArgmaxOp{
    .name = "pool_argmax",
    .shape_rule =
        [](std::span<const TensorType>, const Attrs& attrs) {
          return TensorTypes{{DType::int64, attrs.get<Shape>("shape")}};
        },
    .kernel =
        [](const Operands& operands, const Attrs& attrs) {
          return cpu::prepare_max_places(
              cpu::window_filters(window_of(attrs.integers("window"), attrs),
                                  operands.inputs[0].sizes, operands.outputs[0].sizes),
              operands);
        },
    .output_order = [](std::span<const Layout> inputs, const Ints&,
                       const Attrs&) { return cpu::maxima_order(inputs[0]); },
};

}  // namespace

Tensor image_to_columns(const Tensor& x, const Shape& window, const Sliding& sliding) {
  const Shape windows = windowed_shape("unfold", x.shape(), window, sliding, false);
  Shape before{0, 0};
  Shape after{0, 0};
  before.append(sliding.pads_before.begin(), sliding.pads_before.end());
  after.append(sliding.pads_after.begin(), sliding.pads_after.end());
  const Tensor padded = pad(x, before, after, 0);
  const Shape no_pads(window.size(), 0);
  const Taps taps =
      find_taps(padded.shape(), window, {sliding.strides, sliding.dilations, no_pads, no_pads},
                windows, device_of(x));
  return flatten(index_select(flatten(padded, 2), 2, taps.places), 1, 2);
}

Tensor columns_to_image(const Tensor& parts, const Shape& image, const Shape& window,
                        const Sliding& sliding) {
  Shape windows = image;
  for (size_t i = 0; i < window.size(); ++i) {
    const Dim room = image[i + 2] + sliding.pads_before[i] + sliding.pads_after[i] -
                     (window[i] - 1) * sliding.dilations[i] - 1;
    windows[i + 2] = floor_div(room, sliding.strides[i]) + 1;
  }
  const int64_t rank = std::ssize(window);
  const auto has_few_terms = [&](int64_t i) {
    return sliding.dilations[i] == 1 && window[i].is_number() &&
           sliding.strides[i] <= window[i].number() &&
           window[i].number() <= 16 * sliding.strides[i];
  };
  if (std::ranges::all_of(axis_range(0, rank), has_few_terms)) {
    Tensor sums = split_axis(split_axis(parts, 3, {windows.begin() + 2, windows.end()}), 2, window);
    for (int64_t i = rank - 1; i >= 0; --i) {  // [batch, channel, i + 1 axes of taps, positions...]
      const Dim padded = image[i + 2] + sliding.pads_before[i] + sliding.pads_after[i];
      const int64_t axis = 2 * i + 2;
      sums = overlap_add(movedim(sums, i + 2, axis + 1), axis, sliding.strides[i], padded);
      sums = narrow(sums, axis, sliding.pads_before[i], image[i + 2]);
    }
    return sums;
  }
  const auto [places, is_inside] = find_taps(image, window, sliding, windows, device_of(parts));
  const Tensor sums = scatter_slices(
      repeated(0, {product(std::span(image).subspan(2)), image[0], image[1]}, parts.dtype()),
      {&places, 1}, permute(where(is_inside, parts, 0), {2, 3, 0, 1}), Combine::add);
  return reshape(movedim(sums, 0, 2), image);
}

Tensor max_pool_places(const Tensor& x, const Tensor& maxima, const Ints& window,
                       const Sliding& sliding) {
  const GradMode unrecorded(false);
  if (tracer() == nullptr && is_cpu(device_of(x)) && is_floating(x.dtype()) && !is_empty(x)) {
    Attrs attrs = to_attrs(sliding);
    attrs.set("window", to_shape(window));
    attrs.set("shape", maxima.shape());
    return call_one(kPoolArgmaxOp, {x}, attrs);
  }
  const auto [places, is_inside] =
      find_taps(x.shape(), to_shape(window), sliding, maxima.shape(), device_of(x));
  const Tensor candidates = index_select(flatten(flatten(x, 2), 0, 1), 1, places);
  const Tensor is_max = logical_or(eq(candidates, unsqueeze(flatten(flatten(maxima, 2), 0, 1), 1)),
                                   isnan(candidates));
  const Tensor taps = argmax(cast(logical_and(is_max, is_inside), DType::int32), 1);
  return reshape(gather_slices(places, Tensors{taps, arange(places.dim(1))}), maxima.shape());
}

}  // namespace upslope
