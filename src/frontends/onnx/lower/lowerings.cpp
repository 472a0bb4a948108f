#include "frontends/onnx/lower/lowerings.h"

#include "frontends/onnx/import/import.h"
#include "frontends/onnx/lower/casts.h"

namespace upslope {
namespace onnx {
namespace {

constexpr std::pair<const char*, void (*)(Lowerings&)> kFamilies[] = {
    {"Activations", add_activation_lowerings},
    {"Arithmetic and logic", add_elementwise_lowerings},
    {"Attention", add_attention_lowerings},
    {"Casts", add_cast_lowerings},
    {"Control flow", add_control_lowerings},
    {"Convolution and pooling", add_window_lowerings},
    {"Creation", add_creation_lowerings},
    {"Experimental, before opset 10", add_experimental_lowerings},
    {"Indexing", add_indexing_lowerings},
    {"Normalisation", add_normalization_lowerings},
    {"Products and losses", add_gemm_lowerings},
    {"Quantisation", add_quantization_lowerings},
    {"Random numbers", add_random_lowerings},
    {"Recurrent layers", add_recurrent_lowerings},
    {"Reductions", add_reduction_lowerings},
    {"Resampling", add_resampling_lowerings},
    {"Selection", add_selection_lowerings},
    {"Sequences and optionals", add_container_lowerings},
    {"Shapes", add_shape_lowerings},
    {"Signals", add_signal_lowerings},
    {"ONNX Runtime's own", add_microsoft_lowerings},
    {"ONNX Runtime's own, quantised", add_microsoft_quantized_lowerings},
    {"ONNX Runtime's own, quantised in blocks", add_block_quantized_lowerings},
};

// These store their weights in blocks of 4, 8 or 16 channels, and the file does not say which.
void add_blocked_layout_refusals(Lowerings& table) {
  for (const std::string name : {"AveragePool", "Conv", "GlobalAveragePool", "GlobalMaxPool",
                                 "MaxPool", "ReorderInput", "ReorderOutput", "Upsample"}) {
    table["com.microsoft.nchwc." + name] = [](const Node&) -> Outputs {
      fail(
          "com.microsoft.nchwc operators are not supported, since their layout depends on the CPU "
          "on which ONNX Runtime saved the model; use the original, or save it with "
          "graph_optimization_level = ORT_ENABLE_EXTENDED");
    };
  }
}

}  // namespace

const Lowerings& lowerings() {
  static const Lowerings table = [] {
    Lowerings all;
    for (const auto& [title, add] : kFamilies) add(all);
    add_blocked_layout_refusals(all);
    pass_on_narrow_types(all);
    return all;
  }();
  return table;
}

}  // namespace onnx

std::map<std::string, std::vector<std::string>> onnx_operators() {
  std::map<std::string, std::vector<std::string>> names;
  for (const auto& [title, add] : onnx::kFamilies) {
    onnx::Lowerings family;
    add(family);
    for (const auto& [name, lowering] : family) names[title].push_back(name);
  }
  return names;
}

}  // namespace upslope
