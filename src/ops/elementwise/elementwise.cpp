#include "ops/elementwise/elementwise.h"

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/gpu/kernels.h"
#include "ops/dispatch/devices.h"
#include "ops/dispatch/long_kernel.h"
#include "ops/elementwise/deferred_call.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

TensorTypes shape_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  return {{attrs.get<DType>("dtype"),
           program_shape(*attrs.get<ProgramPtr>("program"), inputs, attrs.get<DType>("compute"))}};
}

// Following the first full-size input keeps a channels-last network channels-last.
Ints follow_input(std::span<const Layout> inputs, const Ints& sizes, const Attrs& attrs) {
  if (!attrs.has("contiguous")) {
    for (const Layout& input : inputs) {
      if (input.sizes == sizes && std::ranges::count(input.strides, 0) == 0) {
        return axis_order(input);
      }
    }
  }
  return axis_range(0, std::ssize(sizes));
}

KernelPtr make_kernel(const Operands& operands, const Attrs& attrs) {
  if (operands.gpu != nullptr)
    return gpu::prepare_elementwise(*attrs.get<ProgramPtr>("program"), attrs.get<DType>("compute"),
                                    operands);
  return std::make_unique<cpu::ElementwiseKernel>(attrs.get<ProgramPtr>("program"),
                                                  attrs.get<DType>("compute"), operands.inputs,
                                                  operands.outputs[0]);
}

// The fast path for small tensors, where making attributes and preparing a kernel would cost more
// than the arithmetic. It applies if each operand is a "list": a run of elements with one stride.
constexpr int64_t kMaxListElements = 1024;

// The operand's stride as a list, in the row-major order of the result `whole`; none if it is not
// one.
[[gnu::always_inline]] inline std::optional<int64_t> list_stride(const TensorImpl& operand,
                                                                 const Layout& whole) {
  const Layout& layout = operand.layout;
  if (operand.trace != 0 || !operand.storage->is_on_cpu()) return std::nullopt;
  if (layout.sizes.empty()) return 0;
  if (layout.rank() == 1 && whole.rank() == 1 && layout.sizes[0] == whole.sizes[0])
    return layout.strides[0];
  if (layout.sizes != whole.sizes) return std::nullopt;
  return layout.is_contiguous() ? std::optional(1) : std::nullopt;
}

// Whether the fast path applies. If so, `tiles` and `dtypes` describe the operands.
bool find_lists(TensorSpan operands, const Layout& whole, cpu::Tiles& tiles, cpu::DTypes& dtypes) {
  for (const Tensor& operand : operands) {
    const TensorImpl& impl = operand.impl();
    const std::optional<int64_t> stride = list_stride(impl, whole);
    if (!stride) return false;
    tiles.push_back({(impl.storage->address() + impl.offset).host(), 0, *stride});
    dtypes.push_back(impl.layout.dtype);
  }
  return whole.count() <= kMaxListElements;
}

void run_over_lists(const Program& program, DType compute, const cpu::Tiles& tiles,
                    const cpu::DTypes& dtypes, const Tensor& output, int64_t output_stride) {
  const Layout& layout = output.impl().layout;
  const int64_t count = layout.count();
  if (count == 0) return;
  cpu::Registers registers;
  cpu::Evaluator(program, compute, dtypes, layout.dtype)
      .run(tiles.data(), {address_of(output).host(), 0, output_stride}, 1, count, registers);
}

// Undefined unless the fast path applies.
Tensor compute_over_lists(const ProgramPtr& program, TensorSpan inputs, DType compute,
                          DType dtype) {
  const auto rank_of = [](const Tensor& input) { return input.impl().layout.rank(); };
  const Layout& whole = std::ranges::max_element(inputs, {}, rank_of)->impl().layout;
  cpu::Tiles tiles;
  cpu::DTypes dtypes;
  if (!find_lists(inputs, whole, tiles, dtypes) || eager_tracer() != nullptr ||
      jit_tracer() != nullptr) {
    return {};
  }
  program->check_domain(compute);
  Tensor output = allocate_tensor(contiguous_layout(dtype, whole.sizes));
  inherit_independence(output, inputs);
  run_over_lists(*program, compute, tiles, dtypes, output, 1);
  return output;
}

// Ranks bools below integers, and those below floats.
int kind_of(DType dtype) {
  if (is_floating(dtype)) return 2;
  return dtype == DType::boolean ? 0 : 1;
}

}  // namespace

const Op kElementwiseOp{
    .name = "elementwise",
    .max_inputs = Program::kMaxInstructions,
    .shape_rule = shape_rule,
    .kernel = make_kernel,
    .output_order = follow_input,
    .label = [](const Attrs& attrs) { return attrs.get<ProgramPtr>("program")->name(); },
    .has_gpu_kernel = true,
    .slice_rule = [](std::span<const TensorType>, const Attrs& attrs, const Shape&,
                     const AxisSlice&) { return std::optional(SlicedCall{.attrs = attrs}); },
    .can_overwrite = [](const Attrs&, size_t, size_t) { return true; },
};
static const OpRegistration kRegistration{&kElementwiseOp};

