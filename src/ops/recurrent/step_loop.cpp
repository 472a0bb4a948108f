#include "ops/recurrent/step_loop.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "core/interrupt.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/gemm/matmul.h"

namespace upslope::step_loop {
namespace {

using Kind = RecurrentCell::Kind;

bool is_backward(size_t input_count) { return input_count > kGates; }
Kind kind_in(const Attrs& attrs) { return static_cast<Kind>(attrs.integer("kind")); }

TensorTypes shape_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const Kind kind = kind_in(attrs);
  const Dim rows = inputs[kGiven].shape[0];
  const Dim batch = inputs[kStartH].shape[0];
  const Dim size = inputs[kStartH].shape[1];
  const Dim gates = size * gate_count(kind);
  const auto matrix = [&](Dim height, Dim width) {
    return TensorType{inputs[kGiven].dtype, {height, width}};
  };
  if (is_backward(inputs.size())) {
    const Dim gru_size = kind == Kind::gru ? size : 0;
    return {inputs[kStartH], inputs[kStartC], matrix(rows, gates), matrix(rows, gru_size),
            matrix(batch, gru_size)};
  }
  const Dim kept = attrs.integer("keeps") != 0 ? rows : batch;
  return {matrix(kept, gates), matrix(kept, size * 2 + inputs[kStartC].shape[1]), inputs[kStartH],
          inputs[kStartC], matrix(rows, size)};
}

class LoopKernel final : public Kernel {
 public:
  LoopKernel(const Operands& operands, const Attrs& attrs)
      : assignments_(is_backward(operands.inputs.size()) ? backward_step(kind_in(attrs))
                                                         : forward_step(kind_in(attrs))),
        buffers_(operands.inputs),
        keeps_(attrs.integer("keeps") != 0) {
    buffers_.append(operands.outputs.begin(), operands.outputs.end());
    int64_t first_row = 0;
    for (const int64_t rows : attrs.integers("batch_sizes")) {
      steps_.push_back({first_row, rows});
      first_row += rows;
      if (kernels_.contains(rows)) continue;
      for (const Assignment& assignment : assignments_) {
        const KernelPtr& kernel = kernels_[rows].emplace_back(prepare(assignment, rows));
        scratch_bytes_ = std::max(scratch_bytes_, kernel->scratch_bytes());
      }
    }
    if ((attrs.integer("is_reversed") != 0) != is_backward(operands.inputs.size()))
      std::ranges::reverse(steps_);
  }

  size_t scratch_bytes() const override { return scratch_bytes_; }

  void run(const Launch& launch) const override {
    SmallVector<Address, kProduct + 1> starts(launch.inputs.begin(), launch.inputs.end());
    starts.append(launch.outputs.begin(), launch.outputs.end());
    for (const auto& [to, from] : {std::pair(kH, kStartH), std::pair(kC, kStartC)}) {
      if (const size_t bytes = buffers_[to].bytes(); bytes > 0)
        std::memcpy(starts[to].host(), starts[from].host(), bytes);
    }
    for (const Step& step : steps_) {
      check_interrupt();
      const auto address_of = [&](const Slot& slot) {
        return starts[slot.buffer] + offset_of(slot, step.first_row);
      };
      const std::vector<KernelPtr>& kernels = kernels_.at(step.rows);
      for (size_t i = 0; i < kernels.size(); ++i) {
        const Assignment& assignment = assignments_[i];
        Addresses inputs;
        for (const Slot& operand : assignment.operands) inputs.push_back(address_of(operand));
        if (!assignment.program) inputs.append(&starts[kPanels], &starts[kBias + 1]);
        const Address target = address_of(assignment.target);
        kernels[i]->run({inputs, {&target, 1}, launch.scratch, launch.stream});
      }
    }
  }

 private:
  struct Step {
    int64_t first_row;
    int64_t rows;
  };

  int64_t size() const { return buffers_[kH].sizes[1]; }

  // In bytes.
  int64_t offset_of(const Slot& slot, int64_t first_row) const {
    const Buffer buffer = slot.buffer;
    const bool has_each_step = buffer == kGiven || buffer == kResult || buffer == kCandidate ||
                               (keeps_ && (buffer == kGates || buffer == kMemo));
    const Layout& layout = buffers_[buffer];
    return ((has_each_step ? first_row * layout.sizes[1] : 0) + slot.first * size()) *
           static_cast<int64_t>(item_size(layout.dtype));
  }

  KernelPtr prepare(const Assignment& assignment, int64_t rows) const {
    const auto layout_of = [&](const Slot& slot) {
      const Layout& whole = buffers_[slot.buffer];
      return Layout{whole.dtype, {rows, slot.count * size()}, {whole.sizes[1], 1}};
    };
    Layouts inputs;
    for (const Slot& operand : assignment.operands) inputs.push_back(layout_of(operand));
    const Layout target = layout_of(assignment.target);
    if (assignment.program) {
      return std::make_unique<cpu::ElementwiseKernel>(assignment.program, target.dtype, inputs,
                                                      target);
    }
    inputs.append(&buffers_[kPanels], &buffers_[kBias + 1]);
    return cpu::prepare_packed_matmul({inputs, {target}}, identity_program());
  }

  std::vector<Assignment> assignments_;
  Layouts buffers_;
  bool keeps_;
  std::vector<Step> steps_;                            // in the order in which they run
  std::map<int64_t, std::vector<KernelPtr>> kernels_;  // of the assignments, by the number of rows
  size_t scratch_bytes_ = 0;
};

// It is not registered, so no file can hold it, and its operands need no checks.
const Op kStepLoopOp{
    .name = "step_loop",
    .min_inputs = kGates,
    .max_inputs = kH,
    .shape_rule = shape_rule,
    .kernel = [](const Operands& operands, const Attrs& attrs) -> KernelPtr {
      return std::make_unique<LoopKernel>(operands, attrs);
    },
    .needs_contiguous_inputs = true,
};

}  // namespace

Attrs attributes_of(Kind kind, const Steps& steps) {
  return {{"kind", static_cast<int64_t>(kind)},
          {"batch_sizes", steps.batch_sizes},
          {"is_reversed", int64_t{steps.is_reversed}}};
}

Tensors run(Kind kind, const Steps& steps, Tensors inputs, bool keeps) {
  Attrs attrs = attributes_of(kind, steps);
  attrs.set("keeps", int64_t{keeps});
  const Tensors outputs = call_unrecorded(kStepLoopOp, inputs, attrs);
  inputs.append(outputs.begin(), outputs.end());
  return inputs;
}

}  // namespace upslope::step_loop
