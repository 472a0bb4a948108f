// Static AIPP (AI preprocessing): image preprocessing that atc compiles into a model, as the file
// of --insert_op_conf describes it. setters_of() in the source maps the file's keys to these
// fields.
#pragma once

#include <array>
#include <vector>

#include "core/file.h"

namespace upslope::atc {

enum class PixelFormat : uint8_t { yuv420sp, xrgb8888, rgb888, yuv400 };

// One aipp_op block. Each array of two is {height, width}. A size of 0 means the model's size.
struct AippConfig {
  int64_t input = 0;       // the index of the model input that it applies to
  std::string input_name;  // names the input instead, if it is not empty
  PixelFormat format = PixelFormat::rgb888;
  std::array<int64_t, 2> source{};  // the size of the images that the program feeds

  bool swaps_red_and_blue = false;  // or U and V
  bool skips_first_channel = false;

  bool crops = false;
  std::array<int64_t, 2> crop_start{};
  std::array<int64_t, 2> crop_size{};

  bool converts_colors = false;
  std::array<int64_t, 9> matrix = {298, 516, 0, 298, -100, -208, 298, 0, 409};
  std::array<int64_t, 3> input_bias = {16, 128, 128};
  std::array<int64_t, 3> output_bias = {16, 128, 128};

  // out = (pixel - mean - minimum) * scale, for each channel.
  std::array<int64_t, 4> mean{};
  std::array<double, 4> minimum{};
  std::array<double, 4> scale = {1, 1, 1, 1};

  bool pads = false;
  std::array<int64_t, 2> pad_before{};
  std::array<int64_t, 2> pad_after{};
  double pad_value = 0;
};

// One for each aipp_op block.
std::vector<AippConfig> read_aipp_configs(const Path& path);

}  // namespace upslope::atc
