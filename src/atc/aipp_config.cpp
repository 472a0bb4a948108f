#include "atc/aipp_config.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "core/text.h"
#include "io/prototxt.h"

namespace upslope::atc {
namespace {

using Setter = std::function<void(const TextField&)>;

constexpr int64_t kMaxSide = 4096;

Setter integer(int64_t& target, int64_t lowest, int64_t highest) {
  return [=, &target](const TextField& field) { target = field.integer(lowest, highest); };
}

Setter real(double& target) {
  return [&target](const TextField& field) { target = field.real(); };
}

Setter flag(bool& target) {
  return [&target](const TextField& field) { target = field.flag(); };
}

PixelFormat pixel_format(const TextField& field) {
  constexpr std::array<std::string_view, 4> kNames = {"yuv420sp_u8", "xrgb8888_u8", "rgb888_u8",
                                                      "yuv400_u8"};
  const auto* found = std::ranges::find(kNames, to_lower(field.value));
  if (found == kNames.end())
    field.refuse("it must be YUV420SP_U8, XRGB8888_U8, RGB888_U8 or YUV400_U8");
  return static_cast<PixelFormat>(found - kNames.begin());
}

std::map<std::string, Setter> setters_of(AippConfig& config) {
  const Setter ignored = [](const TextField&) {};
  const Setter must_be_off = [](const TextField& field) {
    if (to_lower(field.value) != "false" &&
        (to_lower(field.value) == "true" || field.real() != 0)) {
      field.refuse("static AIPP cannot do this; do it before the model");
    }
  };
  std::map<std::string, Setter> setters = {
      {"aipp_mode",
       [](const TextField& field) {
         if (to_lower(field.value) != "static") field.refuse("only static AIPP is supported");
       }},
      {"related_input_rank", integer(config.input, 0, INT32_MAX)},
      {"related_input_name", [&](const TextField& field) { config.input_name = field.value; }},
      {"input_format", [&](const TextField& field) { config.format = pixel_format(field); }},
      {"rbuv_swap_switch", flag(config.swaps_red_and_blue)},
      {"ax_swap_switch", flag(config.skips_first_channel)},
      {"crop", flag(config.crops)},
      {"csc_switch", flag(config.converts_colors)},
      {"padding", flag(config.pads)},
      {"padding_value", real(config.pad_value)},
      {"resize", must_be_off},
      {"rotation_angle", must_be_off},
      {"single_line_mode", must_be_off}};
  for (const char* name : {"resize_output_w", "resize_output_h", "support_rotation",
                           "cpadding_value", "max_src_image_size"}) {
    setters[name] = ignored;
  }
  for (int axis = 0; axis < 2; ++axis) {
    const std::string side = axis == 0 ? "h" : "w";
    setters["src_image_size_" + side] = integer(config.source[axis], 0, kMaxSide);
    setters["load_start_pos_" + side] = integer(config.crop_start[axis], 0, kMaxSide);
    setters["crop_size_" + side] = integer(config.crop_size[axis], 0, kMaxSide);
    setters[axis == 0 ? "top_padding_size" : "left_padding_size"] =
        integer(config.pad_before[axis], 0, kMaxSide);
    setters[axis == 0 ? "bottom_padding_size" : "right_padding_size"] =
        integer(config.pad_after[axis], 0, kMaxSide);
  }
  for (int i = 0; i < 9; ++i) {
    setters[fmt::format("matrix_r{}c{}", i / 3, i % 3)] =
        integer(config.matrix[i], INT16_MIN, INT16_MAX);
  }
  for (int channel = 0; channel < 4; ++channel) {
    const std::string number = std::to_string(channel);
    setters["mean_chn_" + number] = integer(config.mean[channel], 0, 255);
    setters["min_chn_" + number] = real(config.minimum[channel]);
    setters["var_reci_chn_" + number] = real(config.scale[channel]);
    if (channel == 3) break;
    setters["input_bias_" + number] = integer(config.input_bias[channel], 0, 255);
    setters["output_bias_" + number] = integer(config.output_bias[channel], 0, 255);
  }
  return setters;
}

AippConfig read_block(const TextField& block) {
  if (block.name != "aipp_op" || !block.is_block) block.refuse("expected aipp_op { ... }");
  AippConfig config;
  const auto setters = setters_of(config);
  std::set<std::string> seen;
  for (const TextField& field : block.fields) {
    const auto setter = setters.find(field.name);
    if (setter == setters.end()) field.refuse("AIPP has no such key");
    if (!seen.insert(field.name).second) field.refuse("it is given twice");
    setter->second(field);
  }
  for (const char* key : {"aipp_mode", "input_format"}) {
    if (!seen.contains(key)) block.refuse(fmt::format("{} is missing", key));
  }
  return config;
}

}  // namespace

std::vector<AippConfig> read_aipp_configs(const Path& path) {
  return about_file(path, [&] {
    std::vector<AippConfig> configs;
    for (const TextField& block : parse_prototxt(map_file(path)))
      configs.push_back(read_block(block));
    if (configs.empty()) fail("there is no aipp_op block");
    return configs;
  });
}

}  // namespace upslope::atc
