#include "runtime/chains.h"

#include <algorithm>

#include "kernels/cpu/conv/chain.h"

namespace upslope {
namespace {

// Whether nothing reads the step's result but the next step, as its first input.
bool feeds_only_next(std::span<const Step> steps, std::span<const Lifetime> blocks, size_t index) {
  const size_t id = steps[index].outputs[0].index;
  const std::vector<Place>& inputs = steps[index + 1].inputs;
  const auto is_result = [&](const Place& place) {
    return place.area == Place::Area::workspace && place.index == id;
  };
  // The block of a plan's output has no bytes.
  return blocks[id].bytes > 0 && blocks[id].last_step == static_cast<int64_t>(index) + 1 &&
         std::ranges::count_if(inputs, is_result) == 1 && is_result(inputs[0]) &&
         inputs[0].address.offset == 0;
}

void join(std::span<Step> steps, std::span<Lifetime> blocks, int64_t first, int64_t last) {
  Step joined{.outputs = steps[last].outputs,
              .scratch = steps[last].scratch,
              .output_sizes = steps[last].output_sizes};
  std::vector<cpu::ChainLayer> layers;
  for (int64_t index = first; index <= last; ++index) {
    Step step = std::exchange(steps[index], {.scratch = steps[index].scratch});
    layers.push_back({std::move(step.kernel), step.inputs.size()});
    joined.inputs.insert(joined.inputs.end(), step.inputs.begin(), step.inputs.end());
    joined.name += (index > first ? ", " : "") + step.name;
    joined.label += (index > first ? ", " : "") + step.label;
    joined.multiply_adds += step.multiply_adds;
    blocks[step.scratch.index].bytes = 0;
    if (index < last) blocks[step.outputs[0].index].bytes = 0;
  }
  joined.kernel = cpu::prepare_chain(std::move(layers));
  blocks[joined.scratch.index].bytes = static_cast<int64_t>(joined.kernel->scratch_bytes());
  for (const Place& input : joined.inputs) {
    if (input.area == Place::Area::workspace)
      blocks[input.index].last_step = std::max(blocks[input.index].last_step, last);
  }
  steps[last] = std::move(joined);
}

}  // namespace

void join_chains(std::span<Step> steps, std::span<Lifetime> blocks) {
  std::vector<const Kernel*> kernels;
  for (size_t first = 0; first < steps.size(); first += kernels.size()) {
    kernels = {steps[first].kernel.get()};
    for (size_t next = first + 1; next < steps.size(); ++next) {
      kernels.push_back(steps[next].kernel.get());
      if (cpu::suits_chain(kernels) && feeds_only_next(steps, blocks, next - 1)) continue;
      kernels.pop_back();
      break;
    }
    const auto start = static_cast<int64_t>(first);
    if (kernels.size() > 1) join(steps, blocks, start, start + std::ssize(kernels) - 1);
  }
}

}  // namespace upslope
