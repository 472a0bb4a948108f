// DVPP's arithmetic, on 8-bit planes in host memory. None of it needs the lock.
//
// Every pixel format is split into planes when it is read and merged when it is written (see
// picture.h), so scaling and colour conversion are each written once.
#pragma once

#include <array>

#include "acl/ops/acl_dvpp.h"
#include "codecs/jpeg.h"
#include "core/tensor.h"

namespace upslope::acl {

struct Size {
  int64_t width = 0;
  int64_t height = 0;
  bool operator==(const Size&) const = default;
};

// A plane is a uint8 tensor of [height, width], whose rows are contiguous.
inline uint8_t* row_of(const Tensor& plane, int64_t y = 0) {
  return address_of(plane).host<uint8_t>() + y * plane.strides()[0];
}
inline int stride_of(const Tensor& plane) { return static_cast<int>(plane.strides()[0]); }
inline Size size_of(const Tensor& plane) { return {plane.size(1), plane.size(0)}; }
Tensor new_plane(Size size);
// A plane over memory that outlives it.
Tensor borrow_plane(const void* data, Size size, int64_t stride);
Tensor crop_plane(const Tensor& plane, int64_t left, int64_t top, Size size);

struct Colors {
  bool is_rgb = false;
  bool is_grey = false;
  Subsampling subsampling;
};

// The planes are Y; or Y, U and V; or R, G, B and perhaps A.
struct Image {
  std::vector<Tensor> planes;
  bool is_rgb = false;
  Subsampling subsampling;  // of U and V, whose sizes are rounded up

  Size size() const { return size_of(planes[0]); }
};

inline Size chroma_size(Size size, Subsampling by) {
  return {ceil_div(size.width, by.x), ceil_div(size.height, by.y)};
}

enum class Filter : uint8_t {
  bilinear,         // OpenCV's INTER_LINEAR
  nearest,          // OpenCV's INTER_NEAREST
  corner_bilinear,  // TensorFlow 1's, which samples at pixels' corners instead of their centres
};

// These return the same planes if there is nothing to change.
Tensor resize_plane(const Tensor& plane, Size size, Filter filter);
Image resize_image(Image image, Size size, Filter filter);
// Chroma is upsampled by repeating it, as OpenCV does, and subsampled by its mean.
Image convert_image(Image image, const Colors& colors, acldvppCscMatrix matrix);

struct Border {
  acldvppBorderType type = BORDER_REPLICATE;
  int64_t left = 0;
  int64_t right = 0;
  int64_t top = 0;
  int64_t bottom = 0;
};

// `value` is for BORDER_CONSTANT.
Tensor add_border(const Tensor& plane, const Border& border, uint8_t value = 0);
// Grows an image to that size by repeating its last row and column.
Image pad_image(Image image, Size size);

}  // namespace upslope::acl
