#pragma once

#include <vector>

#include "upslope/tensor.h"

namespace upslope {

enum class Interpolation : uint8_t { bilinear, bicubic };

// How an image becomes a model's input: resize, crop the centre, normalise. The defaults are the
// usual ones for ImageNet.
struct Preprocessing {
  int64_t height = 224;
  int64_t width = 224;
  // Before the crop, the image is scaled, keeping its aspect ratio, until it covers this multiple
  // of height x width. With 0, it is stretched to height x width and nothing is cropped.
  double resize_ratio = 256.0 / 224;
  Interpolation interpolation = Interpolation::bilinear;
  bool bgr = false;
  bool grey = false;
  // out = (pixel / 255 - mean) / std, with one entry, or one for each channel of the result.
  std::vector<float> mean = {0.485F, 0.456F, 0.406F};
  std::vector<float> std = {0.229F, 0.224F, 0.225F};
};

// From uint8 [height, width, RGB] to float32 [height, width, channels], with values from 0 to 255.
Tensor resize_and_crop(const Tensor& pixels, const Preprocessing& settings);
// Applies `mean` and `std` to the result of resize_and_crop().
Tensor normalize(const Tensor& pixels, const Preprocessing& settings);

}  // namespace upslope
