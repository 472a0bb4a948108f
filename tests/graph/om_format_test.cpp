// docs/om-format.md, the operator registry and the stored files must agree.
#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>

#include "api/build.h"
#include "fuzz/targets.h"
#include "graph/builder.h"
#include "graph/om_file.h"
#include "graph/om_header.h"
#include "ops/conv/conv.h"
#include "ops/conv/resize.h"
#include "ops/conv/sampling.h"
#include "ops/gemm/attention.h"
#include "ops/gemm/block_weights.h"
#include "ops/gemm/kv_cache.h"
#include "ops/gemm/matmul.h"
#include "ops/gemm/quantized.h"
#include "ops/gemm/rotary.h"
#include "ops/movement/padding.h"
#include "ops/movement/rearrange.h"
#include "ops/movement/subscript.h"
#include "ops/reduce/nms.h"
#include "ops/reduce/sequences.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

const Path kSource = UPSLOPE_SOURCE_DIR;

std::string format_page() { return std::string(map_file(kSource / "docs/om-format.md").text()); }

bool mentions(const std::string& text, std::string_view name) {
  return text.find(fmt::format("`{}`", name)) != std::string::npos;
}

// The text under each heading of the form "### `name`, `name`", by each of its names.
std::map<std::string, std::string> operator_sections() {
  std::map<std::string, std::string> sections;
  std::vector<std::string> names;
  std::istringstream page(format_page());
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with('#')) {
      names.clear();
      std::istringstream heading(line);
      for (std::string name; std::getline(heading, name, '`') && std::getline(heading, name, '`');)
        names.push_back(name);
    }
    for (const std::string& name : names) sections[name] += line + "\n";
  }
  return sections;
}

TEST(OmFormat, ThePageSpecifiesExactlyTheRegisteredOperators) {
  std::map<std::string, std::string> sections = operator_sections();
  for (const Op* op : registered_ops()) {
    const auto section = sections.extract(std::string(op->name));
    ASSERT_FALSE(section.empty()) << "docs/om-format.md needs a heading for " << op->name;
    for (const std::string_view attribute : op->attributes) {
      EXPECT_TRUE(attribute.empty() || mentions(section.mapped(), attribute))
          << op->name << " does not describe " << attribute;
    }
  }
  for (const auto& [name, text] : sections) ADD_FAILURE() << name << " is not registered";
}

TEST(OmFormat, ThePageListsEveryScalarOperationAndFeature) {
  const std::string page = format_page();
  for (const ScalarOpInfo& op : kScalarOps) EXPECT_TRUE(mentions(page, op.name)) << op.name;
  for (const std::string_view feature : kOmFeatures)
    EXPECT_NE(page.find(fmt::format("\n| `{}` |", feature)), std::string::npos) << feature;
}

// A composite whose list of attributes is too short still gives the right result, by its body, so
// no other test would notice that it has lost its kernel.
void expect_known_operators(const Graph& graph, std::set<std::string>& seen) {
  for (const Node& node : graph.nodes) {
    EXPECT_NE(node.op, nullptr) << node.op_name << " has an attribute that its Op does not list";
    seen.insert(node.op_name);
    for (const Graph* body : node.bodies()) expect_known_operators(*body, seen);
  }
}

TEST(OmFormat, EveryOperatorIsInAStoredFileAndKeepsItsKernel) {
  std::set<std::string> seen;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(kSource / "tests/data")) {
    if (entry.path().extension() != ".om") continue;
    SCOPED_TRACE(entry.path());
    expect_known_operators(read_om(map_file(entry.path())), seen);
  }
  for (const Op* op : registered_ops()) {
    if (op->is_inlined) continue;  // The compiler stores its body instead.
    EXPECT_TRUE(seen.contains(std::string(op->name))) << "no file in tests/data has " << op->name;
  }
}

Graph network_of_composites() {
  GraphBuilder builder;
  const Tensor x = builder.add_input("x", {DType::float32, {1, 4, 3, 8}});
  const Sliding same{{1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const Tensor features = relu(conv(x, ones({4, 4, 3, 3}), ones({4}), same, 1));
  const Tensor rows = tanh(matmul(layer_norm(features, {8}, {}, {}, 1e-5), ones({8, 8})));
  const Tensor y = attention(rows, transpose(rows, -2, -1), rows, {.causal_offset = Dim(0)});
  const Tensor padded = pad_edges(softmax(y, -1), {0, 0, 1, 1}, {0, 0, 1, 1}, PadMode::reflect);
  builder.add_output("y", nonzero(tril(padded, 0)));
  const Tensor resized = interpolate(x, {.size = Shape{5, 2}, .mode = "bilinear"});
  builder.add_output("sampled", grid_sample(x, resized, 2, "zeros", false));
  const Tensor boxes = reshape(x, {1, -1, 4});
  builder.add_output("chosen",
                     non_max_suppression(boxes, false, unsqueeze(sum(boxes, {2}), 0), 3, 0.5, 0));

  const Tensor lengths = tensor<int64_t>({3});
  const Tensor rotated = rotary_embedding(rms_norm(x, {8}, ones({8}), 1e-5), ones({1, 4}),
                                          ones({1, 4}), zeros({1, 3}), false);
  const Tensor cache = extend_cache(x, rotated, lengths, 5);
  builder.add_output("cached", cached_attention(x, cache, cache, lengths, {}));
  builder.add_output(
      "blocks",
      block_matmul(x, pack_block_weights(ones({2, 8}, DType::uint8), ones({2, 1}), 8, 4, 16), {},
                   true));

  builder.add_output("lowest", min_max(x)[0]);
  const Tensor bytes = cast(x, DType::uint8);
  builder.add_output("exact", matmul(bytes, transpose(bytes, -2, -1)));
  const auto sums_of = [&](const Tensor& packed, int64_t channels, const Attrs& attrs) {
    return quantized_gemm({.x = bytes,
                           .packed = cast(packed, DType::int8),
                           .bias = zeros({channels}),
                           .gives_sums = true},
                          attrs);
  };
  Attrs window = to_attrs(same);
  window.set("groups", int64_t{1});
  builder.add_output("row sums", sums_of(pack_matmul_weights(ones({8, 8})), 8, {}));
  builder.add_output("window sums", sums_of(pack_conv_weights(ones({4, 4, 3, 3}), 1), 4, window));
  return builder.finish();
}

TEST(OmFormat, EveryCompositeThatTheCompilerWritesKeepsItsKernel) {
  std::set<std::string> seen;
  const Path path = fuzz::scratch("composites.om");
  for (const Precision precision : {Precision::fp32, Precision::bf16, Precision::dynamic_int8}) {
    write_om(build(network_of_composites(), precision, {}, {}).graph, path);
    expect_known_operators(read_om(map_file(path)), seen);
  }
  for (const Op* op : registered_ops()) {
    EXPECT_TRUE(op->body == nullptr || op->kernel == nullptr || op->is_inlined ||
                seen.contains(std::string(op->name)))
        << "add " << op->name << " to network_of_composites";
  }
}

}  // namespace
}  // namespace upslope
