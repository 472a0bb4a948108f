#include "ops/dispatch/op.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/limits.h"
#include "core/meta_device.h"
#include "core/shortcuts.h"
#include "kernels/cpu/simd/targets.h"
#include "kernels/gpu/kernels.h"

namespace upslope {
namespace {

std::map<std::string_view, const Op*>& registry() {
  static std::map<std::string_view, const Op*> ops;
  return ops;
}

}  // namespace

OpRegistration::OpRegistration(std::initializer_list<const Op*> ops) {
  for (const Op* op : ops) {
    if (!registry().emplace(op->name, op).second) fail("two operators are named {}", op->name);
  }
}

const Op* find_op(std::string_view name) {
  const auto found = registry().find(name);
  return found == registry().end() ? nullptr : found->second;
}

std::vector<const Op*> registered_ops() {
  std::vector<const Op*> ops;
  ops.reserve(registry().size());
  for (const auto& [name, op] : registry()) ops.push_back(op);
  return ops;
}

std::string label_of(const Op& op, const Attrs& attrs) {
  return op.label != nullptr ? op.label(attrs) : std::string(op.name);
}

void check_input_count(const Op& op, size_t count) {
  if (count < op.min_inputs) {
    fail("{}: needs at least {} tensor(s), but got {}", op.name, op.min_inputs, count);
  }
  if (count > op.max_inputs) {
    fail("{}: takes at most {} tensor(s), but got {}", op.name, op.max_inputs, count);
  }
}

TensorTypes infer_types(const Op& op, std::span<const TensorType> inputs, const Attrs& attrs) {
  check_input_count(op, inputs.size());
  TensorTypes outputs = op.shape_rule(inputs, attrs);
  for (const TensorType& output : outputs) {
    check_rank(output.shape.size());
    if (std::ranges::any_of(output.shape, [](Dim dim) { return surely_less(dim, 0); })) {
      fail("{}: the shape {} has a negative size", op.name, output.shape);
    }
  }
  return outputs;
}

Operands lay_out_operands(const Op& op, Layouts inputs, const Attrs& attrs) {
  TensorTypes types;
  for (const Layout& input : inputs) types.push_back(input.type());
  Operands operands{std::move(inputs), {}};
  for (const TensorType& type : infer_types(op, types, attrs)) {
    const Ints sizes = to_sizes(type.shape);
    operands.outputs.push_back(
        op.output_order == nullptr
            ? contiguous_layout(type.dtype, sizes)
            : dense_layout(type.dtype, sizes, op.output_order(operands.inputs, sizes, attrs)));
  }
  return operands;
}

std::optional<SlicedCall> slice_by_rows(std::span<const TensorType>, const Attrs& attrs,
                                        const Shape& output, const AxisSlice& slice) {
  if (slice.axis + 1 == std::ssize(output)) return std::nullopt;
  return SlicedCall{.attrs = attrs};
}

KernelPtr prepare_kernel(const Op& op, const Operands& operands, const Attrs& attrs) {
  cpu::check_target_setting();
  check_shortcut_setting();
  if (operands.gpu == &meta_device() ||
      std::ranges::all_of(operands.outputs, [](const Layout& out) { return out.count() == 0; })) {
    return kernel_of([](const Launch&) {});
  }
  if (operands.gpu == nullptr) return op.kernel(operands, attrs);
  KernelPtr kernel = op.has_gpu_kernel ? op.kernel(operands, attrs) : nullptr;
  if (kernel || op.body != nullptr) return kernel;
  return gpu::through_cpu(op.kernel({operands.inputs, operands.outputs}, attrs), operands);
}

}  // namespace upslope
