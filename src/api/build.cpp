#include "api/build.h"

#include <algorithm>
#include <cmath>

#include "api/compare.h"
#include "compiler/passes.h"

namespace upslope {
namespace {

constexpr int kReportedBatches = 8;
constexpr size_t kReportedLayers = 5;

Graph runnable(Graph graph, const CustomOperators& custom) {
  bind_custom_operators(graph, custom);
  return graph;
}

void check_float_layers(const Graph& graph, const FloatLayers& layers) {
  for (const std::string& name : layers) {
    if (std::ranges::count(graph.nodes, name, &Node::name) == 0)
      fail("float_layers: the model has no layer '{}'; `upslope bench --profile` lists them", name);
  }
}

std::string report_error(const Graph& exact, const Graph& lowered, const Calibration& calibration) {
  const Comparison comparison(Executable(lowered, cpu_device(), 0),
                              Executable(exact, cpu_device(), 0));
  std::vector<TensorGap> gaps;
  int batches = 0;
  for_each_sample(calibration, exact, "comparing with fp32", [&](const Tensors& inputs) {
    const std::vector<TensorGap> more = comparison.run(inputs, inputs);
    if (batches++ == 0) gaps = more;
    for (size_t i = 0; i < gaps.size(); ++i)
      gaps[i].rms_error += (more[i].rms_error - gaps[i].rms_error) / batches;
    return batches < kReportedBatches;
  });

  std::string text = fmt::format(
      "Error against fp32, as a share of its root mean square, on the first {} batch(es):\n",
      batches);
  for (const TensorGap& gap : gaps) {
    if (std::ranges::count(exact.outputs, gap.name, &GraphOutput::name) > 0)
      text += fmt::format("  {:6.2f}%  output '{}'\n", 100 * gap.rms_error, gap.name);
  }
  text += "The layers at which it grows most, which float_layers can keep in fp32:\n";
  for (const auto& [growth, gap] : worst_layers(gaps, kReportedLayers))
    text += fmt::format("  {:+6.2f}%  {} ({})\n", 100 * growth, gap->node, gap->op);
  return text;
}

}  // namespace

Precision precision_named(const std::string& name) {
  const std::map<std::string, Precision> known = {{"fp32", Precision::fp32},
                                                  {"fp16", Precision::fp16},
                                                  {"bf16", Precision::bf16},
                                                  {"int8", Precision::int8},
                                                  {"int8-dynamic", Precision::dynamic_int8}};
  if (!known.contains(name))
    fail(
        "the precision '{}' is not supported; the precisions are: fp32, fp16, bf16, int8, "
        "int8-dynamic",
        name);
  return known.at(name);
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
  const FloatLayers& kept = calibration.float_layers;
  check_float_layers(graph, kept);
  Graph lowered;
  if (precision == Precision::int8) {
    const Graph probes = runnable(rounding_losses(graph, kept), custom);
    const auto ranges =
        measure_ranges(calibration, runnable(graph, custom), values_to_calibrate(graph, kept));
    const Tensors losses = mean_outputs(calibration, probes, "correcting biases");
    lowered = fuse(quantize_embeddings(to_int8(graph, ranges, losses, kept), kept));
  } else if (precision == Precision::dynamic_int8) {
    lowered = fuse(quantize_embeddings(to_dynamic_int8(graph, kept), kept));
  } else if (precision == Precision::bf16) {
    lowered = fuse(to_bfloat16(graph, kept));
  } else {
    lowered = fuse(graph);
    if (precision == Precision::half_preview) lowered = round_results_to_half(lowered, kept);
    lowered = halve_weights(lowered, kept);
  }
  if (!calibration.has_samples()) return {lowered};
  return {lowered,
          report_error(runnable(fuse(graph), custom), runnable(lowered, custom), calibration)};
}

}  // namespace upslope
