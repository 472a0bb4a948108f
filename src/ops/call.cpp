#include "ops/call.h"

#include <algorithm>

#include "core/error.h"
#include "kernels/cpu/elementwise.h"

namespace upslope {
namespace {

thread_local Tracer* current_tracer = nullptr;

Tensor take_view(const Op& op, const Tensor& input, const Attrs& attrs) {
  const TensorType type = type_of(input);
  const Ints sizes = to_sizes(infer_types(op, {&type, 1}, attrs)[0].shape);
  check_sizes(sizes);
  if (std::optional<View> view = op.view(layout_of(input), sizes, attrs)) {
    const int64_t bytes = view->offset * static_cast<int64_t>(item_size(type.dtype));
    return tensor_over(input.impl().storage, std::move(view->layout), input.impl().offset + bytes);
  }
  const Tensor copy = empty(input.sizes(), input.dtype());
  overwrite(copy, input);
  return take_view(op, copy, attrs);
}

Tensors run_now(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  check_input_count(op, inputs.size());
  if (op.view != nullptr) return {take_view(op, inputs[0], attrs)};
  if (op.cpu_kernel == nullptr) return op.body(inputs, attrs);

  Layouts layouts;
  Addresses input_addresses;
  for (const Tensor& input : inputs) {
    layouts.push_back(layout_of(input));
    input_addresses.push_back(address_of(input));
  }
  Operands operands = lay_out_operands(op, std::move(layouts), attrs);
  const KernelPtr kernel = prepare_kernel(op, operands, attrs);
  if (!kernel) return op.body(inputs, attrs);

  Tensors outputs;
  Addresses output_addresses;
  for (Layout& layout : operands.outputs) {
    outputs.push_back(allocate_tensor(std::move(layout)));
    output_addresses.push_back(address_of(outputs.back()));
  }
  const Storage scratch(cpu_device(), kernel->scratch_bytes());
  kernel->run(
      {input_addresses, output_addresses, scratch.address(), cpu_device().default_stream()});
  return outputs;
}

}  // namespace

TracerScope::TracerScope(Tracer* tracer) : previous_(std::exchange(current_tracer, tracer)) {}

TracerScope::~TracerScope() { current_tracer = previous_; }

Tensors call(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  if (current_tracer != nullptr &&
      (std::ranges::any_of(inputs, is_traced) || attrs.has_named_sizes())) {
    return current_tracer->record(op, inputs, attrs);
  }
  return run_now(op, inputs, attrs);
}

void overwrite(const Tensor& target, const Tensor& source) {
  const Address from = address_of(source);
  cpu::make_copy(layout_of(source), layout_of(target)).run({&from, 1}, address_of(target));
}

}  // namespace upslope
