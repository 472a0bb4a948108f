#include "codecs/jpeg.h"

#include <csetjmp>
#include <cstdio>  // jpeglib.h uses FILE without including it

#include "codecs/decoders.h"
#include "core/tensor.h"
#include "upslope/ops.h"

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace upslope {
namespace {

// libjpeg's error callback must not return, and an exception must not pass through C code. So the
// callback does a longjmp to guarded(), which throws.
class JpegErrors {
 public:
  template <typename State>
  JpegErrors(State& state, const char* summary) : summary_(summary) {
    state.err = jpeg_std_error(&manager_);
    state.client_data = this;
    manager_.error_exit = on_error;
    manager_.emit_message = [](j_common_ptr state, int level) {
      // Most warnings are harmless, but after these the rest of the picture would be grey.
      const int code = state->err->msg_code;
      if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER)) on_error(state);
    };
  }
  JpegErrors(const JpegErrors&) = delete;
  JpegErrors& operator=(const JpegErrors&) = delete;

  // Runs `action`, and turns a longjmp out of it into an exception. The jump skips destructors, so
  // `action` must have no local variable with one.
  template <typename Action>
  void guarded(const Action& action) {
    if (setjmp(escape_) != 0) fail("{}: {}", summary_, message_);
    action();
  }

 private:
  static void on_error(j_common_ptr state) {
    auto* errors = static_cast<JpegErrors*>(state->client_data);
    state->err->format_message(state, errors->message_);
    std::longjmp(errors->escape_, 1);
  }

  const char* summary_;
  jpeg_error_mgr manager_{};
  std::jmp_buf escape_{};
  char message_[JMSG_LENGTH_MAX] = {};
};

// Calls `transfer` for each row of MCUs, with the row pointers that libjpeg's raw calls take.
template <typename Transfer>
void for_each_mcu_row(const std::vector<Tensor>& planes, int64_t count, const Transfer& transfer) {
  JSAMPROW rows[3][MAX_SAMP_FACTOR * DCTSIZE];
  JSAMPARRAY components[] = {rows[0], rows[1], rows[2]};
  for (int64_t index = 0; index < count; ++index) {
    for (size_t c = 0; c < planes.size(); ++c) {
      const int64_t height = planes[c].size(0) / count;
      for (int64_t row = 0; row < height; ++row) {
        rows[c][row] =
            address_of(planes[c]).host<uint8_t>() + (index * height + row) * planes[c].strides()[0];
      }
    }
    transfer(components, planes[0].size(0) / count);
  }
}

class JpegReader {
 public:
  explicit JpegReader(const SharedBytes& file) : file_(file) {
    errors_.guarded([&] { jpeg_create_decompress(&state_); });
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&state_); }

  JpegInfo inspect() {
    read_header();
    return {.height = state_.image_height,
            .width = state_.image_width,
            .components = state_.num_components,
            .has_planes = has_planes(),
            .subsampling = {state_.max_h_samp_factor / last_component().h_samp_factor,
                            state_.max_v_samp_factor / last_component().v_samp_factor},
            .is_baseline = state_.progressive_mode == 0 && state_.arith_code == 0,
            .orientation = orientation_of(exif())};
  }

  DecodedImage read_rgb() {
    read_header();
    const bool is_cmyk = state_.num_components == 4;
    state_.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    DecodedImage image{allocate_pixels(state_.image_height, state_.image_width, is_cmyk ? 4 : 3),
                       exif()};
    auto* pixels = address_of(image.pixels).host<uint8_t>();
    const int64_t row_bytes = image.pixels.strides()[0];
    errors_.guarded([&] {
      jpeg_start_decompress(&state_);
      while (state_.output_scanline < state_.output_height) {
        uint8_t* row = pixels + state_.output_scanline * row_bytes;
        jpeg_read_scanlines(&state_, &row, 1);
      }
    });
    if (is_cmyk) image.pixels = cmyk_to_rgb(image.pixels);
    return image;
  }

  std::vector<Tensor> read_planes() {
    read_header();
    if (!has_planes()) fail("the JPEG is neither grey nor YCbCr");
    state_.raw_data_out = TRUE;
    const std::span components(state_.comp_info, state_.num_components);
    std::vector<Tensor> planes;
    for (const jpeg_component_info& component : components) {
      const int64_t rows = int64_t{state_.total_iMCU_rows} * component.v_samp_factor * DCTSIZE;
      planes.push_back(
          select(allocate_pixels(rows, int64_t{component.width_in_blocks} * DCTSIZE, 1), 2, 0));
    }
    errors_.guarded([&] { jpeg_start_decompress(&state_); });
    for_each_mcu_row(planes, state_.total_iMCU_rows, [&](JSAMPIMAGE rows, int64_t height) {
      errors_.guarded([&] { jpeg_read_raw_data(&state_, rows, height); });
    });
    for (size_t c = 0; c < planes.size(); ++c) {
      planes[c] = narrow(narrow(planes[c], 0, 0, int64_t{components[c].downsampled_height}), 1, 0,
                         int64_t{components[c].downsampled_width});
    }
    return planes;
  }

 private:
  void read_header() {
    errors_.guarded([&] {
      jpeg_mem_src(&state_, reinterpret_cast<const uint8_t*>(file_.bytes.data()),
                   file_.bytes.size());
      jpeg_save_markers(&state_, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&state_, TRUE);
    });
  }

  const jpeg_component_info& last_component() const {
    return state_.comp_info[state_.num_components - 1];
  }

  bool has_planes() const {
    if (state_.jpeg_color_space != JCS_YCbCr) return state_.jpeg_color_space == JCS_GRAYSCALE;
    const jpeg_component_info* c = state_.comp_info;
    return c[1].h_samp_factor == c[2].h_samp_factor && c[1].v_samp_factor == c[2].v_samp_factor &&
           c[0].h_samp_factor % c[1].h_samp_factor == 0 &&
           c[0].v_samp_factor % c[1].v_samp_factor == 0;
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

  const SharedBytes& file_;
  jpeg_decompress_struct state_{};
  JpegErrors errors_{state_, "the JPEG is damaged or truncated"};
};

