#include "jit/trace.h"

#include "autograd/engine.h"
#include "jit/compile.h"
#include "ops/elementwise/elementwise.h"

namespace upslope::jit {
namespace {

// For each result, whether another one is computed from it. The search ends at `inputs`.
std::vector<bool> find_inner_results(TensorSpan results, std::span<const autograd::Edge> inputs) {
  std::set<const autograd::Node*> seen;
  for (const autograd::Edge& edge : inputs) seen.insert(edge.node.get());
  std::vector<const autograd::Node*> queue;
  const auto reach = [&](const autograd::Node* node) {
    if (node != nullptr && seen.insert(node).second) queue.push_back(node);
  };
  for (const Tensor& result : results) reach(result.impl().history.node.get());
  std::set<std::pair<const autograd::Node*, size_t>> read;
  while (!queue.empty()) {
    const autograd::Node* const node = queue.back();
    queue.pop_back();
    for (const autograd::Edge& edge : node->inputs) {
      read.emplace(edge.node.get(), edge.output);
      reach(edge.node.get());
    }
  }
  std::vector<bool> is_inner;
  for (const Tensor& result : results)
    is_inner.push_back(
        read.contains({result.impl().history.node.get(), result.impl().history.output}));
  return is_inner;
}

class Tracing {
 public:
  Tracing(Host& host, TensorSpan arguments, const DynamicAxes& dynamic_axes)
      : host_(host), recorder_(host, arguments, dynamic_axes) {}

  Trace run() {
    try {
      if (!trace_forward() || has_changed_state() || !trace_backward()) return finish_eagerly();
      drop_eager_graph();
    } catch (const std::exception&) {
      if (!can_give_up()) throw;
      return std::move(trace_);
    }
    try {
      Tensors kept;
      for (const auto& [memory, tensor] : kept_) kept.push_back(recorder_.forward_value(*memory));
      trace_.report = compile_call(recorder_, leftovers_, kept, backward_, *call_);
      trace_.results = run_first_call();
    } catch (const std::exception&) {
      recorder_.abandon();
      throw;
    }
    if (trace_.obstacle.empty()) trace_.call = std::move(call_);
    return std::move(trace_);
  }

 private:
  // False if the function has fallen back, and has run eagerly from there on.
  bool trace_forward() {
    const JitScope scope(&recorder_);
    results_ = host_.call();
    if (recorder_.is_flushed) return false;
    if (!recorder_.refusal.message().empty()) throw Error(recorder_.refusal.message());
    leftovers_ = find_leftovers(recorder_, results_->tensors, *call_);
    if (is_grad_enabled() != recorder_.signature.is_grad_enabled)
      leftovers_.obstacle = "it leaves grad mode changed";
    for (const Dim size : results_->sizes) {
      if (!recorder_.can_test(size)) recorder_.fix(size);  // which refuses
    }
    return true;
  }

  // Such a trace serves one call, which may as well keep its eager history.
  bool has_changed_state() {
    if (recorder_.sizes.has_names() || has_overlap()) return false;
    trace_.obstacle = host_.find_changed_state();
    return !trace_.obstacle.empty();
  }

  // Runs a backward pass from the differentiable leftovers to the inputs, on gradients that are
  // inputs of the graph. False if that fails, and the call must keep its eager history.
  bool trace_backward() {
    Tensors outputs;
    for (size_t i = 0; i < call_->leftovers.size(); ++i) {
      if (call_->leftovers[i].is_differentiable) outputs.push_back(leftovers_.tensors[i]);
    }
    backward_.seed_count = outputs.size();
    if (outputs.empty()) return true;
    std::vector<size_t> graded;
    std::vector<autograd::Edge> edges;
    for (size_t i = 0; i < leftovers_.edges.size(); ++i) {
      if (!leftovers_.edges[i].node) continue;
      graded.push_back(i);
      edges.push_back(leftovers_.edges[i]);
    }
    backward_.is_inner = find_inner_results(outputs, edges);
    const JitScope scope(&recorder_);
    recorder_.begin_backward();
    Tensors seeds;
    for (const Tensor& output : outputs)
      seeds.push_back(recorder_.add_gradient(output, seeds.size()));
    const auto mark = [&](const Tensor& gradient) {
      return outputs.size() > 1 ? recorder_.pass_through(kGradientMarkOp, gradient) : gradient;
    };
    try {
      const Tensors gradients = autograd::backward_until(outputs, seeds, {edges, mark});
      if (!recorder_.refusal.message().empty()) throw Error(recorder_.refusal.message());
      for (size_t i = 0; i < gradients.size(); ++i) {
        if (!gradients[i].defined()) continue;
        call_->graded.push_back(graded[i]);
        backward_.gradients.push_back(recorder_.value_of(recorder_.region_of(gradients[i])));
      }
      return true;
    } catch (const std::exception& error) {
      // The loss that a training step returns has a history, which the step has used up.
      if (recorder_.has_run_backward_pass && recorder_.refusal.message().empty()) {
        backward_.error = error.what();
        call_->graded = std::move(graded);
        return true;
      }
      if (recorder_.sizes.has_names() || !recorder_.refusal.message().empty()) throw;
      trace_.obstacle = fmt::format("its backward fails: {}", error.what());
      return false;
    }
  }

  Trace finish_eagerly() {
    recorder_.spoil_leaks_of_backward();
    recorder_.flush(/*commits=*/true);
    trace_.refusal = recorder_.refusal.message();
    trace_.results = std::move(results_);
    return std::move(trace_);
  }

