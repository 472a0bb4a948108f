#include "api/image_input.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

bool is_channel_count(Dim size) { return size == 1 || size == 3; }

int64_t choose_side(Dim declared, std::optional<int64_t> crop) {
  if (!declared.is_number()) return crop.value_or(Preprocessing().height);
  if (crop && declared != *crop) {
    fail("the crop is {}, but the model was compiled for a side of {}", *crop, declared);
  }
  constexpr int64_t kMaxSide = 16384;
  if (declared.number() < 1 || declared.number() > kMaxSide)
    fail("the model takes images with a side of {}, which is outside the range 1 to {}", declared,
         kMaxSide);
  return declared.number();
}

}  // namespace

ImageInput::ImageInput(const std::vector<TensorInfo>& inputs, const ImageOptions& options) {
  if (inputs.size() != 1)
    fail("only a model with one input can take images, and this one has {} inputs", inputs.size());
  input_ = inputs[0];
  const Shape& shape = input_.shape;
  if (shape.size() != 4 || (!is_channel_count(shape[1]) && !is_channel_count(shape[3]))) {
    fail("input '{}' is {}, not a batch of images with 1 or 3 channels; give it .npy files",
         input_.name, shape);
  }
  channels_last_ = !is_channel_count(shape[1]);
  if (!shape[0].is_number()) input_.shape[0] = 1;

  Preprocessing& settings = preprocessing_;
  settings.height = choose_side(shape[channels_last_ ? 1 : 2], options.crop);
  settings.width = choose_side(shape[channels_last_ ? 2 : 3], options.crop);
  if (options.resize) {
    const int64_t side = std::min(settings.height, settings.width);
    if (*options.resize != 0 && *options.resize < side) {
      fail("cannot crop {} pixels from an image resized to {}", side, *options.resize);
    }
    settings.resize_ratio = static_cast<double>(*options.resize) / static_cast<double>(side);
  }
  settings.interpolation = options.interpolation;
  settings.bgr = options.bgr;
  settings.grey = shape[channels_last_ ? 3 : 1] == 1;
  // The default mean and std are for RGB, so adapt them to the channels. The user's stay as given.
  for (const auto& [values, given] :
       {std::pair(&settings.mean, &options.mean), std::pair(&settings.std, &options.std)}) {
    if (settings.grey) *values = {((*values)[0] + (*values)[1] + (*values)[2]) / 3};
    if (settings.bgr) std::ranges::reverse(*values);
    if (!given->empty()) *values = *given;
  }
  if (std::ranges::count(settings.std, 0) > 0) fail("the std cannot be 0");
  normalize(zeros({1, 1, settings.grey ? 1 : 3}), settings);  // refuses bad settings up front
}

Tensor ImageInput::batch_of(const Tensor& photo) const {
  Tensor pixels = resize_and_crop(photo, preprocessing_);
  // A model that takes integers does its own scaling.
  if (is_floating(input_.dtype)) pixels = normalize(pixels, preprocessing_);
  if (!channels_last_) pixels = movedim(pixels, 2, 0);
  return expand(cast(pixels, input_.dtype), {input_.shape[0], -1, -1, -1});
}

bool has_image_name(const Path& path) {
  static const std::set<std::string> extensions = {
      ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".heic", ".avif"};
  return extensions.contains(to_lower(path.extension().string()));
}

std::vector<Path> find_files(const Path& path, bool (*is_wanted)(const Path&)) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!fs::is_directory(path, error)) return {path};
  std::vector<Path> files;
  for (fs::recursive_directory_iterator entry(path, error);
       !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    std::error_code ignored;
    if (entry->path().filename().string().starts_with('.')) {  // such as macOS's "._" files
      entry.disable_recursion_pending();
    } else if (is_wanted(entry->path()) && !entry->is_directory(ignored)) {
      files.push_back(entry->path());
    }
  }
  if (error) fail("{}: cannot list the folder: {}", path.string(), error.message());
  std::ranges::sort(files);
  return files;
}

std::vector<Path> find_images(const Path& path) {
  std::vector<Path> images = find_files(path, has_image_name);
  if (images.empty()) fail("{}: the folder has no images", path.string());
  return images;
}

}  // namespace upslope
