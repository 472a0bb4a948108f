#include "ops/movement/in_place.h"

#include <algorithm>

#include "core/jit_tracer.h"
#include "kernels/cpu/movement/indexing.h"
#include "ops/dispatch/launch.h"

namespace upslope {
namespace {

Layouts layouts_of(TensorSpan tensors) {
  Layouts layouts;
  for (const Tensor& tensor : tensors) layouts.push_back(layout_of(tensor));
  return layouts;
}

}  // namespace

bool can_index_in_place(TensorSpan tensors) {
  return tracer() == nullptr && jit_tracer() == nullptr &&
         std::ranges::all_of(tensors, [](const Tensor& tensor) {
           return !is_traced(tensor) && is_cpu(device_of(tensor));
         });
}

void scatter_in_place(const Scatter& scatter) {
  const Operands operands =
      lay_out_operands(kScatterOp, layouts_of(scatter.inputs), scatter.attrs());
  if (operands.outputs[0].count() == 0) return;
  launch_into(*cpu::prepare_scatter_in_place(operands.inputs, scatter.combine), scatter.inputs, {},
              cpu_device());
}

Tensor take_slices(const Tensor& source, TensorSpan indices) {
  Tensors inputs{source};
  inputs.append(indices.begin(), indices.end());
  const Operands operands = lay_out_operands(kGatherOp, layouts_of(inputs), {});
  return launch(*cpu::prepare_take(operands), inputs, operands.outputs, cpu_device())[0];
}

}  // namespace upslope
