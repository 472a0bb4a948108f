#include "runtime/constant_cache.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "core/error.h"
#include "graph/builder.h"
#include "graph/control_flow.h"
#include "ops/creation.h"
#include "runtime/executable.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr int64_t kLarge = 10'000;  // more elements than a plan folds in any case

std::atomic<int> launches = 0;
void (*on_launch)() = nullptr;

// Adds 1 to float32 elements, and counts its launches.
const Op kCountedOp{
    .name = "counted",
    .shape_rule = [](std::span<const TensorType> inputs,
                     const Attrs&) { return TensorTypes{inputs[0]}; },
    .kernel =
        [](const Operands& operands, const Attrs&) {
          return kernel_of([count = operands.outputs[0].count()](const Launch& launch) {
            ++launches;
            if (on_launch != nullptr) on_launch();
            for (int64_t i = 0; i < count; ++i)
              launch.outputs[0].host<float>()[i] = launch.inputs[0].host<float>()[i] + 1;
          });
        },
    .needs_contiguous_inputs = true,
};

Tensor counted(const Tensor& x) { return call_one(kCountedOp, {x}); }

// Copies its second input, as kCountedOp derives it, to its output.
const Op kDerivingOp{
    .name = "deriving",
    .min_inputs = 2,
    .shape_rule = [](std::span<const TensorType> inputs,
                     const Attrs&) { return TensorTypes{inputs[1]}; },
    .kernel =
        [](const Operands& operands, const Attrs&) {
          EXPECT_FALSE(operands.is_constant(0));
          EXPECT_TRUE(operands.is_constant(1));
          const Layout& layout = operands.outputs[0];
          KernelPtr kernel = kernel_of([bytes = layout.bytes()](const Launch& launch) {
            launch.stream.copy(launch.outputs[0], launch.inputs[1], bytes);
          });
          kernel->derive({.input = 1,
                          .tag = "plus one",
                          .layout = layout,
                          .make = kCountedOp.kernel({{layout}, {layout}}, {})});
          return kernel;
        },
};

Tensor constant(const Tensor& values) { return GraphBuilder::current().add_constant(values); }
Tensor ramp(DType dtype = DType::float32) { return cast(remainder(arange(kLarge), 100), dtype); }
constexpr double kRampSum = 49.5 * kLarge;

// A model of one input, a list of any length. `body` sees it as a column.
Executable model_of(FunctionRef<Tensor(const Tensor&)> body) {
  launches = 0;
  on_launch = nullptr;
  GraphBuilder builder;
  const Tensor x = builder.add_input("x", {DType::float32, {Dim::named("length")}});
  builder.add_output("y", body(unsqueeze(x, 1)));
  return {builder.finish(), cpu_device(), 1};
}

// The sum of the output, for an input of ones.
double run(const Executable& model, int64_t length, const StepObserver* observer = nullptr) {
  return sum(cast(model.run(Tensors{ones({length})}, observer)[0], DType::float64)).item();
}

std::shared_ptr<const Plan> plan_of(const Executable& model, int64_t length) {
  return model.plan_for(TensorTypes{TensorType{DType::float32, {length}}});
}

size_t constant_bytes(const Plan& plan) {
  size_t bytes = 0;
  for (const auto& storage : plan.constants) bytes += storage->bytes();
  return bytes;
}

Executable chain_model() {
  const Tensor weights = ramp();
  return model_of([&](const Tensor& x) { return x * counted(counted(constant(weights))); });
}

TEST(ConstantCache, AllPlansShareOneResult) {
  const Executable model = chain_model();
  for (const int64_t length : {1, 2, 3, 1})
    EXPECT_EQ(run(model, length), length * (kRampSum + 2 * kLarge));
  EXPECT_EQ(launches, 2);
  EXPECT_EQ(plan_of(model, 2)->steps.size(), 1U);
  EXPECT_EQ(plan_of(model, 2)->constants, plan_of(model, 3)->constants);
}

TEST(ConstantCache, KeepsOnlyWhatWasFetched) {
  launches = 0;
  on_launch = nullptr;
  ConstantCache cache(cpu_device());
  const Tensor weights = ramp();
  const Layout& layout = layout_of(weights);
  const auto add_one = [&](ConstantId id) {
    return cache.add({.operation = "counted",
                      .inputs = {{.id = id, .layout = layout}},
                      .outputs = {layout},
                      .kernel = kCountedOp.kernel({{layout}, {layout}}, {})});
  };
  const ConstantId middle = add_one(cache.add(weights.impl().storage));
  const ConstantId last = add_one(middle);
  EXPECT_EQ(add_one(middle), last);
  EXPECT_EQ(launches, 0);
  for (int round = 0; round < 2; ++round)
    EXPECT_EQ(cache.fetch({&last, 1}, cpu_device())[0]->address().host<float>()[5], 7);
  EXPECT_EQ(launches, 2);
  cache.fetch({&middle, 1}, cpu_device());
  EXPECT_EQ(launches, 3);
}

