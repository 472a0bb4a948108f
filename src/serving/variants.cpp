#include "serving/variants.h"

#include <algorithm>

#include "core/host_memory.h"
#include "core/specialization.h"
#include "core/threads.h"
#include "serving/weight_pool.h"

namespace upslope {
namespace {

constexpr size_t kMaxCompiledVariants = 32;
constexpr size_t kMaxRememberedShapes = 1024;

size_t hash_of_shapes(const Feed& feed) {
  size_t hash = 0;
  for (const auto& [name, tensor] : feed) {
    for (const int64_t size : tensor.sizes()) hash = hash * 1'000'003 + static_cast<size_t>(size);
    hash = hash * 31 + 1;
  }
  return hash;
}

Tensors in_output_order(const Graph& graph, const Feed& targets) {
  for (const auto& [name, target] : targets) {
    if (std::ranges::count(graph.outputs, name, &GraphOutput::name) == 0)
      fail("output '{}' is not one tensor, so no buffer can be bound to it", name);
  }
  Tensors ordered;
  for (size_t i = 0; !targets.empty() && i < graph.outputs.size(); ++i) {
    const auto target = targets.find(graph.outputs[i].name);
    ordered.push_back(target == targets.end() ? Tensor() : target->second);
  }
  return ordered;
}

}  // namespace

Variants::Variant::Variant(Graph graph, std::shared_ptr<ConstantCache> constants, int threads)
    : executable(std::move(graph), std::move(constants), threads),
      skipper(PaddingSkipper::of(executable)),
      choices(choices_in(executable.graph())) {}

std::vector<Tensor> Variants::Variant::run(TensorSpan inputs, const StepObserver* observer,
                                           TensorSpan targets, Outputs place) const {
  // The skipper reads the masks on the host, and would wait for a GPU to have them.
  if (skipper && (place == Outputs::on_cpu || is_cpu(executable.device()))) {
    if (auto outputs = skipper->run(inputs, observer, targets)) return *std::move(outputs);
  }
  return executable.run(inputs, observer, targets, place);
}

Variants::Variants(std::vector<Graph> graphs, Device& device, int threads, Compile compile)
    : compile_(std::move(compile)), constants_(std::make_shared<ConstantCache>(device)) {
  for (Graph& graph : graphs)
    variants_.push_back(std::make_shared<Variant>(std::move(graph), constants_, threads));
  first_ = variants_[0];
}

Variants::VariantPtr Variants::find(const Feed& feed, const Choices& known) const {
  const auto serves = [&](const VariantPtr& variant) {
    const auto is_wrong = [&](const auto& choice) {
      const auto answer = known.find(choice.first);
      return answer != known.end() && answer->second != choice.second;
    };
    // If no other can be compiled, the run itself says what is wrong with the feed.
    return std::ranges::none_of(variant->choices, is_wrong) &&
           (!compile_ || takes(variant->executable.graph(), feed));
  };
  if (first_->choices.empty() && serves(first_)) return first_;
  VariantPtr hint;  // freed outside the lock
  const std::lock_guard lock(mutex_);
  if (const auto last = last_used_.find(hash_of_shapes(feed)); last != last_used_.end())
    hint = last->second.lock();
  if (hint && serves(hint)) return hint;
  const auto found = std::ranges::find_if(variants_, serves);
  return found == variants_.end() ? nullptr : *found;
}

Variants::VariantPtr Variants::find_or_compile(const Feed& feed, const Choices& known) const {
  if (VariantPtr found = find(feed, known); found || !compile_) return found;
  const std::lock_guard one_at_a_time(compiling_);
  if (VariantPtr found = find(feed, known)) return found;

  const ThreadLimit limit(first().threads());
  // Only this thread changes the list, so it may read it without the lock.
  std::vector<VariantPtr> all = variants_;
  WeightPool weights;
  for (const VariantPtr& variant : all) weights.add(variant->executable.graph());
  all.push_back(std::make_shared<Variant>(weights.shared_by(compile_(feed, known)),
                                          all.size() < kMaxCompiledVariants
                                              ? constants_
                                              : std::make_shared<ConstantCache>(first().device()),
                                          first().threads()));
  if (all.size() > kMaxCompiledVariants) all.erase(all.begin() + 1);
  const std::lock_guard lock(mutex_);
  variants_.swap(all);
  return variants_.back();
}

void Variants::remember(const Feed& feed, const VariantPtr& variant) const {
  const std::lock_guard lock(mutex_);
  if (last_used_.size() >= kMaxRememberedShapes) last_used_.clear();
  last_used_[hash_of_shapes(feed)] = variant;
}

std::shared_ptr<const Executable> Variants::variant_for(const Feed& feed) const {
  const VariantPtr variant = find_or_compile(feed, {});
  if (variant->choices.empty()) return {variant, &variant->executable};
  return run(feed).variant;
}

std::shared_ptr<const Executable> Variants::derived(const std::string& key,
                                                    FunctionRef<Graph()> make) const {
  const std::lock_guard one_at_a_time(compiling_);
  std::shared_ptr<const Executable>& executable = derived_[key];
  if (executable) return executable;
  executable = std::make_shared<Executable>(make(), constants_, first().threads());
  trim_host_memory();  // of the copies that the passes made
  return executable;
}

// Checks run in the graph's order, so the first that fails has seen the true answer.
Variants::Result Variants::run(const Feed& feed, const StepObserver* observer, const Feed& targets,
                               Outputs place) const {
  Choices known;
  VariantPtr variant = find_or_compile(feed, known);
  while (true) {
    const Graph& graph = variant->executable.graph();
    try {
      Result result{{variant, &variant->executable},
                    variant->run(in_graph_order(graph, feed), observer,
                                 in_output_order(graph, targets), place)};
      if (!known.empty()) remember(feed, variant);
      return result;
    } catch (const WrongChoice& wrong) {
      if (!known.emplace(wrong.choice, wrong.actual).second)
        fail("a condition that decides a rank changes during the run, which is not supported: {}",
             wrong.what());
      variant = find_or_compile(feed, known);
      if (!variant) throw;
    }
  }
}

}  // namespace upslope
