#include "api/classifier.h"

#include <algorithm>
#include <set>

#include "api/model.h"
#include "core/threads.h"
#include "io/image.h"
#include "ops/elementwise.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

bool is_channel_count(Dim size) { return size == 1 || size == 3; }

int64_t choose_side(Dim declared, std::optional<int64_t> crop) {
  if (!declared.is_number()) return crop.value_or(Preprocessing().height);
  if (crop && declared != *crop) {
    fail("the crop is {}, but the model was compiled for a side of {}", *crop, declared);
  }
  return declared.number();
}

// Some models end in a softmax, and most do not.
Tensor to_probabilities(const Tensor& scores) {
  if (any(isnan(scores)).item() != 0) fail("the model's scores are NaN");
  const bool already_are = amin(scores).item() >= 0 && std::abs(sum(scores).item() - 1) < 1e-3;
  return already_are ? scores : softmax(scores, 0);
}

// Formats that we cannot read are listed too, so that they are reported rather than passed over.
bool has_image_name(const Path& path) {
  static const std::set<std::string> extensions = {
      ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".heic", ".avif"};
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  return extensions.contains(extension);
}

}  // namespace

Classifier::Classifier(Model model, const ClassifierOptions& options)
    : model_(std::move(model)), labels_(options.labels) {
  const std::vector<TensorInfo> inputs = model_.inputs();
  if (inputs.size() != 1) fail("a classifier has one input, and this model has {}", inputs.size());
  input_ = inputs[0];
  const Shape& shape = input_.shape;
  if (shape.size() != 4 || (!is_channel_count(shape[1]) && !is_channel_count(shape[3]))) {
    fail("input '{}' is {}, not a batch of images with 1 or 3 channels; use `upslope run`",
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
    settings.margin = static_cast<double>(*options.resize) / static_cast<double>(side);
  }
  settings.interpolation = options.interpolation;
  settings.bgr = options.bgr;
  settings.grey = shape[channels_last_ ? 3 : 1] == 1;
  for (const auto& [values, given] :
       {std::pair(&settings.mean, &options.mean), std::pair(&settings.std, &options.std)}) {
    if (settings.grey) *values = {((*values)[0] + (*values)[1] + (*values)[2]) / 3};
    if (settings.bgr) std::ranges::reverse(*values);
    if (!given->empty()) *values = *given;
  }
  if (std::ranges::count(settings.std, 0) > 0) fail("the std cannot be 0");
  normalize(zeros({1, 1, settings.grey ? 1 : 3}), settings);  // refuses bad settings up front

  const Shape scores = model_.outputs().at(0).shape;
  if (scores.empty()) fail("the model's output is one number, not a score for each class");
  check_labels(product(std::span(scores).subspan(scores.size() > 1 ? 1 : 0)));
}

void Classifier::check_labels(Dim classes) const {
  if (!labels_.empty() && surely_differ(classes, std::ssize(labels_))) {
    fail("there are {} labels, but the model has {} classes; give one label for each class",
         labels_.size(), classes);
  }
}

std::vector<Prediction> Classifier::classify(const Path& image, int64_t top) const {
  const ThreadLimit limit(model_.executable().threads());
  const Tensor photo = read_image(image);
  return about_file(image, [&] {
    Tensor pixels = resize_and_crop(photo, preprocessing_);
    // A model that takes integers does its own scaling.
    if (is_floating(input_.dtype)) pixels = normalize(pixels, preprocessing_);
    if (!channels_last_) pixels = movedim(pixels, 2, 0);
    const Tensor batch = expand(cast(pixels, input_.dtype), {input_.shape[0], -1, -1, -1});

    const Tensor output = model_.run({{input_.name, batch}})[0];
    const Tensor scores = flatten(output.rank() > 1 ? select(output, 0, 0) : output);
    check_labels(scores.dim(0));
    const Tensor probabilities = contiguous(to_probabilities(cast(scores, DType::float64)));
    std::vector<Prediction> predictions;
    predictions.reserve(probabilities.numel());
    for (int64_t index = 0; index < probabilities.numel(); ++index) {
      predictions.push_back({index,
                             labels_.empty() ? fmt::format("class {}", index) : labels_[index],
                             probabilities.data<double>()[index]});
    }
    std::ranges::stable_sort(predictions, std::greater(), &Prediction::probability);
    predictions.resize(std::min(top, std::ssize(predictions)));
    return predictions;
  });
}

std::vector<Path> find_images(const Path& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!fs::is_directory(path, error)) return {path};
  std::vector<Path> images;
  for (fs::recursive_directory_iterator entry(path, error);
       !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    std::error_code ignored;
    if (entry->path().filename().string().starts_with('.')) {  // such as macOS's "._" twins
      entry.disable_recursion_pending();
    } else if (has_image_name(entry->path()) && !entry->is_directory(ignored)) {
      images.push_back(entry->path());
    }
  }
  if (error) fail("{}: cannot list the folder: {}", path.string(), error.message());
  if (images.empty()) fail("{}: the folder has no images", path.string());
  std::ranges::sort(images);
  return images;
}

}  // namespace upslope
