#include "ops/elementwise.h"

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/cpu/elementwise.h"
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

KernelPtr cpu_kernel(const Operands& operands, const Attrs& attrs) {
  return std::make_unique<cpu::ElementwiseKernel>(attrs.get<ProgramPtr>("program"),
                                                  attrs.get<DType>("compute"), operands.inputs,
                                                  operands.outputs[0]);
}

int kind_of(DType dtype) {
  if (is_floating(dtype)) return 2;
  return dtype == DType::boolean ? 0 : 1;
}

}  // namespace

const Op kElementwiseOp{
    .name = "elementwise",
    .most_inputs = Program::kMostInstructions,
    .shape_rule = shape_rule,
    .cpu_kernel = cpu_kernel,
    .output_order = follow_input,
    .label = [](const Attrs& attrs) { return attrs.get<ProgramPtr>("program")->name(); },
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
  return call(kElementwiseOp, inputs,
              {{"program", program}, {"compute", compute}, {"dtype", dtype}})[0];
}

Tensor elementwise(const ProgramPtr& program, const Tensors& inputs, DType dtype) {
  return elementwise(program, inputs, compute_type(dtype), dtype);
}

Attrs contiguous_copy_attrs(DType dtype) {
  return {{"program", identity_program()},
          {"compute", compute_type(dtype)},
          {"dtype", dtype},
          {"contiguous", int64_t{1}}};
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

double real_value(const Tensor& x) {
  if (x.numel() != 1) fail("one value is needed, but the tensor has shape {}", x.shape());
  double value = 0;
  cpu::tile_copy(x.dtype(), DType::float64)({address_of(x).host(), 0, 0},
                                            {reinterpret_cast<std::byte*>(&value), 0, 0}, 1, 1);
  return value;
}

Tensor clone(const Tensor& x) { return elementwise(identity_program(), {x}, x.dtype()); }

Tensor contiguous(const Tensor& x) {
  if (is_traced(x) || x.is_contiguous()) return x;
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
