#include "atc/aipp.h"

#include <algorithm>

#include "upslope/ops.h"

namespace upslope::atc {
namespace {

// One [N, H, W] tensor for each channel.
using Planes = std::vector<Tensor>;

bool is_channel_count(Dim size) { return size.is_number() && size.number() <= 4; }

Planes planes_of(const Tensor& images, const AippConfig& config) {
  Planes planes;
  if (config.format == PixelFormat::yuv420sp) {
    // NV12: two thirds of the rows are Y. The last third has a (U, V) pair for each 2 x 2 pixels.
    const Dim batch = images.dim(0);
    const Dim rows = floor_div(images.dim(1), 3);
    const Dim columns = floor_div(images.dim(2), 2);
    const Tensor thirds = reshape(images, {batch, 3, rows, columns, 2});
    const Shape full = {batch, rows * 2, columns * 2};
    planes.push_back(reshape(narrow(thirds, 1, 0, 2), full));
    for (int channel = 0; channel < 2; ++channel) {
      const Tensor chroma = narrow(unsqueeze(select(thirds, 1, 2), 2), 4, channel, 1);
      planes.push_back(reshape(expand(chroma, {batch, rows, 2, columns, 2}), full));
    }
    if (config.swaps_red_and_blue) std::swap(planes[1], planes[2]);
    return planes;
  }
  for (int64_t channel = 0; channel < images.size(3); ++channel)
    planes.push_back(select(images, 3, channel));
  if (config.skips_first_channel && planes.size() == 4)
    std::ranges::rotate(planes, planes.begin() + 1);
  if (config.swaps_red_and_blue && planes.size() >= 3) std::swap(planes[0], planes[2]);
  return planes;
}

// Colour space conversion (CSC): a 3 x 3 matrix in fixed point with 8 fractional bits. The result
// saturates to 0..255.
void convert_colors(Planes& planes, const AippConfig& config) {
  if (planes.size() < 3) fail("csc_switch needs three channels, and YUV400_U8 has one");
  const bool is_from_yuv = config.format == PixelFormat::yuv420sp;
  const Planes source = planes;
  for (int row = 0; row < 3; ++row) {
    Tensor total = 0;
    for (int column = 0; column < 3; ++column) {
      total = total + (source[column] - (is_from_yuv ? config.input_bias[column] : 0)) *
                          config.matrix[3 * row + column];
    }
    planes[row] =
        clamp(floor(total * (1.0 / 256)) + (is_from_yuv ? 0 : config.output_bias[row]), 0, 255);
  }
}

// Crops and pads one axis to the model's size, `wanted`. `side` is 0 for height and 1 for width.
Tensor crop_and_pad(Tensor image, const AippConfig& config, int64_t axis, int side, Dim wanted) {
  const char* const name = side == 0 ? "height" : "width";
  const int64_t before = config.pads ? config.pad_before[side] : 0;
  const int64_t after = config.pads ? config.pad_after[side] : 0;
  if (config.crops) {
    const Dim size = config.crop_size[side] > 0 ? config.crop_size[side] : wanted - before - after;
    if (!size.is_number() || size.number() < 1 ||
        surely_less(image.dim(axis), size + config.crop_start[side])) {
      fail("a crop of {} {} from {} does not fit in a source of {} {}", name, size,
           config.crop_start[side], name, image.dim(axis));
    }
    image = narrow(image, axis, config.crop_start[side], size);
  }
  if (before + after > 0) {
    const auto border = [&](int64_t size) {
      Shape shape = image.shape();
      shape[axis] = size;
      return expand(full({}, config.pad_value), shape);
    };
    image = cat({border(before), image, border(after)}, axis);
  }
  if (wanted.is_number() && image.dim(axis) != wanted) {
    fail(
        "the image's {} comes out as {}, but the model takes {}; AIPP crops and pads, but does not "
        "resize",
        name, image.dim(axis), wanted);
  }
  return image;
}

}  // namespace

// The height axis of a model's NCHW or NHWC input. The width is the next axis.
static int64_t height_axis(const Shape& model) {
  if (model.size() != 4 || (!is_channel_count(model[1]) && !is_channel_count(model[3]))) {
    fail("the input {} is not a batch of images with up to 4 channels", model);
  }
  return is_channel_count(model[1]) ? 2 : 1;
}

Shape aipp_input_shape(const AippConfig& config, const Shape& model, bool keeps_open_sizes) {
  constexpr std::array<int64_t, 4> kChannels = {1, 4, 3, 1};
  Shape shape = {model[0], 0, 0, kChannels[static_cast<size_t>(config.format)]};
  for (int side = 0; side < 2; ++side) {
    const bool takes_model_size = config.source[side] == 0 || keeps_open_sizes;
    if (takes_model_size && (config.crops || config.pads)) {
      fail(
          "crop and padding need src_image_size_w and src_image_size_h, and cannot be used with "
          "--dynamic_image_size");
    }
    shape[1 + side] = takes_model_size ? model[height_axis(model) + side] : config.source[side];
  }
  if (config.format != PixelFormat::yuv420sp) return shape;
  for (const Dim size : {shape[1], shape[2]}) {
    if (size.is_number() && size.number() % 2 != 0)
      fail("a YUV420SP image's sides must be even, not {}", size);
  }
  shape[1] = shape[1].is_number() ? shape[1].number() / 2 * 3
                                  : Dim::named(to_string(shape[1]) + "_with_chroma");
  return shape;
}

Tensor add_aipp_input(GraphBuilder& builder, const AippConfig& config, const Value& input,
                      bool keeps_open_sizes) {
  const Shape& model = input.type.shape;
  const int64_t rows_at = height_axis(model);
  const int64_t channels_at = rows_at == 2 ? 1 : 3;
  Planes planes =
      planes_of(builder.add_input(
                    input.name, {DType::uint8, aipp_input_shape(config, model, keeps_open_sizes)}),
                config);
  for (Tensor& plane : planes) plane = cast(plane, DType::float32);
  if (config.converts_colors) convert_colors(planes, config);

  const int64_t channels = model[channels_at].number();
  if (channels > std::ssize(planes))
    fail("the model takes {} channels, but the images have {}", channels, planes.size());
  planes.resize(channels);
  for (int64_t c = 0; c < channels; ++c) {
    planes[c] =
        (planes[c] - (static_cast<double>(config.mean[c]) + config.minimum[c])) * config.scale[c];
  }
  // The steps above treat each pixel alone, so cropping after them gives the same as cropping
  // first.
  Tensor image = stack(planes, channels_at);
  for (int side = 0; side < 2; ++side)
    image = crop_and_pad(image, config, rows_at + side, side, model[rows_at + side]);
  return cast(image, input.type.dtype);
}

}  // namespace upslope::atc
