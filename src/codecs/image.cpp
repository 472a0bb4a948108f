#include "codecs/image.h"

#include <libexif/exif-data.h>

#include <algorithm>

#include "codecs/decoders.h"
#include "core/tensor.h"
#include "io/file_kind.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

DecodedImage decode(const SharedBytes& file) {
  switch (kind_of(file)) {
    case FileKind::jpeg:
      return decode_jpeg(file);
    case FileKind::png:
      return decode_png(file);
    case FileKind::webp:
      return decode_webp(file);
    case FileKind::bmp:
      return decode_bmp(file);
    default:
      fail_wrong_kind(file, "a JPEG, PNG, WebP or BMP image");
  }
}

}  // namespace

int orientation_of(const std::vector<uint8_t>& exif) {
  if (exif.empty()) return 1;
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(exif.data(), exif.size()), exif_data_unref);
  if (!data) return 1;
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->size < 2) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  return entry->format == EXIF_FORMAT_LONG && entry->size >= 4
             ? static_cast<int>(exif_get_long(entry->data, order))
             : exif_get_short(entry->data, order);
}

// Orientations 1 to 4 need no flip, a horizontal one, both, and a vertical one. Orientations 5 to 8
// need the same flips after a transpose.
Tensor apply_orientation(Tensor pixels, int orientation) {
  if (orientation < 2 || orientation > 8) return pixels;
  if (swaps_axes(orientation)) pixels = transpose(pixels, 0, 1);
  const int flips = (orientation - 1) % 4;
  if (flips == 1 || flips == 2) pixels = slice(pixels, 1, {}, {}, -1);
  if (flips == 2 || flips == 3) pixels = slice(pixels, 0, {}, {}, -1);
  return contiguous(pixels);
}

Tensor allocate_pixels(int64_t height, int64_t width, int64_t channels) {
  constexpr int64_t kMaxPixels = 250'000'000;
  if (height * width > kMaxPixels) {
    fail("the image is {} x {}, over the limit of {} pixels; scale it down first", width, height,
         kMaxPixels);
  }
  return empty({height, width, channels}, DType::uint8);
}

Tensor blend_onto_white(const Tensor& rgba) {
  Tensor rgb = allocate_pixels(rgba.size(0), rgba.size(1), 3);
  auto* out = address_of(rgb).host<uint8_t>();
  const auto* end = rgba.data<uint8_t>() + rgba.numel();
  for (const auto* in = rgba.data<uint8_t>(); in != end; in += 4) {
    for (int channel = 0; channel < 3; ++channel) {
      *out++ = 255 - ((255 - in[channel]) * in[3] + 127) / 255;
    }
  }
  return rgb;
}

std::vector<uint8_t> with_exif_header(std::span<const uint8_t> chunk) {
  std::vector<uint8_t> exif = {'E', 'x', 'i', 'f', 0, 0};
  if (!chunk.empty() && chunk[0] == 'E') exif.clear();  // some writers keep it in the chunk
  std::ranges::copy(chunk, std::back_inserter(exif));
  return exif;
}

Tensor read_image(const Path& path) {
  return about_file(path, [&] {
    const DecodedImage image = decode(map_file(path));
    return apply_orientation(image.pixels, orientation_of(image.exif));
  });
}

}  // namespace upslope
