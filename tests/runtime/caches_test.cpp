// A decoder's cache stays in place, and one plan serves every token.
#include <gtest/gtest.h>

#include <thread>

#include "compiler/passes.h"
#include "graph/builder.h"
#include "ops/gemm/dot_product_attention.h"
#include "ops/gemm/kv_cache.h"
#include "serving/session_graph.h"
#include "serving/variants.h"
#include "upslope/model.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// It attends to one cache as both keys and values, either concatenated or with a total length.
Graph decoder(bool concatenates) {
  const Dim total = Dim::named("total");
  GraphBuilder builder;
  const Tensor x = builder.add_input("x", {DType::float32, {1, 1, Dim::named("new"), 8}});
  const Tensor mask = builder.add_input("mask", {DType::int64, {1, total}});
  const Tensor past =
      builder.add_input("past_key_values.0", {DType::float32, {1, 1, Dim::named("past"), 8}});
  const Tensor lengths = sum(mask, {1});
  const Tensor cache =
      concatenates ? cat({past, x}, 2) : extend_cache(past, x, lengths, max(past.dim(2), total));
  AttentionOptions masked;
  add_mask(masked, gt(mask, 0));
  builder.add_output("y", concatenates ? attention(x, transpose(cache, 2, 3), cache, masked)
                                       : cached_attention(x, cache, cache, lengths, {}));
  builder.add_output("present.0", cache);
  return optimize(builder.finish());
}

// Decodes with one buffer as past and present. `further` gives any inputs after the graph's own.
void expect_one_plan_in_place(const Graph& graph, FunctionRef<Tensors(int64_t past)> further) {
  const Executable executable(graph, cpu_device(), 0);
  const Tensor buffer = full({1, 1, 100, 8}, -1);
  std::set<const Step*> steps;
  const auto note = [&](const Step& step, double) {
    if (step.label != "extend_cache") return;
    steps.insert(&step);
    EXPECT_EQ(step.outputs[0].area, Place::Area::output);
  };
  const StepObserver observer = note;
  for (int64_t past = 0; past < 40; ++past) {
    Tensors inputs{full({1, 1, 1, 8}, past), ones({1, past + 1}, DType::int64), buffer};
    for (const Tensor& input : further(past)) inputs.push_back(input);
    Tensors targets(graph.outputs.size());
    targets[1] = buffer;
    executable.run(inputs, &observer, targets);
  }
  EXPECT_EQ(steps.size(), 1);
  EXPECT_EQ(sum(buffer).item(), 8 * (39 * 20 - 60));
}

TEST(Caches, ASharedBufferNeedsOnePlan) {
  expect_one_plan_in_place(decoder(false), [](int64_t) { return Tensors(); });
}

TEST(Caches, ASessionsGraphNeedsOnePlan) {
  for (const bool concatenates : {false, true}) {
    const Graph graph = decoder(concatenates);
    expect_one_plan_in_place(
        with_cache_buffers(graph, find_growable_caches(graph), false), [](int64_t past) {
          return Tensors{empty({past, 0}, DType::uint8), tensor<int64_t>({past})};
        });
  }
}

TEST(Caches, SessionsRunInParallel) {
  const Model model(std::make_shared<Variants>(std::vector{decoder(true)}, cpu_device(), 0));
  const auto converse = [&](int64_t value) {
    Session session = model.session();
    for (int64_t length = 1; length < 300; ++length) {
      const Tensor y = session.run(
          {{"x", full({1, 1, 1, 8}, value)}, {"mask", ones({1, length}, DType::int64)}})[0];
      ASSERT_NEAR(mean(y).item(), static_cast<double>(value), 1e-4);
    }
  };
  std::vector<std::jthread> threads(3);
  for (size_t i = 0; i < threads.size(); ++i) threads[i] = std::jthread(converse, i);
}

}  // namespace
}  // namespace upslope
