#include "graph/control_flow.h"

#include <gtest/gtest.h>

#include "frontends/onnx/export/export.h"
#include "frontends/onnx/import/import.h"
#include "graph/builder.h"
#include "ops/reduce/sequences.h"
#include "runtime/executable.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

using Floats = std::vector<float>;

// The graph takes a condition and a list of floats.
Graph graph_of(FunctionRef<Tensors(const Tensor& condition, const Tensor& x)> compute) {
  GraphBuilder builder;
  const Tensor condition = builder.add_input("c", {DType::boolean, {}});
  const Tensor x = builder.add_input("x", {DType::float32, {Dim::named("n")}});
  int count = 0;
  for (const Tensor& output : compute(condition, x))
    builder.add_output(fmt::format("y{}", count++), output);
  return builder.finish();
}

Floats floats_in(const Tensor& x) { return {x.data<float>(), x.data<float>() + x.numel()}; }

TEST(If, RunsOneBranchAndCopiesNothing) {
  const auto compute = [](const Tensor& condition, const Tensor& x) {
    const Tensor negated = -x;
    return trace_if(
        condition, [&] { return Tensors{cat({negated, x})}; }, [&] { return Tensors{negated}; });
  };
  const Executable model(graph_of(compute), cpu_device(), 1);
  std::vector<std::string> steps;
  const auto note = [&](const Step& step, double) { steps.push_back(step.label); };
  const StepObserver observer = note;
  const Tensor x = tensor<float>({1, 2});

  EXPECT_EQ(floats_in(model.run(Tensors{true, x}, &observer)[0]), (Floats{-1, -2, 1, 2}));
  EXPECT_EQ(std::exchange(steps, {}), (std::vector<std::string>{"neg", "concat"}));
  EXPECT_EQ(floats_in(model.run(Tensors{false, x}, &observer)[0]), (Floats{-1, -2}));
  EXPECT_EQ(steps, std::vector<std::string>{"neg"});
}

TEST(If, TheModelsOutputsShareNoMemory) {
  const Tensor weight = tensor<float>({7, 8});
  const auto compute = [&](const Tensor& condition, const Tensor& x) {
    const auto branch = [&] {
      const Tensor negated = -x;
      return Tensors{x, weight, negated, negated};
    };
    return trace_if(condition, branch, branch);
  };
  const Tensor x = tensor<float>({1, 2});
  const std::vector<Tensor> outputs =
      Executable(graph_of(compute), cpu_device(), 1).run(Tensors{true, x});
  std::set<const float*> addresses{x.data<float>(), weight.data<float>()};
  for (const Tensor& output : outputs) addresses.insert(output.data<float>());
  EXPECT_EQ(addresses.size(), 6);
  EXPECT_EQ(floats_in(cat(outputs)), (Floats{1, 2, 7, 8, -1, -2, -1, -2}));
}

TEST(If, SurvivesExportToOnnx) {
  const Tensor weight = tensor<float>({10});
  const auto compute = [&](const Tensor& condition, const Tensor& x) {
    const auto by_sign = [&] {
      return trace_if(
          gt(sum(x), 0), [&] { return Tensors{x}; },
          [&] { return Tensors{cast(nonzero_positions(x), DType::float32) * weight}; });
    };
    const auto doubled = [&] { return Tensors{cat({x, arange(x.dim(0), DType::float32)})}; };
    const Tensor y = trace_if(condition, by_sign, doubled)[0];
    // One size that the if defines, and one that a branch has computed already.
    return Tensors{cat({y + weight, arange(y.dim(0) + x.dim(0), DType::float32)})};
  };
  const std::string bytes = export_onnx(graph_of(compute));
  const Executable model(OnnxModel({std::as_bytes(std::span(bytes)), nullptr}, {}, {}).import(),
                         cpu_device(), 1);
  const auto run = [&](bool condition, const Floats& x) {
    return floats_in(model.run(Tensors{condition, tensor(x)})[0]);
  };
  EXPECT_EQ(run(true, {3}), (Floats{13, 0, 1}));
  EXPECT_EQ(run(true, {0, -4}), (Floats{20, 0, 1, 2}));
  EXPECT_EQ(run(false, {3}), (Floats{13, 10, 0, 1, 2}));
}

TEST(Loop, IsRefusedByTheOnnxExport) {
  const auto compute = [](const Tensor&, const Tensor& x) {
    const auto negate = [](const Tensor&, const LoopState& state) {
      return LoopState{.carried = {-state.carried[0]}};
    };
    return trace_counted_loop(2, {x}, negate).carried;
  };
  EXPECT_THROW(export_onnx(graph_of(compute)), Error);
}

}  // namespace
}  // namespace upslope