class JpegWriter {
 public:
  JpegWriter() {
    errors_.guarded([&] { jpeg_create_compress(&state_); });
  }
  JpegWriter(const JpegWriter&) = delete;
  JpegWriter& operator=(const JpegWriter&) = delete;
  ~JpegWriter() {
    jpeg_destroy_compress(&state_);
    std::free(file_);
  }

  std::vector<std::byte> write(const std::vector<Tensor>& planes, int64_t height, int64_t width,
                               int quality) {
    state_.image_height = height;
    state_.image_width = width;
    state_.input_components = static_cast<int>(planes.size());
    state_.in_color_space = planes.size() == 1 ? JCS_GRAYSCALE : JCS_YCbCr;
    const auto luma_blocks = [&](int64_t axis) {
      return static_cast<int>(planes[0].size(axis) / planes.back().size(axis));
    };
    const int rows = luma_blocks(0);
    const int columns = luma_blocks(1);
    errors_.guarded([&] {
      jpeg_mem_dest(&state_, &file_, &size_);
      jpeg_set_defaults(&state_);
      jpeg_set_quality(&state_, quality, TRUE);
      state_.raw_data_in = TRUE;
      state_.comp_info[0].v_samp_factor = rows;
      state_.comp_info[0].h_samp_factor = columns;
      jpeg_start_compress(&state_, TRUE);
    });
    for_each_mcu_row(planes, state_.total_iMCU_rows, [&](JSAMPIMAGE rows, int64_t count) {
      errors_.guarded([&] { jpeg_write_raw_data(&state_, rows, count); });
    });
    errors_.guarded([&] { jpeg_finish_compress(&state_); });
    const auto bytes = std::as_bytes(std::span(file_, size_));
    return {bytes.begin(), bytes.end()};
  }

 private:
  jpeg_compress_struct state_{};
  JpegErrors errors_{state_, "cannot encode the JPEG"};
  unsigned char* file_ = nullptr;  // libjpeg allocates it
  unsigned long size_ = 0;
};

}  // namespace

DecodedImage decode_jpeg(const SharedBytes& file) { return JpegReader(file).read_rgb(); }

JpegInfo inspect_jpeg(const SharedBytes& file) { return JpegReader(file).inspect(); }

std::vector<Tensor> decode_jpeg_planes(const SharedBytes& file) {
  return JpegReader(file).read_planes();
}

std::vector<std::byte> encode_jpeg_planes(const std::vector<Tensor>& planes, int64_t height,
                                          int64_t width, int quality) {
  return JpegWriter().write(planes, height, width, quality);
}

}  // namespace upslope
