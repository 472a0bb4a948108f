#pragma once

#include "frontends/onnx/lower/node.h"
#include "graph/choices.h"

namespace upslope::onnx {

// Answers the conditions that decide a rank, during one attempt to import a model
// (graph/choices.h).
class Chooser {
 public:
  explicit Chooser(const Choices& given) : given_(given) {}

  // `number` is the place in the file of the node that is about to be lowered.
  void set_node(int64_t number) { node_ = number; }
  // A name for the current node's condition. `formula` is its value, if that follows from sizes:
  // nodes that ask the same of the same input size then share one choice.
  std::string name_for(std::optional<Dim> formula, int64_t part = 0) const;

  // The given answer to the condition, or else the guess. Adds a check that it is right, which
  // otherwise fails with the message.
  bool choose(const std::string& name, const Tensor& condition, bool guess,
              const std::string& message);

  // The guesses so far, in order.
  const ChoiceList& guesses() const { return guesses_; }
  // Forgets the later guesses, since the nodes that needed them were thrown away.
  void keep_first(size_t count) { guesses_.resize(count); }

 private:
  const Choices& given_;
  ChoiceList guesses_;
  int64_t node_ = 0;
};

// 1 if the sizes are equal, and else 0.
Dim equality_of(Dim a, Dim b);

// Whether the size follows from the inputs' shapes alone.
bool follows_from_inputs(Dim size);

}  // namespace upslope::onnx
