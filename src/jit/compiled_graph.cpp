#include "jit/compiled_graph.h"

#include <algorithm>

#include "compiler/rewriter.h"
#include "compiler/traced.h"
#include "compiler/traced/lifetimes.h"
#include "core/error.h"
#include "core/host_memory.h"
#include "ops/control.h"
#include "ops/dispatch/long_kernel.h"
#include "ops/elementwise/elementwise.h"

namespace upslope::jit {
namespace {

constexpr size_t kLargeWorkspace = size_t{16} << 20;

}  // namespace

CompiledGraph::CompiledGraph(const Graph& simplified, std::vector<OutputPlacement> placements,
                             Device& device)
    : placements_(std::move(placements)), constants_(device) {
  Graph graph = fuse_traced(simplified, !is_cpu(device));
  const Uses uses(graph);
  std::vector<bool> is_written(graph.inputs.size());
  for (const OutputPlacement& placement : placements_) {
    if (placement.input) is_written[*placement.input] = true;
  }
  const std::vector<ValueId> all = std::exchange(graph.inputs, {});
  for (size_t i = 0; i < all.size(); ++i) {
    if (uses.readers(all[i]).empty() && !is_written[i]) continue;
    used_inputs_.push_back(i);
    graph.inputs.push_back(all[i]);
  }
  for (auto& [order, input] : placements_) {
    if (input) input = std::ranges::lower_bound(used_inputs_, *input) - used_inputs_.begin();
  }
  graph_ = std::make_shared<const Graph>(std::move(graph));
  if (std::ranges::count(graph_->nodes, &kReadSizesOp, &Node::op) > 0) {
    schedule_ = std::make_unique<Schedule>(graph_, constants_);
  } else {
    segment_ = std::make_unique<Segment>(graph_, constants_, placements_);
  }
}

Tensors CompiledGraph::run(TensorSpan inputs, DimBindings& sizes) const {
  Tensors operands;
  for (const size_t i : used_inputs_) operands.push_back(mirror_on(constants_.device(), inputs[i]));
  Tensors outputs = segment_ ? run_one_plan(operands, sizes) : run_in_stages(operands, sizes);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<size_t>& input = placements_[i].input;
    if (!input) continue;
    const Tensor& target = inputs[used_inputs_[*input]];
    if (outputs[i].shared_impl() != target.shared_impl()) overwrite(target, outputs[i]);
    outputs[i] = target;
  }
  return outputs;
}

Tensors CompiledGraph::run_one_plan(TensorSpan inputs, DimBindings& sizes) const {
  SmallVector<Layout, 6> layouts;
  Addresses from;
  int64_t elements = 0;
  for (const Tensor& input : inputs) {
    layouts.push_back(layout_of(input));
    from.push_back(address_of(input));
    elements += layouts.back().count();
  }
  const std::shared_ptr<const Plan> plan = segment_->plan_for(layouts, sizes);
  // Compiling leaves megabytes in malloc's heap, which no workspace can reuse. And a large
  // workspace is freed after the first run, which may be followed by more compiling.
  const bool trims = plan->workspace_bytes >= kLargeWorkspace && !has_trimmed_.exchange(true);
  if (trims) trim_host_memory();
  Tensors outputs;
  Addresses to;
  for (size_t i = 0; i < placements_.size(); ++i) {
    const std::optional<size_t>& input = placements_[i].input;
    outputs.push_back(input ? inputs[*input]
                            : allocate_tensor(plan->outputs[i], constants_.device()));
    to.push_back(address_of(outputs.back()));
    elements += plan->outputs[i].count();
  }
  {
    const LongKernelScope blocking(inputs,
                                   elements + static_cast<int64_t>(plan->workspace_bytes / 4));
    segment_->run(*plan, from, to, nullptr, Finish::queue);
  }
  segment_->trim_workspaces();
  if (trims) trim_host_memory();
  return outputs;
}

Tensors CompiledGraph::run_in_stages(TensorSpan inputs, DimBindings& sizes) const {
  const GradMode unrecorded(false);
  Tensors outputs = schedule_->run(inputs, sizes, nullptr);
  schedule_->trim_workspaces();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<Ints>& order = placements_[i].order;
    Tensor& output = outputs[i];
    if (!order || std::ranges::is_sorted(*order)) {
      output = mirror_on(constants_.device(), alias_of(output));
      continue;
    }
    const Tensor ordered =
        allocate_tensor(dense_layout(output.dtype(), output.sizes(), *order), constants_.device());
    overwrite(ordered, std::exchange(output, ordered));
  }
  return outputs;
}

std::vector<std::string> CompiledGraph::describe() const {
  std::vector<std::string> lines;
  for (const Node& node : graph_->nodes) {
    if (is_view(node) || node.outputs.empty()) continue;
    std::vector<std::string> types;
    for (const ValueId id : node.outputs) {
      const auto& [dtype, shape] = graph_->values[id].type;
      types.push_back(fmt::format("{} {}", dtype, shape));
    }
    lines.push_back(fmt::format("{} -> {}", node.label(), join(types)));
  }
  return lines;
}

}  // namespace upslope::jit
