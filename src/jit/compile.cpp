#include "jit/compile.h"

#include <algorithm>

#include "compiler/traced.h"

namespace upslope::jit {
namespace {

std::string describe_list(std::string_view title, const std::vector<std::string>& lines) {
  std::string text = fmt::format("  {} ({}):\n", title, lines.size());
  for (const std::string& line : lines) text += fmt::format("    {}\n", line);
  return text;
}

std::string describe_inputs(const Signature& signature) {
  std::vector<std::string> lines;
  for (const Input& input : signature.inputs) {
    if (!input.is_read && !input.is_written) continue;
    lines.push_back(
        fmt::format("{}: {}{}", input.name, input.describe(), input.is_written ? ", written" : ""));
  }
  return describe_list("Inputs", lines);
}

// Where a value that backward reads is found, and what to call it.
std::pair<SavedPlace, std::string> place_of(const Partition::Saved& saved, const Recorder& recorder,
                                            const TracedLeftovers& leftovers,
                                            size_t forward_outputs) {
  using enum SavedPlace::Source;
  using enum SavedPlace::OnWrite;
  const size_t index = saved.index;
  if (!saved.is_input) {
    if (index >= forward_outputs) return {{output, index}, "an intermediate value"};
    if (index >= leftovers.outputs.size()) return {{output, index, copy}, "what it writes"};
    return {{output, index, leftovers.outputs[index].is_checked ? fail : copy}, "a result"};
  }
  const Feed& source = recorder.forward.feeds[index];
  if (source.kind != Feed::Kind::input) return {{feed, index}, "the call's state"};
  // Eager code would see a later write to a tensor that only backward reads.
  const bool is_checked = recorder.inputs[source.index].is_first_used_by_backward ||
                          leftovers.is_input_checked[source.index];
  return {{input, source.index, is_checked ? fail : copy},
          recorder.signature.inputs[source.index].name};
}

// Lists the tensors that the call's node saves, and describes them.
std::string choose_saved(const Partition& parts, const Recorder& recorder,
                         const TracedLeftovers& leftovers, size_t forward_outputs,
                         std::vector<SavedPlace>& places) {
  std::vector<std::string> lines;
  for (const Partition::Saved& saved : parts.saved) {
    const auto& [dtype, shape] = parts.backward.values[parts.backward.inputs[places.size()]].type;
    const auto [place, name] = place_of(saved, recorder, leftovers, forward_outputs);
    places.push_back(place);
    lines.push_back(fmt::format("{}: {} {}", name, dtype, shape));
  }
  // What eager code saves must not change either, though this backward may do without it.
  const auto check = [&](SavedPlace::Source source, size_t index) {
    const SavedPlace place{source, index, SavedPlace::OnWrite::fail};
    if (std::ranges::count(places, place) == 0) places.push_back(place);
  };
  for (size_t i = 0; i < leftovers.is_input_checked.size(); ++i) {
    if (leftovers.is_input_checked[i]) check(SavedPlace::Source::input, i);
  }
  for (size_t i = 0; i < leftovers.outputs.size(); ++i) {
    if (leftovers.outputs[i].is_checked) check(SavedPlace::Source::output, i);
  }
  return describe_list("Saved for backward", lines);
}

}  // namespace

std::string compile_call(Recorder& recorder, const TracedLeftovers& leftovers, TensorSpan kept,
                         const TracedBackward& backward, CompiledCall& call) {
  Tensors outputs;
  std::vector<OutputPlacement> placements;
  JointGraph joint{.forward_inputs = recorder.forward.feeds.size()};
  for (const auto& [value, region, is_checked] : leftovers.outputs) {
    outputs.push_back(value);
    placements.push_back({.order = axis_order(region->layout)});
  }
  outputs.append(kept.begin(), kept.end());
  placements.resize(outputs.size());
  for (size_t feed = 0; feed < joint.forward_inputs; ++feed) {
    const auto& [kind, index] = recorder.forward.feeds[feed];
    if (kind != Feed::Kind::input || !recorder.signature.inputs[index].is_written) continue;
    outputs.push_back(recorder.forward_value(*recorder.inputs[index].region->memory));
    placements.push_back({.input = feed});
    joint.overwritten_inputs.push_back(feed);
  }
  outputs.append(recorder.forward.checks.begin(), recorder.forward.checks.end());
  joint.forward_outputs = outputs.size();

  const bool is_joint = backward.seed_count > 0 && backward.error.empty();
  if (is_joint) {
    outputs.append(backward.gradients.begin(), backward.gradients.end());
    outputs.append(recorder.backward.checks.begin(), recorder.backward.checks.end());
  }
  joint.graph = recorder.graph_of(outputs);
  if (!is_joint) joint.graph.inputs.resize(joint.forward_inputs);
  joint.graph = simplify_traced(joint.graph, is_joint);
  Partition parts = is_joint ? partition(joint) : Partition{.forward = std::move(joint.graph)};
  placements.resize(parts.forward.outputs.size());
  // A gradient that depends on no result's gradient may be computed early.
  if (backward.seed_count > 1) parts.forward = without_marks(parts.forward, {});
  call.forward =
      std::make_unique<CompiledGraph>(parts.forward, std::move(placements), *recorder.device);
  call.signature = recorder.signature;
  call.signature.guards = recorder.sizes.guards();
  call.feeds = recorder.forward.feeds;
  call.replayed = recorder.replayed;
  call.draws = recorder.forward.draws;
  std::string report =
      describe_inputs(call.signature) + describe_list("Forward kernels", call.forward->describe());
  if (backward.seed_count == 0) return report;

  if (is_joint)
    report += choose_saved(parts, recorder, leftovers, joint.forward_outputs, call.saved);
  call.backward = std::make_shared<const CompiledBackward>(
      CompiledBackward::Description{.graph = std::move(parts.backward),
                                    .saved_count = parts.saved.size(),
                                    .feeds = recorder.backward.feeds,
                                    .draws = recorder.backward.draws,
                                    .device = recorder.device,
                                    .is_inner = backward.is_inner,
                                    .runs_once = recorder.has_backward_written_forward_memory(),
                                    .error = backward.error});
  if (!is_joint) return report;
  return report + describe_list("Backward kernels",
                                call.backward->describe(backward.seed_count, call.graded.size()));
}

}  // namespace upslope::jit
