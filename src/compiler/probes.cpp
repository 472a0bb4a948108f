#include "compiler/probes.h"

#include <bit>

namespace upslope {
namespace {

// A kernel with no output would be skipped, so a probe has one that it never writes.
TensorType unused_output() { return {DType::boolean, {}}; }

KernelPtr make_kernel(const Operands& operands, const Attrs& attrs) {
  const auto* observer = std::bit_cast<const Probes::Observer*>(attrs.integer("observer"));
  return kernel_of([observer, layout = operands.inputs[0]](const Launch& launch) {
    (*observer)(borrow_tensor(launch.inputs[0].host(), layout, nullptr));
  });
}

// Its attribute is an address, so it must never be registered: a file could then name it.
const Op kProbeOp{
    .name = "probe",
    .shape_rule = [](std::span<const TensorType>,
                     const Attrs&) { return TensorTypes{unused_output()}; },
    .kernel = make_kernel,
    .can_fold = false,
};

}  // namespace

void Probes::add(Graph& graph, ValueId value, Observer observer) {
  observers_.push_back(std::move(observer));
  graph.values.push_back({.type = unused_output()});
  graph.nodes.push_back({.op_name = std::string(kProbeOp.name),
                         .op = &kProbeOp,
                         .attrs = {{"observer", std::bit_cast<int64_t>(&observers_.back())}},
                         .name = graph.values[value].name,
                         .inputs = {value},
                         .outputs = {static_cast<ValueId>(graph.values.size() - 1)}});
}

}  // namespace upslope
