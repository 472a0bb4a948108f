#include "jit/leftovers.h"

#include <algorithm>

#include "autograd/history.h"

namespace upslope::jit {
namespace {

using Base = Leftover::Base;
using Relation = Leftover::Relation;

// How many tensors in the storage are saved such that a write to them is an error.
int checked_saves(const Storage& storage) {
  const auto is_live = [](const auto& snapshot) { return !snapshot.expired(); };
  return storage.saves - static_cast<int>(std::ranges::count_if(storage.snapshots, is_live));
}

class LeftoverFinder {
 public:
  LeftoverFinder(Recorder& recorder, CompiledCall& call) : recorder_(recorder), call_(call) {}

  TracedLeftovers find(TensorSpan results) {
    for (const Tensor& result : results) call_.results.push_back(add(result));
    for (size_t i = 0; i < recorder_.inputs.size(); ++i) compare_input(i);
    put_views_last();
    for (const Tensor& tensor : found_.tensors) ++leftovers_in_[recorder_.region_of(tensor).memory];
    for (const Tensor& tensor : found_.tensors) call_.leftovers.push_back(describe(tensor));
    return std::move(found_);
  }

 private:
  size_t add(const Tensor& tensor) {
    recorder_.note_use(tensor);
    const auto [entry, is_new] = positions_.try_emplace(&tensor.impl(), found_.tensors.size());
    if (is_new) found_.tensors.push_back(tensor);
    return entry->second;
  }

  // A view is made from its base, which must exist by then.
  void put_views_last() {
    const Tensors unordered = found_.tensors;
    std::ranges::stable_partition(found_.tensors, [&](const Tensor& tensor) {
      return !tensor.impl().base || recorder_.find_input(&tensor.impl()) != nullptr;
    });
    for (size_t i = 0; i < unordered.size(); ++i) positions_[&found_.tensors[i].impl()] = i;
    const auto renumber = [&](size_t& leftover) {
      leftover = positions_[&unordered[leftover].impl()];
    };
    std::ranges::for_each(call_.results, renumber);
    for (Effect& effect : call_.effects) {
      if (effect.data) renumber(*effect.data);
      if (effect.grad) renumber(*effect.grad);
    }
  }

  // Notes what the function did to the input.
  void compare_input(size_t index) {
    const TracedInput& input = recorder_.inputs[index];
    const Tensor& tensor = input.tensor;
    found_.is_input_checked.push_back(checked_saves(*input.elements.impl().storage) > input.saves);
    found_.edges.emplace_back();
    if (recorder_.signature.inputs[index].same_tensor != index) return;

    Effect effect{.input = index};
    if (!are_aliases(tensor, input.elements)) effect.data = add(tensor.detach());
    if (const Tensor& grad = tensor.impl().grad; input.grad) {
      const bool was_read = recorder_.signature.inputs[index].has_grad.has_value();
      effect.replaces_grad = !was_read || grad.shared_impl() != input.grad->shared_impl();
      if (effect.replaces_grad && grad.defined()) effect.grad = add(grad);
    }
    autograd::Edge edge = input.history;
    if (const autograd::Edge& now = autograd::history_of(tensor); now != input.history) {
      recorder_.signature.inputs[index].role = input.role;
      if (!autograd::is_leaf(tensor) && input.role.is_view) {
        found_.obstacle = "it records a write to an input that is a view of another tensor";
      } else if (!autograd::is_leaf(tensor)) {
        rewritten_.insert(&tensor.impl());
        add(tensor);
      } else if (input.role.is_leaf) {
        effect.requires_grad = now.node != nullptr;
        if (now.node) edge = now;
      } else {
        recorder_.refusal.raise("it detaches an input in place; use `detach`");
      }
    }
    if (edge.node && !edges_.emplace(edge.node.get(), edge.output).second) {
      found_.obstacle = "two of its inputs have one history";
    } else {
      found_.edges.back() = edge;
    }
    if (effect.data || effect.replaces_grad || effect.requires_grad)
      call_.effects.push_back(effect);
  }

