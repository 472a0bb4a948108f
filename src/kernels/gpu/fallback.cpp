// For a primitive that has no GPU kernel: copies its inputs to the host, runs the CPU's kernel
// there, and copies the outputs back.
#include "kernels/gpu/kernels.h"

namespace upslope::gpu {
namespace {

class Fallback final : public Kernel {
 public:
  Fallback(KernelPtr kernel, Operands operands)
      : kernel_(std::move(kernel)), operands_(std::move(operands)) {}

  bool falls_back() const override { return true; }

  void run(const Launch& launch) const override {
    std::vector<std::unique_ptr<Storage>> copies;
    const auto allocate_on_host = [&](size_t bytes) {
      return copies.emplace_back(std::make_unique<Storage>(cpu_device(), bytes))->address();
    };
    Addresses inputs;
    for (const Layout& layout : operands_.inputs) {
      const auto [before, after] = extent_of(layout);
      const Address copy = allocate_on_host(before + after);
      if (before + after > 0)
        launch.stream.read(copy.host(), launch.inputs[inputs.size()] + -before, before + after);
      inputs.push_back(copy + before);
    }
    Addresses outputs;
    for (const Layout& layout : operands_.outputs)
      outputs.push_back(allocate_on_host(layout.bytes()));
    kernel_->run({inputs, outputs, allocate_on_host(kernel_->scratch_bytes()),
                  cpu_device().default_stream()});
    for (size_t i = 0; i < outputs.size(); ++i) {
      const size_t bytes = operands_.outputs[i].bytes();
      if (bytes > 0) launch.stream.write(launch.outputs[i], outputs[i].host(), bytes);
    }
  }

 private:
  KernelPtr kernel_;
  Operands operands_;
};

}  // namespace

KernelPtr through_cpu(KernelPtr kernel, const Operands& operands) {
  return std::make_unique<Fallback>(std::move(kernel), operands);
}

}  // namespace upslope::gpu
