// JPEG files as planes of Y, Cb and Cr, with no colour conversion or upsampling.
#pragma once

#include <vector>

#include "core/file.h"
#include "upslope/tensor.h"

namespace upslope {

// How many pixels share a chroma sample, along each axis. 4:2:0 is {2, 2}.
struct Subsampling {
  int64_t x = 1;
  int64_t y = 1;
  bool operator==(const Subsampling&) const = default;
};

struct JpegInfo {
  int64_t height = 0;  // before any EXIF rotation
  int64_t width = 0;
  int components = 0;
  bool has_planes = false;  // it is grey, or YCbCr with one subsampling for both chroma planes
  Subsampling subsampling;
  bool is_baseline = false;  // neither progressive nor arithmetic-coded
  int orientation = 1;       // the EXIF tag
};

JpegInfo inspect_jpeg(const SharedBytes& file);

// The one or three uint8 planes of a file that has_planes. A chroma plane's sizes are rounded up.
std::vector<Tensor> decode_jpeg_planes(const SharedBytes& file);

// A baseline file of that size. The planes must be padded to whole MCUs, which have 8 x 8 chroma
// samples.
std::vector<std::byte> encode_jpeg_planes(const std::vector<Tensor>& planes, int64_t height,
                                          int64_t width, int quality);

}  // namespace upslope
