#pragma once

#include "api/image_input.h"

namespace upslope {

struct ClassifierOptions : ImageOptions {
  std::vector<std::string> labels;  // may be empty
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

  // The `top` most probable classes for an image file, best first.
  std::vector<Prediction> classify(const Path& image, int64_t top) const;

 private:
  void check_labels(Dim classes) const;

  Model model_;
  ImageInput input_;
  std::vector<std::string> labels_;
};

}  // namespace upslope
