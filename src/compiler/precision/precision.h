// The passes that lower a model's precision. api/build.cpp calls them in order. Each covers the
// whole model, with the bodies of its loops and ifs.
//
// They start from a simplified graph, in which each GEMM with constant weights is one fused node.
//
//   fp16          stores the weights as float16. The arithmetic stays float32.
//   bf16          multiplies bfloat16 inputs by bfloat16 weights, and accumulates in float32.
//   int8-dynamic  multiplies uint8 inputs by int8 weights, and accumulates in int32. Each row of
//                 the input gets its scale as the model runs.
//   int8          is the same, but each input has one scale and zero point, which calibration fixes
//                 beforehand. That also lets activations stay 8-bit between convolutions.
//   int4 and      store the weights of matmuls and embeddings in blocks (block_search.h), and round
//   int8-weights  each group of a matmul's input to int8 as the model runs. Filters are stored as
//                 int8, and their arithmetic stays float32.
//
// A quantized number q stands for (q - zero point) * scale. Weights have a scale for each output
// channel, and a zero point of 0. ops/gemm/quantized.h has the arithmetic.
//
// Calibration (api/calibration.h) runs the float32 model on samples, and measures two things:
//
//   1. The range of each activation that will be quantized, which gives its scale and zero point.
//   2. A bias correction for each GEMM. Rounding the weights changes the result by x * (w - rounded
//      w). Few inputs average zero, so that error has a mean, which is added to the bias.
//
// A body that the samples never reach has neither, so its GEMMs are quantized dynamically.
//
// A model that arrives quantized needs none of this: see use_integer_gemms in compiler/passes.h.
#pragma once

#include "compiler/probes.h"

namespace upslope {

// The names of the nodes that must stay in float32.
using FloatLayers = std::set<std::string>;

// Adds the small convolutions that were quantized in the source, and that use_integer_gemms left in
// float32. No precision may round them again.
FloatLayers with_quantized_convolutions(const Graph& model, FloatLayers kept);

// The values that an activation took on the samples, less its outliers. Measuring starts from
// [0, 0], so that is also the range of an activation that the samples never reached.
struct ValueRange {
  double low = 0;
  double high = 0;
};

// What calibration has measured. The keys are values of the simplified model, in any of its graphs.
using Ranges = std::map<const Value*, ValueRange>;
using BiasCorrections = std::map<const Value*, Tensor>;  // by the GEMM's output

// The activations of this one graph whose ranges to_int8 needs.
std::vector<ValueId> values_to_calibrate(const Graph& graph, const FloatLayers& kept);

// The model with a probe for each GEMM that to_int8 will quantize. Each time that the GEMM runs,
// `observe` gets its output Value, and the mean error by channel that rounding its weights causes.
using ErrorObserver = std::function<void(const Value& output, const Tensor& mean_error)>;
Graph probe_rounding_errors(const Graph& model, const FloatLayers& kept, Probes& probes,
                            const ErrorObserver& observe);

struct Int8Model {
  Graph graph;
  std::set<std::string> uncalibrated_layers;  // the GEMMs that fell back to dynamic quantization
};

// These five come between simplify and fuse.
Int8Model to_int8(const Graph& model, const Ranges& ranges, const BiasCorrections& corrections,
                  const FloatLayers& kept);
// Quantizes matmuls only.
Graph to_dynamic_int8(const Graph& model, const FloatLayers& kept);
// Stores each large embedding table as int8, with a scale for each row.
Graph quantize_embeddings(const Graph& model, const FloatLayers& kept);
Graph to_bfloat16(const Graph& model, const FloatLayers& kept);
// `bits` is 4 or 8.
Graph to_block_weights(const Graph& model, int64_t bits, const FloatLayers& kept);

// Whether a lookup's table, which may be undefined, is large enough to be worth quantizing.
bool is_embedding(const Tensor& table);

// These three come after fuse. The first stores the weights of convolutions as int8.
Graph to_int8_filters(const Graph& model, const FloatLayers& kept);
// Stores packed weights and embedding tables as float16.
Graph to_float16_weights(const Graph& model, const FloatLayers& kept);
// Rounds each node's result to float16 and back, to preview an NPU's float16 arithmetic.
Graph round_results_to_float16(const Graph& model, const FloatLayers& kept);

// The key in Graph::origin that holds "SCALE ZERO_POINT" for a uint8 value that has taken over the
// name of a float32 one. Inside a body, the name starts with its scope (compiler/bodies.h).
inline std::string quantization_key(const std::string& name) { return "quantized:" + name; }

}  // namespace upslope
