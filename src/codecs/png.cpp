#include <png.h>

#include <cstring>

#include "codecs/decoders.h"
#include "core/tensor.h"

namespace upslope {
namespace {

// libpng reports an error by a longjmp, since an exception must not pass through C code.
class PngReader {
 public:
  explicit PngReader(const SharedBytes& file)
      : unread_(file.bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) fail_out_of_memory("cannot start reading the PNG");
    png_set_read_fn(png_, this, on_read);
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  PngInfo inspect() {
    guarded([&] { png_read_info(png_, info_); });
    const int type = png_get_color_type(png_, info_);
    const bool has_alpha =
        (type & PNG_COLOR_MASK_ALPHA) != 0 || png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
    return {.height = png_get_image_height(png_, info_),
            .width = png_get_image_width(png_, info_),
            .components = ((type & PNG_COLOR_MASK_COLOR) != 0 ? 3 : 1) + (has_alpha ? 1 : 0)};
  }

  Tensor read_rgba() {
    const PngInfo info = inspect();
    const Tensor pixels = allocate_pixels(info.height, info.width, 4);
    std::vector<png_bytep> rows(pixels.size(0));
    for (size_t row = 0; row < rows.size(); ++row) {
      rows[row] = address_of(pixels).host<uint8_t>() + row * pixels.strides()[0];
    }
    // Convert to 8-bit RGBA. Gamma is not corrected, to match the image libraries used in training.
    guarded([&] {
      png_set_expand(png_);
      png_set_scale_16(png_);
      png_set_gray_to_rgb(png_);
      png_set_add_alpha(png_, 0xFF, PNG_FILLER_AFTER);
      png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      png_read_image(png_, rows.data());
    });
    return pixels;
  }

  DecodedImage read() { return {blend_onto_white(read_rgba()), exif()}; }

 private:
  // Runs `action`, and turns a longjmp out of it into an exception. The jump skips destructors, so
  // `action` must have no local variable with one.
  template <typename Action>
  void guarded(const Action& action) {
    if (setjmp(png_jmpbuf(png_)) != 0) fail("the PNG is damaged or truncated: {}", message_);
    action();
  }

  static void on_error(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  static void on_read(png_structp png, png_bytep destination, size_t count) {
    std::span<const std::byte>& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (count > unread.size()) png_error(png, "it ends too soon");
    std::memcpy(destination, unread.data(), count);
    unread = unread.subspan(count);
  }

  std::vector<uint8_t> exif() const {
    png_uint_32 size = 0;
    png_bytep data = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &data) == 0) return {};
    return with_exif_header({data, size});
  }

  std::span<const std::byte> unread_;
  std::string message_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

DecodedImage decode_png(const SharedBytes& file) { return PngReader(file).read(); }
PngInfo inspect_png(const SharedBytes& file) { return PngReader(file).inspect(); }
Tensor decode_png_rgba(const SharedBytes& file) { return PngReader(file).read_rgba(); }

}  // namespace upslope
