// The operator behind nn's recurrent layers and their cells.
#include <map>

#include "bindings/operators.h"
#include "graph/recurrent_loop.h"

namespace upslope::python {
namespace {

RecurrentCell recurrent_cell(const std::string& mode, const std::vector<OptionalTensor>& weights) {
  using Kind = RecurrentCell::Kind;
  static const std::map<std::string, Kind> kinds{
      {"RNN_TANH", Kind::tanh}, {"RNN_RELU", Kind::relu}, {"LSTM", Kind::lstm}, {"GRU", Kind::gru}};
  if (!kinds.contains(mode)) fail("there is no recurrent cell '{}'", mode);
  if (weights.size() != 5 || !weights[0] || !weights[1])
    fail("a recurrent layer needs its weight_ih and weight_hh");
  return {kinds.at(mode),           or_undefined(weights[0]), or_undefined(weights[1]),
          or_undefined(weights[2]), or_undefined(weights[3]), or_undefined(weights[4])};
}

std::vector<Tensor> run_recurrent_layer(const std::string& mode,
                                        const std::vector<OptionalTensor>& weights, const Tensor& x,
                                        const std::vector<Tensor>& state, const Shape& batch_sizes,
                                        bool is_reversed) {
  const RecurrentCell cell = recurrent_cell(mode, weights);
  const Tensors start(state.begin(), state.end());
  EagerTracer* const exporter = eager_tracer();
  const Tensors results = exporter != nullptr && batch_sizes.empty() && !x.dim(0).is_number()
                              ? export_recurrent_loop(*exporter, cell, x, start, is_reversed)
                              : recurrent_layer(cell, x, start, {batch_sizes, is_reversed});
  return {results.begin(), results.end()};
}

}  // namespace

void define_recurrent(Scopes& scopes) {
  using namespace nb::literals;
  scopes.functions.def(
      "_recurrent_layer", run_recurrent_layer, "mode"_a, "weights"_a, "input"_a, "state"_a,
      "batch_sizes"_a, "reverse"_a,
      "Runs one direction of one layer, and returns its output and then its last state.");
}

}  // namespace upslope::python