Shape program_shape(const Program& program, std::span<const TensorType> inputs, DType compute) {
  if (program.input_count() != std::ssize(inputs) || compute != compute_type(compute)) {
    fail("{}: the program does not fit its {} inputs of {}", program.name(), inputs.size(),
         compute);
  }
  program.check_domain(compute);
  Shape shape = inputs[0].shape;
  for (const TensorType& input : inputs.subspan(1)) {
    shape = broadcast_shapes(program.name(), shape, input.shape);
  }
  return shape;
}

Tensor elementwise(const ProgramPtr& program, TensorSpan inputs, DType compute, DType dtype) {
  Tensor output = compute_over_lists(program, inputs, compute, dtype);
  if (!output.defined()) {
    if (Tensor target = DeferralScope::offer(program, inputs, compute, dtype); target.defined())
      return target;
    output = std::move(call_unrecorded(
        kElementwiseOp, inputs, {{"program", program}, {"compute", compute}, {"dtype", dtype}})[0]);
  }
  if (is_floating(dtype) && is_recorded(inputs)) {
    recorder().record_elementwise(program, compute, inputs, output);
  }
  return output;
}

Tensor elementwise(const ProgramPtr& program, TensorList inputs, DType dtype) {
  return elementwise(program, inputs, compute_type(dtype), dtype);
}

Attrs contiguous_copy_attrs(DType dtype) {
  return {{"program", identity_program()},
          {"compute", compute_type(dtype)},
          {"dtype", dtype},
          {"contiguous", int64_t{1}}};
}

bool is_plain_copy(const Op& op, TensorSpan inputs, const Attrs& attrs) {
  return &op == &kElementwiseOp && inputs.size() == 1 &&
         attrs.get<ProgramPtr>("program")->is_identity() &&
         attrs.get<DType>("dtype") == inputs[0].dtype();
}

DType result_type(TensorSpan tensors) {
  DType shaped = DType::boolean;
  DType scalar = DType::boolean;
  DType number = DType::boolean;
  for (const Tensor& tensor : tensors) {
    const TensorImpl& impl = tensor.impl();
    DType& tier = impl.is_number ? number : (impl.layout.sizes.empty() ? scalar : shaped);
    if (tier != impl.layout.dtype) tier = promote(tier, impl.layout.dtype);
  }
  const DType result = kind_of(scalar) > kind_of(shaped) ? scalar : shaped;
  if (kind_of(number) <= kind_of(result)) return result;
  return is_floating(number) ? DType::float32 : DType::int64;
}

void evaluate_into(const Tensor& target, const ProgramPtr& program, DType compute,
                   TensorSpan inputs) {
  if (JitTracer* jit = jit_tracer()) {
    const GradMode unrecorded(false);
    return jit->write(target, program->is_identity()
                                  ? inputs[0]
                                  : elementwise(program, inputs, compute, target.dtype()));
  }
  const Layout& layout = layout_of(target);
  cpu::Tiles tiles;
  cpu::DTypes dtypes;
  const std::optional<int64_t> stride = list_stride(target.impl(), layout);
  if (stride && find_lists(inputs, layout, tiles, dtypes)) {
    return run_over_lists(*program, compute, tiles, dtypes, target, *stride);
  }
  if (!target.impl().storage->is_on_cpu() || find_gpu(inputs) != nullptr) {
    return run_into(target, kElementwiseOp, inputs,
                    {{"program", program}, {"compute", compute}, {"dtype", layout.dtype}});
  }
  Layouts layouts;
  Addresses addresses;
  for (const Tensor& input : inputs) {
    layouts.push_back(layout_of(input));
    addresses.push_back(address_of(input));
  }
  const cpu::ElementwiseKernel kernel(program, compute, layouts, layout);
  const Address output = address_of(target);
  const LongKernelScope blocking(inputs, layout.count());
  kernel.run(addresses, output);
}

void overwrite(const Tensor& target, const Tensor& source) {
  evaluate_into(target, identity_program(), compute_type(source.dtype()), {&source, 1});
}

double Tensor::item() const {
  if (numel() != 1) fail("one value is needed, but the tensor has shape {}", shape());
  double value = 0;
  cpu::tile_copy(dtype(), DType::float64)(
      {address_of(mirror_on(cpu_device(), known(*this))).host(), 0, 0},
      {reinterpret_cast<std::byte*>(&value), 0, 0}, 1, 1);
  return value;
}

Tensor clone(const Tensor& x) { return elementwise(identity_program(), {x}, x.dtype()); }

Tensor contiguous(const Tensor& x) {
  EagerTracer* const eager = is_traced(x) ? eager_tracer() : nullptr;
  if (eager != nullptr ? eager->example_of(x).is_contiguous() : is_traced(x) || x.is_contiguous())
    return x;
  return call_one(kElementwiseOp, {x}, contiguous_copy_attrs(x.dtype()));
}

Tensor cast(const Tensor& x, DType dtype) {
  static const ProgramPtr program = make_program("cast", 1, Expr::input(0));
  if (x.dtype() == dtype && !x.impl().is_number) return x;
  // Widening is done in the wider type, which lets the cast fuse with what follows it.
  const bool widens =
      is_floating(dtype) && (!is_floating(x.dtype()) || item_size(dtype) > item_size(x.dtype()));
  return elementwise(program, {&x, 1}, compute_type(widens ? dtype : x.dtype()), dtype);
}

}  // namespace upslope
