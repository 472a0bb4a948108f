#include "frontends/onnx/lower/lowerings.h"

#include "frontends/onnx/import/import.h"

namespace upslope {
namespace onnx {
namespace {

constexpr std::pair<const char*, void (*)(Lowerings&)> kFamilies[] = {
    {"Activations", add_activation_lowerings},
    {"Arithmetic and logic", add_elementwise_lowerings},
    {"Attention", add_attention_lowerings},
    {"Control flow", add_control_lowerings},
    {"Convolution and pooling", add_window_lowerings},
    {"Creation", add_creation_lowerings},
    {"Indexing", add_indexing_lowerings},
    {"Normalisation", add_normalization_lowerings},
    {"Products and losses", add_gemm_lowerings},
    {"Quantisation", add_quantization_lowerings},
    {"Recurrent layers", add_recurrent_lowerings},
    {"Reductions", add_reduction_lowerings},
    {"Resampling", add_resampling_lowerings},
    {"Selection", add_selection_lowerings},
    {"Sequences and optionals", add_container_lowerings},
    {"Shapes", add_shape_lowerings},
    {"Signals", add_signal_lowerings},
    {"ONNX Runtime's own", add_microsoft_lowerings},
};

}  // namespace

const Lowerings& lowerings() {
  static const Lowerings table = [] {
    Lowerings all;
    for (const auto& [title, add] : kFamilies) add(all);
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
