#include "codecs/preprocess.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/tensor.h"
#include "upslope/ops.h"

// Debian 12 has stb_image_resize; later releases have stb_image_resize2.
#define STB_IMAGE_RESIZE_STATIC
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#if __has_include(<stb/stb_image_resize2.h>)
#include <stb/stb_image_resize2.h>
#else
#include <stb/stb_image_resize.h>
#endif

namespace upslope {
namespace {

// A part of an image, in fractions of its sides.
struct Region {
  float left = 0;
  float top = 0;
  float right = 1;
  float bottom = 1;
};

// stb antialiases when it shrinks an image. So does Pillow, with which most models are trained.
void resample(const Tensor& from, const Region& region, const Tensor& to, bool is_cubic) {
  const auto filter = is_cubic ? STBIR_FILTER_CATMULLROM : STBIR_FILTER_TRIANGLE;
  const auto side = [](const Tensor& image, int axis) {
    return static_cast<int>(image.size(axis));
  };
#ifdef STBIR_INCLUDE_STB_IMAGE_RESIZE2_H
  STBIR_RESIZE job;
  stbir_resize_init(&job, from.data<uint8_t>(), side(from, 1), side(from, 0), 0,
                    address_of(to).host(), side(to, 1), side(to, 0), 0, STBIR_RGB,
                    STBIR_TYPE_UINT8);
  stbir_set_filters(&job, filter, filter);
  stbir_set_input_subrect(&job, region.left, region.top, region.right, region.bottom);
  const int succeeded = stbir_resize_extended(&job);
#else
  const int succeeded = stbir_resize_region(
      from.data<uint8_t>(), side(from, 1), side(from, 0), 0, address_of(to).host(), side(to, 1),
      side(to, 0), 0, STBIR_TYPE_UINT8, 3, STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP,
      STBIR_EDGE_CLAMP, filter, filter, STBIR_COLORSPACE_LINEAR, nullptr, region.left, region.top,
      region.right, region.bottom);
#endif
  if (succeeded == 0) fail("cannot resize the image from {} to {}", from.shape(), to.shape());
}

// The start and end of a centred crop, as fractions of the side. They fall on whole pixels of the
// scaled image, as in torchvision.
std::pair<float, float> centre_crop(int64_t side, double scale, int64_t crop) {
  const auto wanted = static_cast<double>(crop);
  const double scaled = std::max(std::floor(static_cast<double>(side) * scale + 1e-6), wanted);
  const double start = std::nearbyint((scaled - wanted) / 2);
  return {static_cast<float>(start / scaled), static_cast<float>((start + wanted) / scaled)};
}

}  // namespace

Tensor resize_and_crop(const Tensor& pixels, const Preprocessing& settings) {
  Region region;
  if (settings.resize_ratio > 0) {
    const auto scale_to_cover = [&](int64_t crop, int axis) {
      return static_cast<double>(crop) * settings.resize_ratio /
             static_cast<double>(pixels.size(axis));
    };
    const double scale =
        std::max(scale_to_cover(settings.height, 0), scale_to_cover(settings.width, 1));
    std::tie(region.top, region.bottom) = centre_crop(pixels.size(0), scale, settings.height);
    std::tie(region.left, region.right) = centre_crop(pixels.size(1), scale, settings.width);
  }
  const Tensor resized = empty({settings.height, settings.width, 3}, DType::uint8);
  resample(contiguous(pixels), region, resized, settings.interpolation == Interpolation::bicubic);

  const Tensor rgb = cast(resized, DType::float32);
  if (settings.grey) return sum(rgb * tensor<float>({0.299F, 0.587F, 0.114F}), {2}, true);
  return settings.bgr ? slice(rgb, 2, {}, {}, -1) : rgb;
}

Tensor normalize(const Tensor& pixels, const Preprocessing& settings) {
  for (const std::vector<float>* values : {&settings.mean, &settings.std}) {
    if (values->size() != 1 && std::ssize(*values) != pixels.size(2)) {
      fail("the mean and std need 1 value, or one for each of the model's {} channel(s), not {}",
           pixels.size(2), values->size());
    }
  }
  return (pixels / 255 - tensor(settings.mean)) / tensor(settings.std);
}

}  // namespace upslope
