#include "kernels/cpu/movement/staging.h"

#include <algorithm>
#include <optional>

#include "kernels/cpu/elementwise/elementwise.h"

namespace upslope::cpu {

class Staging::StagedKernel final : public Kernel {
 public:
  StagedKernel(Staging stages, KernelPtr inner)
      : stages_(std::move(stages)), inner_(std::move(inner)) {
    derive_as(*inner_);
    if (inner_->line_window() == nullptr || !stages_.outputs_.empty()) return;
    window_ = *inner_->line_window();
    window_->reads_in_place = false;
  }

  size_t scratch_bytes() const override { return stages_.bytes_ + inner_->scratch_bytes(); }

  const LineWindow* line_window() const override { return window_ ? &*window_ : nullptr; }
  void start_lines(const Launch& launch) const override { convert_inputs(launch); }
  void run_lines(const Launch& launch, int64_t first, int64_t end, int slot) const override {
    inner_->run_lines(
        {staged_inputs(launch), launch.outputs, launch.scratch + stages_.bytes_, launch.stream},
        first, end, slot);
  }

  void run(const Launch& launch) const override {
    convert_inputs(launch);
    const Addresses inputs = staged_inputs(launch);
    Addresses outputs(launch.outputs.begin(), launch.outputs.end());
    for (const Stage& stage : stages_.outputs_)
      outputs[stage.index] = launch.scratch + stage.offset;
    inner_->run({inputs, outputs, launch.scratch + stages_.bytes_, launch.stream});
    for (const auto& [index, offset, convert, first_input] : stages_.outputs_) {
      Addresses from{outputs[index]};
      for (size_t i = first_input; i < inputs.size(); ++i) from.push_back(launch.inputs[i]);
      convert->run({from, launch.outputs.subspan(index, 1), {}, launch.stream});
    }
  }

 private:
  void convert_inputs(const Launch& launch) const {
    for (const auto& [index, offset, convert, first_input] : stages_.inputs_) {
      const Address copy = launch.scratch + offset;
      convert->run({launch.inputs.subspan(first_input), {&copy, 1}, {}, launch.stream});
    }
  }

  Addresses staged_inputs(const Launch& launch) const {
    Addresses inputs(launch.inputs.begin(), launch.inputs.end());
    for (const Stage& stage : stages_.inputs_) inputs[stage.index] = launch.scratch + stage.offset;
    return inputs;
  }

  Staging stages_;
  KernelPtr inner_;
  std::optional<LineWindow> window_;
};

int64_t Staging::reserve(size_t bytes) {
  return std::exchange(bytes_, bytes_ + round_up(static_cast<int64_t>(bytes), kAlignment));
}

void Staging::convert_input(size_t index, size_t bytes, KernelPtr convert) {
  inputs_.push_back({index, reserve(bytes), std::move(convert), index});
}

void Staging::convert_output(size_t index, size_t bytes, KernelPtr convert, size_t first_input) {
  outputs_.push_back({index, reserve(bytes), std::move(convert), first_input});
}

Layout Staging::copy_input(size_t index, const Layout& actual, const Layout& wanted) {
  convert_input(index, wanted.bytes(),
                std::make_unique<ElementwiseKernel>(make_copy(actual, wanted)));
  return wanted;
}

void Staging::make_contiguous(size_t index, const Layout& actual, DType dtype) {
  if (actual.dtype != dtype || !actual.is_contiguous()) {
    copy_input(index, actual, contiguous_layout(dtype, actual.sizes));
  }
}

void Staging::make_dense(size_t index, const Layout& actual, DType dtype, const Ints& order) {
  if (actual.dtype != dtype || !permuted_layout(actual, order).is_contiguous()) {
    copy_input(index, actual, dense_layout(dtype, actual.sizes, order));
  }
}

void Staging::make_output_dense(size_t index, const Layout& actual, DType dtype,
                                const Ints& order) {
  if (actual.dtype != dtype || !permuted_layout(actual, order).is_contiguous()) {
    copy_output(index, actual, dense_layout(dtype, actual.sizes, order));
  }
}

Layout Staging::copy_output(size_t index, const Layout& actual, const Layout& wanted) {
  convert_output(index, wanted.bytes(),
                 std::make_unique<ElementwiseKernel>(make_copy(wanted, actual)));
  return wanted;
}

bool Staging::converts_input(size_t index) const {
  return std::ranges::count(inputs_, index, &Stage::index) > 0;
}

KernelPtr Staging::around(KernelPtr kernel) {
  if (inputs_.empty() && outputs_.empty()) return kernel;
  return std::make_unique<StagedKernel>(std::move(*this), std::move(kernel));
}

}  // namespace upslope::cpu
