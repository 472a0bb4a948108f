// JPEGD and PNGD. A file's header is read by the stream's task, since an earlier task on the stream
// may be what writes the file.
#include "acl/check/hazards.h"
#include "acl/dvpp/image_channel.h"
#include "acl/dvpp/limits.h"
#include "codecs/decoders.h"
#include "io/file_kind.h"
#include "upslope/ops.h"

using namespace upslope;
using namespace upslope::acl;

namespace {

JpegInfo jpeg_info(const SharedBytes& file) {
  if (kind_of(file) != FileKind::jpeg) fail_wrong_kind(file, "a JPEG image");
  return inspect_jpeg(file);
}

PngInfo png_info(const SharedBytes& file) {
  if (kind_of(file) != FileKind::png) fail_wrong_kind(file, "a PNG image");
  return inspect_png(file);
}

Size upright_size(const JpegInfo& info) {
  return swaps_axes(info.orientation) ? Size{info.height, info.width}
                                      : Size{info.width, info.height};
}

acldvppJpegFormat jpeg_format_of(const JpegInfo& info) {
  if (!info.has_planes) return ACL_JPEG_CSS_UNKNOWN;
  if (info.components == 1) return ACL_JPEG_CSS_GRAY;
  constexpr std::pair<Subsampling, acldvppJpegFormat> kKnown[] = {{{1, 1}, ACL_JPEG_CSS_444},
                                                                  {{2, 1}, ACL_JPEG_CSS_422},
                                                                  {{2, 2}, ACL_JPEG_CSS_420},
                                                                  {{1, 2}, ACL_JPEG_CSS_440},
                                                                  {{4, 1}, ACL_JPEG_CSS_411}};
  for (const auto& [subsampling, format] : kKnown) {
    if (subsampling == info.subsampling) return format;
  }
  return ACL_JPEG_CSS_UNKNOWN;
}

// How the chip lays out the decoded file.
PictureLayout jpeg_layout(const JpegInfo& info, uint32_t format, const Limits& limits) {
  // By acldvppJpegFormat.
  constexpr acldvppPixelFormat kOwnFormats[] = {
      PIXEL_FORMAT_YVU_SEMIPLANAR_444, PIXEL_FORMAT_YVU_SEMIPLANAR_422,
      PIXEL_FORMAT_YVU_SEMIPLANAR_420, PIXEL_FORMAT_YUV_400, PIXEL_FORMAT_YVU_SEMIPLANAR_440};
  if (const size_t own = jpeg_format_of(info); format == PIXEL_FORMAT_UNKNOWN)
    format = own < std::size(kOwnFormats) ? kOwnFormats[own] : PIXEL_FORMAT_YVU_SEMIPLANAR_420;
  return PictureLayout::aligned(pixel_format(format), upright_size(info),
                                {limits.jpeg_stride_alignment(), 16});
}

PictureLayout png_layout(const PngInfo& info, uint32_t format) {
  if (format == PIXEL_FORMAT_UNKNOWN)
    format = info.components % 2 == 0 ? PIXEL_FORMAT_RGBA_8888 : PIXEL_FORMAT_RGB_888;
  return PictureLayout::aligned(pixel_format(format), {info.width, info.height}, {128, 16});
}

Image image_of(const Tensor& pixels) {
  const int64_t channels = pixels.size(2);
  return {split_channels(reshape(pixels, {pixels.size(0), pixels.size(1) * channels}), channels),
          /*is_rgb=*/true};
}

Image decode_jpeg_image(const SharedBytes& file, const JpegInfo& info, const Colors& colors) {
  Image image = colors.is_rgb || !info.has_planes
                    ? image_of(decode_jpeg(file).pixels)
                    : Image{decode_jpeg_planes(file), false, info.subsampling};
  if (info.orientation != 1 && !image.is_rgb) image = convert_image(image, {}, {});
  for (Tensor& plane : image.planes) plane = apply_orientation(plane, info.orientation);
  return convert_image(image, colors, ACL_DVPP_CSC_MATRIX_BT601_WIDE);
}

struct DecodeJob {
  Region file;
  std::shared_ptr<PicDesc> desc;
  PictureFields fields;  // as they were at the call
  Region memory;
  uint32_t rounding;
  acldvppCscMatrix matrix;
  Limits limits;

  // The size that the description gets.
  Size rounded_size(const Picture& picture) const {
    Subsampling by = picture.format->subsampling;
    if (rounding == ACL_YUVOUT_ALIGN_DOWN_COMPAT && by != Subsampling{}) by = {2, 2};
    const auto round = [&](int64_t size, int64_t multiple) {
      if (rounding == ACL_YUVOUT_ALIGN_UP) return round_up(size, multiple);
      return limits.rounds_jpeg_size() && size > 1 ? size - size % multiple : size;
    };
    return {round(picture.size.width, by.x), round(picture.size.height, by.y)};
  }

  void decode_jpeg() const {
    const SharedBytes bytes = host_bytes(file);
    JpegInfo info = jpeg_info(bytes);
    limits.check_jpeg_file(info);
    // A program that took the size from a library that ignores EXIF expects the stored picture.
    const auto is_stated = [&](Size size) {
      return std::abs(size.width - fields.width) < 2 && std::abs(size.height - fields.height) < 2;
    };
    if (!is_stated(upright_size(info)) && is_stated({info.width, info.height})) {
      limits.report("rotates this JPEG as its EXIF data says, so its width and height are swapped");
      info.orientation = 1;
    }
    const PictureLayout native = jpeg_layout(info, fields.format, limits);
    Picture picture(native.with_strides_that_fit(fields, memory.size), memory, "the output");
    limits.check_jpeg_output(info, picture, native);
    const Size described = rounded_size(picture);
    {
      const Unlocked unlocked;
      // Programs round an odd size up, and so read one more row and column.
      picture.size = {round_up(picture.size.width, picture.format->subsampling.x),
                      std::min(round_up(picture.size.height, picture.format->subsampling.y),
                               picture.strides.height)};
      picture.write(
          pad_image(decode_jpeg_image(bytes, info, picture.format->colors()), picture.size),
          picture.whole());
    }
    picture.size = described;
    picture.describe(*desc);
  }

