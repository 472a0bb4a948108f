#pragma once

#include "frontends/onnx/attribute.h"
#include "graph/exporter.h"

namespace upslope {

// The bytes of an ONNX file. The graph must be as it was traced, before any fusion.
std::string export_onnx(const Graph& graph);

// Applies one ONNX operator, such as "Relu" or "com.example::Swish", to the exporter's proxies, as
// a Function's `symbolic` does. Pass an undefined tensor for an optional input that is left out.
Tensors apply_onnx_operator(Exporter& exporter, const std::string& name, TensorSpan inputs,
                            const onnx::Attributes& attributes, size_t output_count);

}  // namespace upslope
