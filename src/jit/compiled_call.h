// One trace of a jitted function, compiled: all that is needed to repeat the call.
#pragma once

#include "jit/compiled_backward.h"
#include "jit/recorder.h"

namespace upslope::jit {

// How to make a tensor that the call leaves behind: a result, or an input's new grad() or data.
struct Leftover {
  // It starts from an input, an output of the graph, or an earlier leftover.
  enum class Base : uint8_t { input, output, leftover };
  enum class Relation : uint8_t {
    itself,
    view,   // `steps` are applied as operators, and autograd records them
    alias,  // the same, but unrecorded: it has no history, or gets the call's node
  };

  Base base = Base::output;
  size_t index = 0;
  Relation relation = Relation::itself;
  std::vector<ViewStep> steps;
  bool requires_grad = false;
  bool is_differentiable = false;  // it is an output of the call's node
  bool is_shared = false;          // an input or another leftover lies in its memory
};

// What a call does to an input, besides writing to its elements.
struct Effect {
  size_t input = 0;
  std::optional<bool> requires_grad;
  std::optional<size_t> data;  // a leftover
  bool replaces_grad = false;
  std::optional<size_t> grad;  // a leftover; unset to leave none
};

// A tensor that the call's node saves.
struct SavedPlace {
  // An Input; another input of forward's graph; or an output of it.
  enum class Source : uint8_t { input, feed, output };
  Source source = Source::input;
  size_t index = 0;
  // What a later write to it does: nothing can write to it; it is copied first; or backward then
  // fails, as it does where eager code saves it.
  enum class OnWrite : uint8_t { never, copy, fail };
  OnWrite on_write = OnWrite::never;

  bool operator==(const SavedPlace&) const = default;
};

struct CompiledCall {
  Signature signature;
  std::vector<Feed> feeds;
  std::vector<Replayed> replayed;
  Dim draws = 0;
  std::unique_ptr<CompiledGraph> forward;
  std::vector<Device*> output_devices;  // of the first outputs, which leftovers start from

  std::vector<Leftover> leftovers;
  std::vector<size_t> results;  // leftovers
  std::shared_ptr<const void> form;
  Shape result_sizes;
  std::vector<Effect> effects;

  // Null if no leftover is differentiable. The node's inputs are the signature's `graded` ones, and
  // its outputs the differentiable leftovers.
  std::shared_ptr<const CompiledBackward> backward;
  std::vector<size_t> graded;
  std::vector<SavedPlace> saved;  // backward's inputs, and then those that are only checked

  // `inputs` and `sizes` are from Signature::match.
  Results run(TensorSpan inputs, DimBindings& sizes) const;
  // The second half of that: makes the results from forward's operands and outputs, and applies the
  // effects. A leftover that is defined in `made` is used as it is.
  Results deliver(TensorSpan inputs, TensorSpan operands, Tensors outputs, const DimBindings& sizes,
                  Tensors made = {}) const;

 private:
  Results run_with(TensorSpan inputs, TensorSpan replays, DimBindings& sizes) const;
};

}  // namespace upslope::jit
