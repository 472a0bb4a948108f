#include "io/image.h"

#include <libexif/exif-data.h>

#include "io/decoders.h"
#include "io/file_kind.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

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

// Orientations 5 to 8 are transposed; within each four, the flips go none, across, both, down.
Tensor turn_upright(Tensor pixels, int orientation) {
  if (orientation < 2 || orientation > 8) return pixels;
  if (orientation > 4) pixels = transpose(pixels, 0, 1);
  const int flips = (orientation - 1) % 4;
  if (flips == 1 || flips == 2) pixels = slice(pixels, 1, {}, {}, -1);
  if (flips == 2 || flips == 3) pixels = slice(pixels, 0, {}, {}, -1);
  return contiguous(pixels);
}

}  // namespace

Tensor allocate_pixels(int64_t height, int64_t width, int64_t channels) {
  constexpr int64_t kMostPixels = 250'000'000;
  if (height * width > kMostPixels) {
    fail("the image is {} x {}, over the limit of {} pixels; scale it down first", width, height,
         kMostPixels);
  }
  return empty({height, width, channels}, DType::uint8);
}

Tensor read_image(const Path& path) {
  return about_file(path, [&] {
    const SharedBytes file = map_file(path);
    const FileKind kind = kind_of(file);
    if (kind != FileKind::jpeg && kind != FileKind::png)
      fail_wrong_kind(file, "a JPEG or PNG image");
    const DecodedImage image = kind == FileKind::jpeg ? decode_jpeg(file) : decode_png(file);
    return turn_upright(image.pixels, orientation_of(image.exif));
  });
}

}  // namespace upslope
