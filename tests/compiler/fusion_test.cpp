#include <gtest/gtest.h>

#include <filesystem>

#include "compiler/passes.h"
#include "graph/builder.h"
#include "graph/om_file.h"
#include "kernels/cpu/simd/targets.h"
#include "ops/conv/conv.h"
#include "ops/elementwise/elementwise.h"
#include "runtime/executable.h"
#include "upslope/upslope.h"

namespace upslope {
namespace {

Tensor wave(const Shape& shape) {
  return reshape(sin(arange(product(shape), DType::float32) * 1.7), shape);
}

Graph fused_network(const Shape& input) {
  GraphBuilder builder;
  const Sliding same{{1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const Tensor x = builder.add_input("x", {DType::float32, input});
  const Tensor grouped = relu(conv(x, wave({18, 9, 3, 3}), wave({18}), same, 2) + x);
  const Tensor depthwise = hardswish(conv(grouped, wave({18, 1, 3, 3}), wave({18}), same, 18));
  const Tensor dense = conv(depthwise, wave({70, 18, 3, 3}), {}, same, 1);
  builder.add_output("y", gelu(matmul(dense, wave({7, 21})) + wave({21})));
  return optimize(builder.finish());
}

// A later release's fusion reaches this one as a name that it does not know, and a body.
Graph with_fusions_renamed(Graph graph, const Path& path) {
  for (Node& node : graph.nodes) {
    if (node.body) node.op_name += "_of_the_future";
  }
  write_om(graph, path);
  return read_om(map_file(path));
}

TEST(Fusion, EachKernelAgreesWithItsBodyOnEachTarget) {
  const Tensor x = wave({2, 18, 5, 7});
  const Graph fused = fused_network(x.shape());
  ASSERT_EQ(fused.nodes.size(), 4);
  const Path path = Path(testing::TempDir()) / "upslope_fusion_test.om";
  const Graph bodies = with_fusions_renamed(fused, path);
  std::filesystem::remove(path);
  for (const Node& node : bodies.nodes) ASSERT_EQ(node.op, nullptr);

  for (const std::string& target : cpu::available_targets()) {
    cpu::select_target(target);
    ASSERT_EQ(cpu::current_target(), target);
    const Tensor actual = Executable(fused, cpu_device(), 0).run({&x, 1})[0];
    const Tensor expected = Executable(bodies, cpu_device(), 0).run({&x, 1})[0];
    EXPECT_LT((amax(abs(actual - expected)) / amax(abs(expected))).item(), 1e-5) << target;
  }
  cpu::select_target(cpu::available_targets()[0]);
}

}  // namespace
}  // namespace upslope
