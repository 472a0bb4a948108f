// Files that pass their checksums, but that this release would not write.
#include "graph/om_file.h"

#include <gtest/gtest.h>

#include <cstring>

#include "api/model.h"
#include "core/limits.h"
#include "fuzz/targets.h"
#include "graph/builder.h"
#include "graph/control_flow.h"
#include "graph/om_header.h"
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

std::string bytes_of_file(const Graph& graph) {
  write_om(graph, fuzz::scratch("test.om"));
  return std::string(map_file(fuzz::scratch("test.om")).text());
}

OmHeader header_of(const std::string& file) {
  OmHeader header;
  std::memcpy(&header, file.data(), sizeof(header));
  return header;
}

// Runs a file that a test has edited, after giving it this version and new checksums.
Tensor run_edited(std::string file, uint32_t version) {
  const auto bytes = std::as_bytes(std::span(file));
  OmHeader header = header_of(file);
  header.version = version;
  header.graph_checksum = om_checksum(bytes.subspan(sizeof(header), header.graph_bytes));
  header.header_checksum = checksum_of(header);
  std::memcpy(file.data(), &header, sizeof(header));
  return open_bytes(bytes, 1).run({{"x", tensor<float>({3, 3})}})[0];
}

std::string refusal_of_edited(const std::string& file, uint32_t version) {
  try {
    run_edited(file, version);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

// The body gives [-1, 1]. The kernel gives [-0.5, 0.5], since the node's epsilon is changed.
Graph layer_norm_that_differs_from_its_body() {
  Graph graph = graph_of([](const Tensor& x) {
    return layer_norm(x + tensor<float>({0, 2}), {2}, ones({2}), zeros({2}), 0);
  });
  graph.nodes.back().attrs.set("epsilon", 3.0);
  return graph;
}

TEST(OmFile, ACompositeWithAnUnknownAttributeRunsAsItsBody) {
  Graph graph = layer_norm_that_differs_from_its_body();
  EXPECT_NEAR(store_and_run(graph)[0].data<float>()[1], 0.5, 1e-6);
  graph.nodes.back().attrs.set("not yet known", int64_t{1});
  EXPECT_NEAR(store_and_run(graph)[0].data<float>()[1], 1, 1e-6);
}

// The file of `graph`, with a kind that no release has for that attribute of its last node.
std::string with_unknown_kind(Graph graph, const std::string& attribute) {
  // Both values are stored as zero, so the two graph sections differ only in the kind.
  graph.nodes.back().attrs.set(attribute, 0.0);
  std::string file = bytes_of_file(graph);
  graph.nodes.back().attrs.set(attribute, DType::boolean);
  const std::string other = bytes_of_file(graph);
  *std::mismatch(file.begin() + sizeof(OmHeader), file.end(), other.begin() + sizeof(OmHeader))
       .first = 99;
  return file;
}

TEST(OmFile, AnUnknownKindOfAttributeRunsACompositesBodyAndRefusesAPrimitive) {
  Graph graph = layer_norm_that_differs_from_its_body();
  EXPECT_NEAR(run_edited(with_unknown_kind(graph, "axes"), 2).data<float>()[1], 1, 1e-6);
  graph = graph_of([](const Tensor& x) { return softmax(x, 0); });
  EXPECT_EQ(run_edited(with_unknown_kind(graph, "axes"), 2).data<float>()[1], 0.5F);
  graph = graph_of([](const Tensor& x) { return -x; });
  EXPECT_NE(refusal_of_edited(with_unknown_kind(graph, "new"), 2).find("update Upslope"),
            std::string::npos);
}

Tensor either_sign(const Tensor& x) {
  return trace_if(gt(sum(x), 0), [&] { return Tensors{-x}; }, [&] { return Tensors{x}; })[0];
}

TEST(OmFile, OnlyAFileThatNeedsAFeatureHasVersion2) {
  const auto in_a_loop = [](auto step) {
    return graph_of([&](const Tensor& x) {
      const auto body = [&](const Tensor&, const LoopState& state) {
        return LoopState{.carried = {step(state.carried[0])}};
      };
      return trace_counted_loop(2, {x}, body).carried[0];
    });
  };
  EXPECT_EQ(header_of(bytes_of_file(in_a_loop([](const Tensor& x) { return -x; }))).version, 1);
  EXPECT_EQ(header_of(bytes_of_file(in_a_loop(either_sign))).version, 2);
}

TEST(OmFile, AFileOfALaterReleaseSaysWhatItNeeds) {
  std::string file = bytes_of_file(graph_of(either_sign));
  EXPECT_EQ(run_edited(file, 2).data<float>()[0], -3);
  EXPECT_NE(refusal_of_edited(file, 3).find("version 3, and this release reads versions 1 to 2"),
            std::string::npos);
  using namespace std::string_view_literals;
  file.replace(file.find("\2\0\0\0if\0"sv) + 4, 2, "do");
  EXPECT_NE(refusal_of_edited(file, 2).find(
                "needs the feature 'do', which this release does not have; update Upslope"),
            std::string::npos);
}

TEST(OmFile, AnIfMustHaveTwoBranchesThatFitIt) {
  const auto refusal_after = [](const auto& change) {
    Graph graph = graph_of(either_sign);
    change(graph.nodes.back());
    return refusal_of(graph);
  };
  const auto in_a_composite = [](Node& node) {
    node = {.op_name = "not yet known",
            .inputs = {node.inputs[1]},
            .outputs = node.outputs,
            .body = std::make_shared<Graph>(graph_of(either_sign))};
  };
  for (const std::string& refusal :
       {refusal_after([](Node& node) { node.body = nullptr; }),
        refusal_after([](Node& node) { node.else_body = nullptr; }),
        refusal_after([](Node& node) { node.else_body = std::make_shared<Graph>(); }),
        refusal_after([](Node& node) { node.inputs.pop_back(); }),
        refusal_after([](Node& node) { node.op_name = "loop"; }), refusal_after(in_a_composite)}) {
    EXPECT_NE(refusal.find("damaged"), std::string::npos) << refusal;
  }
}

TEST(OmFile, AnOutputMustHaveItsDeclaredType) {
  for (Graph graph : {graph_of([](const Tensor& x) { return -x; }), graph_of(either_sign)}) {
    graph.values[graph.outputs[0].value].type.dtype = DType::uint8;
    EXPECT_NE(refusal_of(graph).find("comes out as float32"), std::string::npos);
  }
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
    return quantized_gemm({.x = cast(unsqueeze(x, 0), DType::uint8),
                           .packed = zeros({1, 0, 2, 16}, DType::int8),
                           .scales = none,
                           .bias = none},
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
