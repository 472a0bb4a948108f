// A lowering turns one ONNX node into calls of Upslope's operators, which the importer's graph
// builder records. Each file of this folder adds one family of them to a table, by ONNX name.
#pragma once

#include <functional>
#include <map>

#include "frontends/onnx/lower/node.h"
#include "ops/dispatch/custom.h"

namespace upslope::onnx {

// Computes a node's outputs by calling Upslope's operators. It may leave out later outputs.
using Lowering = std::function<Outputs(const Node&)>;
using Lowerings = std::map<std::string, Lowering>;

// Each adds its family of ONNX operators.
void add_activation_lowerings(Lowerings& table);
void add_elementwise_lowerings(Lowerings& table);
void add_attention_lowerings(Lowerings& table);
void add_block_quantized_lowerings(Lowerings& table);
void add_container_lowerings(Lowerings& table);
void add_cast_lowerings(Lowerings& table);
void add_control_lowerings(Lowerings& table);
void add_window_lowerings(Lowerings& table);
void add_creation_lowerings(Lowerings& table);
void add_experimental_lowerings(Lowerings& table);
void add_indexing_lowerings(Lowerings& table);
void add_normalization_lowerings(Lowerings& table);
void add_gemm_lowerings(Lowerings& table);
void add_quantization_lowerings(Lowerings& table);
void add_random_lowerings(Lowerings& table);
void add_recurrent_lowerings(Lowerings& table);
void add_reduction_lowerings(Lowerings& table);
void add_resampling_lowerings(Lowerings& table);
void add_selection_lowerings(Lowerings& table);
void add_shape_lowerings(Lowerings& table);
void add_signal_lowerings(Lowerings& table);
void add_microsoft_lowerings(Lowerings& table);
void add_microsoft_quantized_lowerings(Lowerings& table);

// All of them, by their full names.
const Lowerings& lowerings();

// Whether that input of the operator may be a sequence, or an optional that holds nothing.
bool takes_container(const std::string& op, size_t input);

Outputs lower_custom(const Node& node, const proto::NodeProto& source,
                     const CustomOperators::value_type& op, Tracer& graph);

// For a lowering that returns its one output.
template <typename Lower>
Lowering one_output(Lower lower) {
  return [lower = std::move(lower)](const Node& node) { return Outputs{{lower(node)}}; };
}

}  // namespace upslope::onnx
