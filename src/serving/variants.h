// What a Model runs. Most models are one graph. Others need several, which are called variants:
//
// - Where a rank depends on sizes or data, each variant makes other choices (graph/choices.h).
//   A run starts on one, and moves to another if a check fails.
// - A model that was opened from an ONNX file also takes feeds that its first graph cannot, such as
//   one with unequal sizes on axes of one name. It compiles a variant for them.
#pragma once

#include <functional>
#include <unordered_map>

#include "graph/choices.h"
#include "runtime/executable.h"
#include "serving/feed.h"
#include "serving/padding_skipper.h"

namespace upslope {

// Any number of threads may run it at once.
class Variants {
 public:
  // Makes a graph that takes the feed and agrees with the choices, or throws.
  using Compile = std::function<Graph(const Feed&, const Choices&)>;

  // `graphs` is not empty. Without `compile`, they are all that there will be.
  Variants(std::vector<Graph> graphs, Device& device, int threads, Compile compile = {});

  // The one whose inputs, outputs and metadata are the model's.
  const Executable& first() const { return first_->executable; }

  struct Result {
    std::shared_ptr<const Executable> variant;  // the one that ran, whose graph names the outputs
    std::vector<Tensor> outputs;
  };
  // The outputs that `targets` names are written into those tensors.
  Result run(const Feed& feed, const StepObserver* observer = nullptr, const Feed& targets = {},
             Outputs place = Outputs::on_cpu) const;
  // The variant that serves the feed. Finding it may take a run.
  std::shared_ptr<const Executable> variant_for(const Feed& feed) const;

  // Runs a graph that is derived from the first variant's, and has its weights. Each key's graph is
  // made once, so that all who use it share its plans.
  std::shared_ptr<const Executable> derived(const std::string& key,
                                            FunctionRef<Graph()> make) const;

 private:
  struct Variant {
    Variant(Graph graph, std::shared_ptr<ConstantCache> constants, int threads);

    std::vector<Tensor> run(TensorSpan inputs, const StepObserver* observer, TensorSpan targets,
                            Outputs place) const;

    Executable executable;
    std::unique_ptr<PaddingSkipper> skipper;  // may be null
    ChoiceList choices;
  };
  using VariantPtr = std::shared_ptr<const Variant>;

  // Null if there is none yet.
  VariantPtr find(const Feed& feed, const Choices& known) const;
  VariantPtr find_or_compile(const Feed& feed, const Choices& known) const;
  void remember(const Feed& feed, const VariantPtr& variant) const;

  Compile compile_;
  // What is derived from the weights is shared too. This cache forgets nothing, so once variants
  // begin to be dropped, new ones get their own.
  std::shared_ptr<ConstantCache> constants_;
  VariantPtr first_;
  mutable RecursiveMutex compiling_;  // a second thread waits rather than repeat the work
  mutable std::map<std::string, std::shared_ptr<const Executable>> derived_;  // under `compiling_`

  mutable Mutex mutex_;  // guards the members below
  mutable std::vector<VariantPtr> variants_;
  // By a hash of a feed's shapes, the variant that a failed check last led to. Only a hint.
  mutable std::unordered_map<size_t, std::weak_ptr<const Variant>> last_used_;
};

}  // namespace upslope