  void decode_png() const {
    const SharedBytes bytes = host_bytes(file);
    const PictureLayout native = png_layout(png_info(bytes), fields.format);
    const Picture picture(native.with_strides_that_fit(fields, memory.size), memory, "the output");
    limits.check_png_output(picture, native);
    {
      const Unlocked unlocked;
      picture.write(
          convert_image(image_of(decode_png_rgba(bytes)), picture.format->colors(), matrix),
          picture.whole());
    }
    picture.describe(*desc);
  }
};

aclError decode_file(const char* function, acldvppChannelMode mode,
                     const acldvppChannelDesc* handle, const void* data, uint32_t size,
                     acldvppPicDesc* output, aclrtStream stream) {
  return status_of(function, [&] {
    const auto channel = image_channel(handle, mode);
    const auto desc = get<PicDesc>(output);
    if (desc->format != PIXEL_FORMAT_UNKNOWN) pixel_format(desc->format);
    if (channel->jpeg_rounding > ACL_YUVOUT_ALIGN_DOWN_COMPAT)
      refuse(ACL_ERROR_INVALID_PARAM, "the channel's precision mode is {}, not 0 to 2",
             channel->jpeg_rounding);
    const DecodeJob job{.file = device_memory(data, size, "the file"),
                        .desc = desc,
                        .fields = desc->stated,
                        .memory = device_memory(desc->data, desc->stated.size, "the output"),
                        .rounding = channel->jpeg_rounding,
                        .matrix = csc_matrix(channel->matrix)};
    job.limits.check_memory(job.file, "the file");
    job.limits.check_memory(job.memory, "the output");
    submit_image_task(stream, {job.file}, {job.memory}, [job, mode] {
      mode == DVPP_CHNMODE_JPEGD ? job.decode_jpeg() : job.decode_png();
    });
  });
}

// Runs a query on the header of a file in host memory.
aclError query_file(const char* function, const void* data, uint32_t size,
                    FunctionRef<void(const SharedBytes&)> query) {
  return status_of(function, [&] {
    const Region file = locate(data, size, "the file");
    if (file.is_device() && !settings().is_on_device)
      Limits().report("reads the file on the host, but it is in device memory");
    note_access(file, /*writes=*/false);
    with_code(ACL_ERROR_INVALID_PARAM, [&] { query(host_bytes(file)); });
  });
}

aclError query_jpeg(const char* function, const void* data, uint32_t size, uint32_t* width,
                    uint32_t* height, int32_t* components, acldvppJpegFormat* format) {
  return query_file(function, data, size, [&](const SharedBytes& file) {
    const JpegInfo info = jpeg_info(file);
    Limits().check_jpeg_file(info);
    required(width, "width") = upright_size(info).width;
    required(height, "height") = upright_size(info).height;
    if (components != nullptr) *components = info.components;
    if (format != nullptr) *format = jpeg_format_of(info);
  });
}

uint32_t predicted_size(const PictureLayout& layout) {
  if (const std::string fault = layout.fault(UINT32_MAX); !fault.empty())
    fail("the picture {}", fault);
  return layout.bytes();
}

}  // namespace

aclError acldvppJpegGetImageInfo(const void* data, uint32_t size, uint32_t* width, uint32_t* height,
                                 int32_t* components) {
  return query_jpeg(__func__, data, size, width, height, components, nullptr);
}

aclError acldvppJpegGetImageInfoV2(const void* data, uint32_t size, uint32_t* width,
                                   uint32_t* height, int32_t* components,
                                   acldvppJpegFormat* format) {
  return query_jpeg(__func__, data, size, width, height, components, format);
}

aclError acldvppJpegPredictDecSize(const void* data, uint32_t size, acldvppPixelFormat format,
                                   uint32_t* result) {
  return query_file(__func__, data, size, [&](const SharedBytes& file) {
    required(result, "decSize") = predicted_size(jpeg_layout(jpeg_info(file), format, Limits()));
  });
}

aclError acldvppJpegDecodeAsync(acldvppChannelDesc* channel, const void* data, uint32_t size,
                                acldvppPicDesc* output, aclrtStream stream) {
  return decode_file(__func__, DVPP_CHNMODE_JPEGD, channel, data, size, output, stream);
}

aclError acldvppPngGetImageInfo(const void* data, uint32_t size, uint32_t* width, uint32_t* height,
                                int32_t* components) {
  return query_file(__func__, data, size, [&](const SharedBytes& file) {
    const PngInfo info = png_info(file);
    required(width, "width") = info.width;
    required(height, "height") = info.height;
    if (components != nullptr) *components = info.components;
  });
}

aclError acldvppPngPredictDecSize(const void* data, uint32_t size, acldvppPixelFormat format,
                                  uint32_t* result) {
  return query_file(__func__, data, size, [&](const SharedBytes& file) {
    required(result, "decSize") = predicted_size(png_layout(png_info(file), format));
  });
}

aclError acldvppPngDecodeAsync(acldvppChannelDesc* channel, const void* data, uint32_t size,
                               acldvppPicDesc* output, aclrtStream stream) {
  return decode_file(__func__, DVPP_CHNMODE_PNGD, channel, data, size, output, stream);
}
