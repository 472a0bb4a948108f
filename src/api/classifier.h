#pragma once

#include <optional>

#include "core/file.h"
#include "io/preprocess.h"
#include "upslope/model.h"

namespace upslope {

struct ClassifierOptions {
  std::vector<std::string> labels;  // may be empty
  std::optional<int64_t> crop;      // for a model that takes any size; 224 unless given
  std::optional<int64_t> resize;    // the shorter side before cropping; 0 stretches instead
  Interpolation interpolation = Interpolation::bilinear;
  bool bgr = false;
  std::vector<float> mean;  // ImageNet's unless given
  std::vector<float> std;
};

struct Prediction {
  int64_t index = 0;
  std::string label;
  double probability = 0;
};

// Runs a model that takes a batch of images, channels first or last, and gives a score for each
// class.
class Classifier {
 public:
  Classifier(Model model, const ClassifierOptions& options);

  // The likeliest classes first.
  std::vector<Prediction> classify(const Path& image, int64_t top) const;

 private:
  void check_labels(Dim classes) const;

  Model model_;
  TensorInfo input_;
  std::vector<std::string> labels_;
  Preprocessing preprocessing_;
  bool channels_last_ = false;
};

// The images in a folder and those below it, by name; or, for anything else, the path itself.
std::vector<Path> find_images(const Path& path);

}  // namespace upslope
