#include "ops/dispatch/devices.h"

#include <algorithm>
#include <unordered_map>

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "core/meta_device.h"
#include "core/threads.h"
#include "ops/dispatch/launch.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Generating a kernel's source takes longer than a small kernel runs, so each thread caches the
// calls that it has prepared.
struct PreparedCall {
  const Op* op = nullptr;
  Attrs attrs;
  Operands operands;
  KernelPtr kernel;
  bool is_in_place = false;
};

// `target` is the layout of an output that exists, or null.
const PreparedCall& prepare(Device& gpu, const Op& op, TensorSpan inputs, const Attrs& attrs,
                            const Layout* target) {
  constexpr size_t kMaxCachedCalls = 4096;
  thread_local std::unordered_multimap<size_t, PreparedCall> calls;
  Layouts layouts;
  size_t hash = std::hash<const void*>()(
      attrs.has("program") ? attrs.get<ProgramPtr>("program").get() : nullptr);
  for (const Tensor& input : inputs) {
    layouts.push_back(layout_of(input));
    for (const int64_t size : input.sizes()) hash = hash * 1000003 + size;
  }
  for (auto [entry, end] = calls.equal_range(hash); entry != end; ++entry) {
    const PreparedCall& call = entry->second;
    if (call.op == &op && call.operands.gpu == &gpu && call.operands.inputs == layouts &&
        call.attrs == attrs && call.is_in_place == (target != nullptr) &&
        (target == nullptr || call.operands.outputs[0] == *target)) {
      return call;
    }
  }
  if (calls.size() == kMaxCachedCalls) calls.clear();
  Operands operands =
      target != nullptr ? Operands{layouts, {*target}} : lay_out_operands(op, layouts, attrs);
  operands.gpu = &gpu;
  const BlockingScope compiling;
  KernelPtr kernel = prepare_kernel(op, operands, attrs);
  return calls
      .emplace(hash, PreparedCall{.op = &op,
                                  .attrs = attrs,
                                  .operands = std::move(operands),
                                  .kernel = std::move(kernel),
                                  .is_in_place = target != nullptr})
      ->second;
}

[[noreturn]] void refuse_mixed_devices(const Op& op, const Attrs& attrs, const Device& first,
                                       const Device& second) {
  fail("{}: the tensors are on different devices, {} and {}; move one with .to()",
       label_of(op, attrs), first.name(), second.name());
}

Device& device_for_tensors(const std::string& name) {
  return name == "meta" ? meta_device() : find_device(name);
}

Tensors to_device_body(TensorSpan inputs, const Attrs& attrs) {
  const Layout& layout = current_layout(inputs[0]);
  const auto [before, after] = extent_of(layout);
  const bool is_dense =
      static_cast<size_t>(before + after) == layout.bytes() && !layout.repeats_elements();
  const Tensor source = is_dense ? inputs[0] : contiguous(inputs[0]);
  const BlockingScope waiting(jit_tracer() == nullptr);
  return {mirror_on(device_for_tensors(attrs.get<std::string>("device")), source)};
}

}  // namespace

const Op kToDeviceOp{.name = "to", .body = to_device_body};

Tensor to_device(const Tensor& x, Device& device) {
  if (is_traced(x) || &device_of(x) == &device || eager_tracer() != nullptr) return x;
  return call_one(kToDeviceOp, {x}, {{"device", device.name()}});
}

Tensor to_device(const Tensor& x, const std::string& device) {
  return to_device(x, device_for_tensors(device));
}

Tensors copy_inputs_to(Device& gpu, const Op& op, TensorSpan inputs, const Attrs& attrs) {
  const GradMode unrecorded(false);
  const bool has_floats = std::ranges::any_of(
      inputs, [&](const Tensor& x) { return is_floating(x.dtype()) && &device_of(x) == &gpu; });
  Tensors moved;
  for (Tensor input : inputs) {
    if (&device_of(input) != &gpu) {
      // An expanded number has strides of 0 only.
      const bool is_single = std::ranges::count(current_layout(input).strides, 0) == input.rank();
      const bool is_index_or_mask =
          !is_floating(input.dtype()) && (has_floats || &op == &kGatherOp || &op == &kScatterOp);
      if (!is_cpu(device_of(input)) || !(is_single || is_index_or_mask))
        refuse_mixed_devices(op, attrs, gpu, device_of(input));
      // A plain number is float64, which not every GPU has.
      if (input.impl().is_number && attrs.has("compute"))
        input = cast(input, attrs.get<DType>("compute"));
    }
    moved.push_back(mirror_on(gpu, input));
  }
  return moved;
}

Tensors run_on(Device& gpu, const Op& op, TensorSpan given, const Attrs& attrs) {
  const Tensors inputs = copy_inputs_to(gpu, op, given, attrs);
  const PreparedCall& call = prepare(gpu, op, inputs, attrs, nullptr);
  if (!call.kernel) return op.body(inputs, attrs);
  return launch(*call.kernel, inputs, call.operands.outputs, gpu);
}

void run_into(const Tensor& target, const Op& op, TensorSpan given, const Attrs& attrs) {
  Device& device = device_of(target);
  if (attrs.get<ProgramPtr>("program")->is_identity() && &device_of(given[0]) != &device) {
    return overwrite(target, mirror_on(device, given[0]));
  }
  if (is_cpu(device)) refuse_mixed_devices(op, attrs, device, *find_gpu(given));
  const Tensors inputs = copy_inputs_to(device, op, given, attrs);
  const PreparedCall& call = prepare(device, op, inputs, attrs, &layout_of(target));
  if (call.kernel->falls_back())
    fail("{}: {} cannot do this in place", label_of(op, attrs), device.name());
  launch_into(*call.kernel, inputs, {&target, 1}, device);
}

}  // namespace upslope
