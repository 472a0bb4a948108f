#pragma once

#include <optional>

#include "codecs/preprocess.h"
#include "core/file.h"
#include "upslope/model.h"

namespace upslope {

struct ImageOptions {
  std::optional<int64_t> crop;    // for a model that takes any size; 224 unless given
  std::optional<int64_t> resize;  // the shorter side before cropping; 0 stretches instead
  Interpolation interpolation = Interpolation::bilinear;
  bool bgr = false;
  std::vector<float> mean;  // ImageNet's unless given
  std::vector<float> std;
};

// Prepares images for a model whose only input is a batch of images, channels first or last.
class ImageInput {
 public:
  ImageInput(const std::vector<TensorInfo>& inputs, const ImageOptions& options);

  const std::string& name() const { return input_.name; }
  // Turns uint8 [height, width, RGB] into the model's input, repeated to fill a fixed batch size.
  Tensor batch_of(const Tensor& photo) const;

 private:
  TensorInfo input_;
  Preprocessing preprocessing_;
  bool channels_last_ = false;
};

// Whether the extension is an image's. That includes formats which we cannot read, so that such
// files are reported rather than skipped.
bool has_image_name(const Path& path);

// The wanted files in a folder and its subfolders, sorted by path and without hidden ones. If
// `path` is not a folder, returns just `path`.
std::vector<Path> find_files(const Path& path, bool (*is_wanted)(const Path&));
// The same for images. Throws if the folder has none.
std::vector<Path> find_images(const Path& path);

}  // namespace upslope