TEST(ConstantCache, TellsApartViewsAndProgramsOfOneWeight) {
  const Tensor weights = ramp();
  const Executable model = model_of([&](const Tensor& x) {
    const Tensor w = constant(weights);
    return x * counted(narrow(w, 0, 0, 1)) + x * counted(narrow(w, 0, 7, 1)) +
           x * neg(narrow(w, 0, 3, 1)) + x * square(narrow(w, 0, 3, 1));
  });
  EXPECT_EQ(run(model, 1), 1 + 8 - 3 + 9);
}

TEST(ConstantCache, SegmentsAndLoopBodiesShareOneFloat32Copy) {
  const Tensor halves = ramp(DType::float16);
  const auto widened = [&] { return cast(constant(halves), DType::float32); };
  const Executable model = model_of([&](const Tensor& x) {
    const Tensor outer = widened();
    const auto step = [&](const Tensor&, const LoopState& state) {
      return LoopState{.carried = {state.carried[0] + widened()}};
    };
    return trace_counted_loop(3, {x * outer}, step).carried[0] + outer;
  });
  std::map<void*, int> reads;
  const auto count_reads = [&](const Step& step, double) {
    if (step.output_sizes.size() != 2) return;
    for (const Place& input : step.inputs) {
      if (input.area == Place::Area::constant) ++reads[input.address.handle];
    }
  };
  const StepObserver observer = count_reads;
  EXPECT_EQ(run(model, 2, &observer), 2 * 5 * kRampSum);
  ASSERT_EQ(reads.size(), 1U);
  EXPECT_EQ(reads.begin()->second, 5);
}

TEST(ConstantCache, LeavesWhatWouldGrowToEachRun) {
  const Tensor weights = ramp();
  const Tensor bytes = ramp(DType::int8);
  const Executable expanding = model_of(
      [&](const Tensor& x) { return x * flatten(expand(constant(weights), {8, kLarge})); });
  EXPECT_EQ(run(expanding, 1), 8 * kRampSum);
  EXPECT_EQ(constant_bytes(*plan_of(expanding, 1)), layout_of(weights).bytes());
  const Executable dequantizing =
      model_of([&](const Tensor& x) { return x * cast(constant(bytes), DType::float32); });
  EXPECT_EQ(run(dequantizing, 1), kRampSum);
  EXPECT_EQ(constant_bytes(*plan_of(dequantizing, 1)), layout_of(bytes).bytes());
}

TEST(ConstantCache, KeepsFewResultsOfOneWeight) {
  const Tensor weights = ramp();
  const Executable model = model_of([&](Tensor x) {
    Tensor w = constant(weights);
    for (int round = 0; round < 30; ++round) {
      w = counted(w);
      x = x + w;
    }
    return x;
  });
  EXPECT_EQ(run(model, 1), 30 * kRampSum + (1 + 15 * 31) * kLarge);
  EXPECT_LE(constant_bytes(*plan_of(model, 1)), 5 * layout_of(weights).bytes());
}

TEST(ConstantCache, WhatDependsOnASizeGoesWithItsPlan) {
  const Tensor weights = ramp();
  const Executable model = model_of([&](const Tensor& x) {
    return squeeze(x, {1}) * counted(narrow(constant(weights), 0, 0, x.dim(0)));
  });
  const std::weak_ptr<Storage> first = plan_of(model, 1)->constants.at(0);
  EXPECT_FALSE(first.expired());
  for (int64_t length = 2; length < 100; ++length)
    EXPECT_EQ(run(model, length), length * (length + 1) / 2);
  EXPECT_TRUE(first.expired());
  EXPECT_EQ(plan_of(model, kLarge)->steps.size(), 2U);
}

TEST(ConstantCache, AKernelDerivesOnce) {
  const Tensor weights = ramp();
  const Executable model =
      model_of([&](const Tensor& x) { return call_one(kDerivingOp, {x, constant(weights)}); });
  for (const int64_t length : {1, 2}) EXPECT_EQ(run(model, length), kRampSum + kLarge);
  EXPECT_EQ(launches, 1);
}

TEST(ConstantCache, ThreadsThatPlanAtOnceComputeOnce) {
  const Executable model = chain_model();
  on_launch = [] { std::this_thread::yield(); };
  std::vector<std::jthread> threads;
  for (const int64_t length : {1, 2, 3, 4}) {
    threads.emplace_back(
        [&, length] { EXPECT_EQ(run(model, length), length * (kRampSum + 2 * kLarge)); });
  }
  threads.clear();
  EXPECT_EQ(launches, 2);
}

TEST(ConstantCache, RecoversFromAFoldThatFails) {
  const Executable model = chain_model();
  on_launch = [] {
    if (launches == 2) fail("no");
  };
  EXPECT_THROW(run(model, 1), Error);
  EXPECT_EQ(run(model, 1), kRampSum + 2 * kLarge);
}

TEST(ConstantCache, AForkedChildFinishesAnotherThreadsFold) {
  static std::atomic<bool> has_forked;
  has_forked = false;
  const Executable model = chain_model();
  on_launch = [] { has_forked.wait(false); };
  const std::jthread planning([&] { run(model, 1); });
  while (launches == 0) std::this_thread::yield();
  const pid_t child = fork();
  has_forked = true;
  if (child == 0) _exit(run(model, 1) == kRampSum + 2 * kLarge ? 0 : 1);
  has_forked.notify_all();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace upslope
