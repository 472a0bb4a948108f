#pragma once

#include <optional>

#include "core/file.h"
#include "io/preprocess.h"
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

// The one input of a model that takes a batch of images, channels first or last.
class ImageInput {
 public:
  ImageInput(const std::vector<TensorInfo>& inputs, const ImageOptions& options);

  const std::string& name() const { return input_.name; }
  // From uint8 [height, width, RGB].
  Tensor batch_of(const Tensor& photo) const;

 private:
  TensorInfo input_;
  Preprocessing preprocessing_;
  bool channels_last_ = false;
};

// Formats that we cannot read count too, so that they are reported rather than passed over.
bool has_image_name(const Path& path);

// Those in a folder and the folders below it, by name; or, for anything else, the path itself.
std::vector<Path> find_files(const Path& path, bool (*is_wanted)(const Path&));
std::vector<Path> find_images(const Path& path);

}  // namespace upslope
