// Files that are whole, but say what no compile would.
#include "graph/om_file.h"

#include <gtest/gtest.h>

#include "core/limits.h"
#include "fuzz/targets.h"
#include "graph/builder.h"
#include "ops/gemm/quantized.h"
#include "ops/reduce/sequences.h"
#include "upslope/model.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

template <typename Body>
Graph graph_of(const Body& body) {
  GraphBuilder builder;
  builder.add_output("y", body(builder.add_input("x", {DType::float32, {2}})));
  return builder.finish();
}

std::vector<Tensor> store_and_run(const Graph& graph) {
  write_om(graph, fuzz::scratch("test.om"));
  return Model(fuzz::scratch("test.om")).run({{"x", tensor<float>({3, 3})}});
}

std::string refusal_of(const Graph& graph) {
  try {
    store_and_run(graph);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(OmFile, AFusionOfALaterReleaseRunsAsItsBody) {
  Graph graph = graph_of([](const Tensor& x) { return softmax(x, 0); });
  graph.nodes.at(0).op_name = "not yet known";
  EXPECT_EQ(store_and_run(graph)[0].data<float>()[1], 0.5F);
}

TEST(OmFile, AnOutputMustHaveItsDeclaredType) {
  Graph graph = graph_of([](const Tensor& x) { return -x; });
  graph.values[graph.outputs[0].value].type.dtype = DType::uint8;
  EXPECT_NE(refusal_of(graph).find("comes out as float32"), std::string::npos);
}

TEST(OmFile, ANodeMayHaveAttributesUpToTheLimit) {
  Graph graph = graph_of([](const Tensor& x) { return -x; });
  Attrs& attrs = graph.nodes.at(0).attrs;
  for (int64_t i = 0; attrs.end() - attrs.begin() < 1024; ++i) attrs.set(std::to_string(i), i);
  EXPECT_EQ(refusal_of(graph), "");
  attrs.set("one more", int64_t{0});
  EXPECT_NE(refusal_of(graph).find("over the limit of 1024"), std::string::npos);
}

TEST(OmFile, NonzeroAgreesWithItsBodyAndStaysInsideAWrongCount) {
  Graph graph = graph_of([](const Tensor& x) { return nonzero_positions(cat({x, x - 3, x})); });
  Node& nonzero = *std::ranges::find(graph.nodes, "nonzero", &Node::op_name);
  const auto positions = [&] {
    const Tensor y = store_and_run(graph)[0];
    return std::vector(y.data<int64_t>(), y.data<int64_t>() + y.numel());
  };
  EXPECT_EQ(positions(), (std::vector<int64_t>{0, 1, 4, 5}));
  nonzero.op_name = "not yet known";
  EXPECT_EQ(positions(), (std::vector<int64_t>{0, 1, 4, 5}));
  nonzero.op_name = "nonzero";
  nonzero.attrs.set("count", Shape{1});
  EXPECT_EQ(positions(), (std::vector<int64_t>{0}));
  nonzero.attrs.set("count", Shape{5});
  EXPECT_EQ(positions(), (std::vector<int64_t>{0, 1, 4, 5, 0}));
}

TEST(OmFile, AWidenedWeightHasOneOutput) {
  Graph graph = graph_of([](const Tensor& x) {
    return x +
           cast(GraphBuilder::current().add_constant(ones({2}, DType::float16)), DType::float32);
  });
  graph.nodes[0].outputs.push_back(static_cast<ValueId>(graph.values.size()));
  graph.values.emplace_back();
  EXPECT_NE(refusal_of(graph).find("wrong number of outputs"), std::string::npos);
}

TEST(OmFile, AQuantizedGemmMayHaveNoColumns) {
  const Graph graph = graph_of([](const Tensor& x) {
    const Tensor none = zeros({0});
    return quantized_gemm(
        {cast(unsqueeze(x, 0), DType::uint8), 1, 0, zeros({1, 0, 2, 16}, DType::int8), none, none},
        {});
  });
  EXPECT_EQ(store_and_run(graph)[0].numel(), 0);
}

TEST(OmFile, NestingIsLimited) {
  Graph graph = graph_of([](const Tensor& x) { return -x; });
  for (int level = 0; level <= kMaxStoredNesting; ++level) {
    EXPECT_EQ(refusal_of(graph), "");
    auto body = std::make_shared<Graph>(graph);
    graph.nodes[0].op_name = "outer";
    graph.nodes[0].body = std::move(body);
  }
  EXPECT_NE(refusal_of(graph).find("nested over the limit"), std::string::npos);
}

TEST(OmFile, ASharedTextCannotFillTheMemory) {
  Graph graph = graph_of([](const Tensor& x) { return -x; });
  graph.values.resize(150, {std::string(1 << 20, 'a'), {DType::float32, {}}, {}});
  EXPECT_NE(refusal_of(graph).find("repeats itself"), std::string::npos);
}

}  // namespace
}  // namespace upslope
