#pragma once

#include "frontends/onnx/lower/node.h"
#include "graph/choices.h"

namespace upslope::onnx {

// A condition that decides a rank.
struct Question {
  std::string name;  // the same in every attempt
  bool guess = false;
};

// Answers such questions during one attempt to import a model (graph/choices.h).
class Chooser {
 public:
  // `fed_sizes` has the inputs' named sizes in the run that the import is for, if there is one.
  explicit Chooser(Choices given, DimBindings fed_sizes = {})
      : given_(std::move(given)), fed_sizes_(std::move(fed_sizes)) {}

  // `number` is the place in the file of the node that is about to be lowered.
  void set_node(int64_t number) { node_ = number; }
  // One of that node's questions. `formula` is its answer, if that follows from sizes: nodes that
  // ask the same of the same input size then share one choice.
  Question ask(std::optional<Dim> formula, bool guess, int64_t part = 0);

  // The given answer, or else the guess. Adds a check that it is right, which otherwise fails with
  // the message.
  bool choose(const Question& question, const Tensor& condition, const std::string& message);

  // The guesses so far, in order.
  const ChoiceList& guesses() const { return guesses_; }
  // Forgets the later guesses, since the nodes that needed them were thrown away.
  void keep_first(size_t count) { guesses_.resize(count); }

 private:
  Choices given_;
  DimBindings fed_sizes_;
  ChoiceList guesses_;
  int64_t node_ = 0;
};

// 1 if the sizes are equal, and else 0.
Dim equality_of(Dim a, Dim b);

// Whether the size follows from the inputs' shapes alone.
bool follows_from_inputs(Dim size);

}  // namespace upslope::onnx
