#include "api/build.h"

#include <algorithm>

#include "api/compare.h"
#include "compiler/bodies.h"
#include "compiler/passes.h"

namespace upslope {
namespace {

constexpr int kReportedBatches = 8;
constexpr size_t kReportedLayers = 5;

// The layers that the user named, and all those inside a loop or an if that they named.
FloatLayers find_float_layers(const Graph& model, const FloatLayers& named) {
  FloatLayers layers;
  const auto add_all = [&](const Graph& graph, const std::string&) {
    for (const Node& node : graph.nodes) layers.insert(node.name);
  };
  visit_graphs(model, [&](const Graph& graph, const std::string&) {
    for (const Node& node : graph.nodes) {
      if (!named.contains(node.name)) continue;
      layers.insert(node.name);
      if (!is_control_flow(node)) continue;
      for (const Graph* body : node.bodies()) visit_graphs(*body, add_all);
    }
  });
  for (const std::string& name : named) {
    if (!layers.contains(name))
      fail("float_layers: the model has no layer '{}'; `upslope bench --profile` lists them", name);
  }
  return layers;
}

// Runs both builds on the first batches of samples, and says where and how far they differ.
std::string report_error(const Executable& exact, const Executable& lowered,
                         const Calibration& calibration) {
  Comparison comparison(lowered, exact);
  // Each error is averaged over the batches that reach the tensor.
  std::vector<TensorGap> gaps;
  std::vector<int> counts;
  int batches = 0;
  for_each_sample(calibration, exact.graph(), "comparing with fp32", [&](const Tensors& inputs) {
    const std::vector<TensorGap> latest = comparison.run(inputs, inputs);
    if (batches++ == 0) gaps = latest;
    counts.resize(gaps.size());
    for (size_t i = 0; i < gaps.size(); ++i) {
      if (latest[i].was_computed)
        gaps[i].rms_error += (latest[i].rms_error - gaps[i].rms_error) / ++counts[i];
    }
    return batches < kReportedBatches;
  });

  std::string text = fmt::format(
      "Error against fp32, as a share of its root mean square, on the first {} batch(es):\n",
      batches);
  for (const TensorGap& gap : gaps) {
    if (std::ranges::count(exact.graph().outputs, gap.name, &GraphOutput::name) > 0)
      text += fmt::format("  {:6.2f}%  output '{}'\n", 100 * gap.rms_error, gap.name);
  }
  text += "The layers at which it grows most, which float_layers can keep in fp32:\n";
  for (const auto& [growth, gap] : worst_layers(gaps, kReportedLayers))
    text += fmt::format("  {:+6.2f}%  {} ({})\n", 100 * growth, gap->node, gap->op);
  return text;
}

std::string report_uncalibrated(const std::set<std::string>& layers) {
  if (layers.empty()) return "";
  return fmt::format(
      "The samples never reach these layers, or give them only zeros, so their inputs are "
      "quantized dynamically:\n  {}\n",
      join(layers, "\n  "));
}

// From a simplified model to a fused one. Only int8 may begin the report.
Build lower_precision(const Graph& model, Precision precision, const Calibration& calibration,
                      const CustomOperators& custom) {
  const FloatLayers named = find_float_layers(model, calibration.float_layers);
  const FloatLayers kept = with_quantized_convolutions(model, named);
  if (precision == Precision::int8) {
    // The corrections come first, since they tell a weight that is not finite from a bad sample.
    const BiasCorrections corrections = measure_bias_corrections(calibration, model, kept, custom);
    const Ranges ranges = measure_ranges(calibration, model, kept, custom);
    const Int8Model quantized = to_int8(model, ranges, corrections, kept);
    return {.graph = fuse(quantize_embeddings(quantized.graph, kept)),
            .report = report_uncalibrated(quantized.uncalibrated_layers)};
  }
  if (precision == Precision::dynamic_int8)
    return {fuse(quantize_embeddings(to_dynamic_int8(model, kept), kept))};
  if (precision == Precision::bf16) return {fuse(to_bfloat16(model, kept))};
  if (precision == Precision::int4 || precision == Precision::int8_weights) {
    const int64_t bits = precision == Precision::int4 ? 4 : 8;
    return {to_int8_filters(fuse(to_block_weights(model, bits, kept)), kept)};
  }
  Graph fused = fuse(model);
  if (precision == Precision::half_preview) fused = round_results_to_float16(fused, named);
  return {to_float16_weights(fused, kept)};
}

}  // namespace

Precision precision_named(const std::string& name) {
  const std::map<std::string, Precision> known = {{"fp32", Precision::fp32},
                                                  {"fp16", Precision::fp16},
                                                  {"bf16", Precision::bf16},
                                                  {"int8", Precision::int8},
                                                  {"int8-dynamic", Precision::dynamic_int8},
                                                  {"int8-weights", Precision::int8_weights},
                                                  {"int4", Precision::int4}};
  if (!known.contains(name))
    fail(
        "the precision '{}' is not supported; the precisions are: fp32, fp16, bf16, int8, "
        "int8-dynamic, int8-weights, int4",
        name);
  return known.at(name);
}

Calibration calibration_of(const CompileOptions& options) {
  Calibration calibration = read_calibration(options.calibration);
  calibration.feeds = options.samples;
  return calibration;
}

Build build(Graph graph, Precision precision, const Calibration& calibration,
            const CustomOperators& custom) {
  if (precision == Precision::int8 && !calibration.has_samples()) {
    fail(
        "int8 needs samples to calibrate with, and there are none; give some, or use int8-dynamic");
  }
  if (precision == Precision::fp32) {
    if (calibration.has_samples())
      fail("fp32 needs no calibration; choose a lower precision, such as int8");
    return {optimize(std::move(graph))};
  }
  graph = simplify(std::move(graph));
  Build built = lower_precision(graph, precision, calibration, custom);
  if (calibration.has_samples()) {
    built.report +=
        report_error(runnable(fuse(graph), custom), runnable(built.graph, custom), calibration);
  }
  return built;
}

}  // namespace upslope
