#include "runtime/segment.h"

#include <gtest/gtest.h>

#include <thread>

#include "graph/builder.h"
#include "ops/creation.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// More sizes than there are cached plans, and far enough apart that workspaces are dropped.
TEST(Segment, ThreadsShareItWhileItsPlansAndWorkspacesComeAndGo) {
  const Dim length = Dim::named("length");
  const auto graph = [&] {
    GraphBuilder builder;
    const Tensor x = builder.add_input("x", {DType::int64, {length}});
    builder.add_output("y", sum(x * 2 + arange(length)));
    return std::make_shared<const Graph>(builder.finish());
  }();
  ConstantCache constants(cpu_device());
  const Segment segment(graph, constants);
  const auto serve = [&](int64_t thread) {
    for (int64_t round = 0; round < 100; ++round) {
      const int64_t size = round % 10 == thread ? 50'000 + round : round + 1;
      DimBindings bindings;
      bindings.bind(length, size);
      const Tensors outputs =
          segment.run(Tensors{arange(size)}, bindings, nullptr, {}, Finish::wait);
      EXPECT_EQ(outputs[0].data<int64_t>()[0], 3 * size * (size - 1) / 2);
    }
  };
  std::vector<std::jthread> threads(4);
  for (size_t i = 0; i < threads.size(); ++i) threads[i] = std::jthread(serve, i);
}

}  // namespace
}  // namespace upslope