  // Called when the trace has thrown. Leaves every tensor as an eager call would have, or, if it
  // returns true with no results, as it was before the call.
  bool can_give_up() {
    const bool falls_back = host_.falls_back && !recorder_.refusal.message().empty();
    if (recorder_.is_flushed) return false;
    if (falls_back && results_ && !has_overlap() && !recorder_.sizes.has_names()) {
      trace_ = finish_eagerly();
      return true;
    }
    recorder_.spoil_leaks_of_backward();
    const bool starts_again =
        (falls_back || recorder_.sizes.has_input_names()) && host_.can_call_again();
    const bool commits = !starts_again && !is_restored_ && !has_overlap();
    if (!commits) {
      recorder_.undo_replayed();
      recorder_.restore_inputs();
    }
    results_.reset();
    leftovers_ = {};
    recorder_.flush(commits);
    if (!recorder_.sizes.has_input_names()) trace_.refusal = recorder_.refusal.message();
    return starts_again;
  }

  std::optional<std::pair<size_t, size_t>> has_overlap() const {
    Tensors elements;
    for (const TracedInput& input : recorder_.inputs) elements.push_back(input.elements);
    return recorder_.signature.find_overlap(elements);
  }

  // What the trace made and is still there afterwards, the function has kept. The first run fills
  // it.
  void drop_eager_graph() {
    if (const auto overlap = has_overlap()) {
      const std::vector<Input>& inputs = recorder_.signature.inputs;
      recorder_.refusal.raise(fmt::format("it writes to {}, whose memory {} shares; pass a clone",
                                          inputs[overlap->first].name,
                                          inputs[overlap->second].name));
    }
    trace_.obstacle = host_.find_changed_state();
    if (trace_.obstacle.empty()) trace_.obstacle = leftovers_.obstacle;
    call_->form = results_->form;
    call_->result_sizes = results_->sizes;
    for (const Tensor& tensor : leftovers_.tensors)
      left_tensors_.emplace_back(tensor.shared_impl());
    recorder_.restore_inputs();
    is_restored_ = true;
    results_.reset();
    leftovers_.tensors.clear();
    leftovers_.edges.clear();
    if (recorder_.has_live_memory()) host_.collect_garbage();
    if (recorder_.spoil_leaks_of_backward()) {
      recorder_.refusal.raise(
          "its backward, or a hook, keeps a gradient that later calls would not update");
    }
    if (backward_.seed_count > 0 && backward_.error.empty() && recorder_.has_live_leaf())
      recorder_.refusal.raise(
          "it makes a tensor that requires a gradient, and keeps it; make that outside");
    for (Memory* memory : recorder_.live_memory()) {
      if (trace_.obstacle.empty()) trace_.obstacle = "it keeps a tensor that it does not return";
      if (recorder_.forward_value(*memory).defined())
        kept_.emplace_back(memory, tensor_over(*memory));
    }
    for (size_t i = 0; trace_.obstacle.empty() && i < recorder_.inputs.size(); ++i) {
      if (recorder_.signature.inputs[i].source == Input::Source::captured &&
          recorder_.inputs[i].tensor.shared_impl().use_count() == 1) {
        recorder_.refusal.raise("it uses a tensor that another thread has computed");
      }
    }
  }

  Results run_first_call() {
    const Tensors feeds = recorder_.feed_values(/*takes_draws=*/true);
    DimBindings sizes = recorder_.sizes.examples();
    Tensors outputs = call_->forward->run(feeds, sizes);
    for (size_t i = 0; i < kept_.size(); ++i) {
      const auto& [memory, tensor] = kept_[i];
      Tensor& computed = outputs[leftovers_.outputs.size() + i];
      overwrite(tensor, computed);
      for (size_t j = 0; j < leftovers_.outputs.size(); ++j) {
        const Region& region = *leftovers_.outputs[j].region;
        if (region.memory == memory)
          outputs[j] = upslope::tensor_over(tensor.impl().storage, region.layout, region.offset);
      }
    }
    Tensors inputs;
    for (const TracedInput& input : recorder_.inputs) inputs.push_back(input.tensor);
    // A leftover that the function has also kept must stay that very tensor.
    Tensors made;
    for (size_t i = 0; i < left_tensors_.size(); ++i) {
      const Leftover& leftover = call_->leftovers[i];
      const bool is_input =
          leftover.base == Leftover::Base::input && leftover.relation == Leftover::Relation::itself;
      made.push_back(is_input ? Tensor() : Tensor(left_tensors_[i].lock()));
    }
    return call_->deliver(inputs, feeds, std::move(outputs), sizes, std::move(made));
  }

  Host& host_;
  Recorder recorder_;
  Trace trace_;
  std::unique_ptr<CompiledCall> call_ = std::make_unique<CompiledCall>();
  std::optional<Results> results_;  // the function's own, with their eager history
  TracedLeftovers leftovers_;
  std::vector<std::weak_ptr<TensorImpl>> left_tensors_;
  std::vector<std::pair<Memory*, Tensor>> kept_;
  bool is_restored_ = false;
  TracedBackward backward_;
};

}  // namespace

Trace trace_call(Host& host, TensorSpan arguments, const DynamicAxes& dynamic_axes) {
  return Tracing(host, arguments, dynamic_axes).run();
}

}  // namespace upslope::jit