  // A view whose history follows from its base's can be taken again, just as eager code took it.
  std::optional<Leftover> describe_as_view(const TensorImpl& view, const Region& region) {
    if (!view.base || view.view_origin) return std::nullopt;
    const auto from = [&](Base base, size_t index,
                          const Region& source) -> std::optional<Leftover> {
      std::optional<std::vector<ViewStep>> steps = region.steps_from(source);
      if (!steps || depends_on_data(*steps)) return std::nullopt;
      return Leftover{
          .base = base, .index = index, .relation = Relation::view, .steps = *std::move(steps)};
    };
    for (size_t i = 0; region.memory->input && i < recorder_.inputs.size(); ++i) {
      const TracedInput& input = recorder_.inputs[i];
      if (input.tensor.shared_impl() != view.base && input.tensor.impl().base != view.base)
        continue;
      if (std::optional<Leftover> leftover = from(Base::input, i, *input.region)) return leftover;
    }
    const auto base = positions_.find(view.base.get());
    if (base == positions_.end()) return std::nullopt;
    return from(Base::leftover, base->second, recorder_.region_of(found_.tensors[base->second]));
  }

  bool depends_on_data(const std::vector<ViewStep>& steps) const {
    return std::ranges::any_of(
        steps, [&](const ViewStep& step) { return recorder_.sizes.depends_on_data(step.attrs); });
  }

  Leftover describe(const Tensor& tensor) {
    const TensorImpl& impl = tensor.impl();
    if (const TracedInput* input = recorder_.find_input(&impl)) {
      const auto same =
          std::ranges::find(recorder_.inputs, input, [](const auto& each) { return &each; });
      return {.base = Base::input,
              .index = static_cast<size_t>(same - recorder_.inputs.begin()),
              .is_differentiable = rewritten_.contains(&impl)};
    }
    const bool requires_grad = tensor.requires_grad();
    if (impl.retains_grad || (requires_grad && autograd::is_leaf(tensor))) {
      recorder_.refusal.raise(
          "it returns a new tensor whose `grad` a later backward pass would fill; make that "
          "outside");
    }
    Region& region = recorder_.region_of(tensor);
    if (std::optional<Leftover> view = describe_as_view(impl, region)) {
      view->requires_grad = requires_grad;
      return *std::move(view);
    }
    Memory& memory = *region.memory;
    Leftover leftover{.relation = Relation::alias,
                      .steps = region.steps_from(memory.whole()).value_or(std::vector<ViewStep>()),
                      .is_differentiable = requires_grad,
                      .is_shared = memory.input || leftovers_in_[&memory] > 1};
    const bool is_from_data = depends_on_data(leftover.steps);
    if (is_from_data && leftover.is_shared)
      recorder_.refusal.raise("it returns a view whose size depends on data; return a clone");
    if (memory.input) {
      leftover.base = Base::input;
      leftover.index = *memory.input;
      return leftover;
    }
    // If it is all of its memory, in some order, the graph can compute it as it is.
    const bool stands_alone =
        !leftover.is_shared &&
        (is_from_data || (region.layout.count() == memory.whole().layout.count() &&
                          !region.layout.repeats_elements()));
    Region& computed = stands_alone ? region : memory.whole();
    const auto [entry, is_new] = output_of_.try_emplace(&memory, found_.outputs.size());
    if (is_new) {
      found_.outputs.push_back(
          {recorder_.value_of(computed), &computed, checked_saves(*impl.storage) > 0});
      call_.output_devices.push_back(&device_of(tensor));
    }
    leftover.index = entry->second;
    if (&computed == &region) leftover.steps.clear();
    if (&computed == &region && is_new) leftover.relation = Relation::itself;
    return leftover;
  }

  Recorder& recorder_;
  CompiledCall& call_;
  TracedLeftovers found_;
  std::map<const TensorImpl*, size_t> positions_;  // in found_.tensors
  std::map<const Memory*, int> leftovers_in_;
  std::map<const Memory*, size_t> output_of_;
  std::set<const TensorImpl*>
      rewritten_;  // the inputs to which a recorded write gave a new history
  std::set<std::pair<const autograd::Node*, size_t>> edges_;
};

}  // namespace

TracedLeftovers find_leftovers(Recorder& recorder, TensorSpan results, CompiledCall& call) {
  return LeftoverFinder(recorder, call).find(results);
}

}  // namespace upslope::jit
