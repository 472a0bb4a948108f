#include <csetjmp>
#include <cstdio>  // jpeglib.h uses FILE without including it

#include "core/tensor.h"
#include "io/decoders.h"
#include "upslope/ops.h"

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace upslope {
namespace {

// libjpeg's error callback must not return, and an exception must not pass through C code. So the
// callback does a longjmp to guarded(), which throws.
class JpegReader {
 public:
  JpegReader() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = [](j_common_ptr state, int level) {
      // Most warnings are harmless, but after these the rest of the picture would be grey.
      const int code = state->err->msg_code;
      if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER)) on_error(state);
    };
    guarded([&] { jpeg_create_decompress(&state_); });
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&state_); }

  DecodedImage read(const SharedBytes& file) {
    guarded([&] {
      jpeg_mem_src(&state_, reinterpret_cast<const uint8_t*>(file.bytes.data()), file.bytes.size());
      jpeg_save_markers(&state_, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&state_, TRUE);
    });
    const bool is_cmyk = state_.num_components == 4;
    state_.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    DecodedImage image{allocate_pixels(state_.image_height, state_.image_width, is_cmyk ? 4 : 3),
                       exif()};
    auto* pixels = address_of(image.pixels).host<uint8_t>();
    const int64_t row_bytes = image.pixels.strides()[0];
    guarded([&] {
      jpeg_start_decompress(&state_);
      while (state_.output_scanline < state_.output_height) {
        uint8_t* row = pixels + state_.output_scanline * row_bytes;
        jpeg_read_scanlines(&state_, &row, 1);
      }
    });
    if (is_cmyk) image.pixels = cmyk_to_rgb(image.pixels);
    return image;
  }

 private:
  // Runs `action`, and turns a longjmp out of it into an exception. The jump skips destructors, so
  // `action` must have no local variable with one.
  template <typename Action>
  void guarded(const Action& action) {
    if (setjmp(escape_) != 0) fail("the JPEG is damaged or truncated: {}", message_);
    action();
  }

  static void on_error(j_common_ptr state) {
    auto* reader = static_cast<JpegReader*>(state->client_data);
    state->err->format_message(state, reader->message_);
    std::longjmp(reader->escape_, 1);
  }

  std::vector<uint8_t> exif() const {
    for (const auto* marker = state_.marker_list; marker != nullptr; marker = marker->next) {
      if (marker->data_length > 6 && std::memcmp(marker->data, "Exif", 4) == 0) {
        return {marker->data, marker->data + marker->data_length};
      }
    }
    return {};
  }

  // Adobe's files store CMYK inverted, with 255 for no ink.
  Tensor cmyk_to_rgb(const Tensor& cmyk) const {
    const Tensor light = state_.saw_Adobe_marker != 0 ? cmyk : 255 - cmyk;
    return cast(narrow(light, 2, 0, 3) * (narrow(light, 2, 3, 1) / 255) + 0.5, DType::uint8);
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
  char message_[JMSG_LENGTH_MAX] = {};
};

}  // namespace

DecodedImage decode_jpeg(const SharedBytes& file) { return JpegReader().read(file); }

}  // namespace upslope
