#include "api/classifier.h"

#include <algorithm>

#include "api/model.h"
#include "codecs/image.h"
#include "core/threads.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Applies a softmax, unless the scores are probabilities already because the model ends in one.
Tensor to_probabilities(const Tensor& scores) {
  if (any(isnan(scores)).item() != 0) fail("the model's scores are NaN");
  const bool is_normalized = amin(scores).item() >= 0 && std::abs(sum(scores).item() - 1) < 1e-3;
  return is_normalized ? scores : softmax(scores, 0);
}

}  // namespace

Classifier::Classifier(Model model, const ClassifierOptions& options)
    : model_(std::move(model)), input_(model_.inputs(), options), labels_(options.labels) {
  if (model_.outputs().empty()) fail("the model's output is not a tensor of scores");
  const Shape scores = model_.outputs()[0].shape;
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
    const std::vector<Tensor> outputs = model_.run({{input_.name(), input_.batch_of(photo)}});
    if (outputs.empty()) fail("the model gives no output");
    const Tensor& output = outputs[0];
    const Tensor scores = flatten(output.rank() > 1 ? select(output, 0, 0) : output);
    check_labels(scores.dim(0));
    const Tensor probabilities = contiguous(to_probabilities(cast(scores, DType::float64)));
    std::vector<Prediction> predictions;
    predictions.reserve(probabilities.numel());
    for (int64_t index = 0; index < probabilities.numel(); ++index) {
      predictions.push_back(
          {.index = index,
           .label = labels_.empty() ? fmt::format("class {}", index) : labels_[index],
           .probability = probabilities.data<double>()[index]});
    }
    std::ranges::stable_sort(predictions, std::greater(), &Prediction::probability);
    predictions.resize(std::min(top, std::ssize(predictions)));
    return predictions;
  });
}

}  // namespace upslope
