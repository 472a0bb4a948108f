// Chooses between a thin product and the GEMM driver. For the driver, it turns a matmul's layouts
// into a TiledProblem, and chooses whether to pack the weights.
#include "kernels/cpu/gemm/matmul.h"

#include <cmath>

#include "core/dtype.h"
#include "kernels/cpu/gemm/bfloat16_matmul.h"
#include "kernels/cpu/gemm/float_gemm.h"
#include "kernels/cpu/gemm/matrix_rows.h"
#include "kernels/cpu/gemm/thin.h"
#include "kernels/cpu/movement/copy_list.h"

namespace upslope::cpu {
namespace {

// Elements more than a page (1024 floats) apart are better copied than read in place.
bool is_near(int64_t stride) { return std::abs(stride) <= 1024; }

// `weight_index` has the batch axes along which the weights may differ. They are packed, unless
// `weight_k_stride` gives the distance between their rows.
KernelPtr prepare_gemm(const Operands& operands, const Layout& weight_index, ProgramPtr program,
                       Staging& staging, std::optional<int64_t> weight_k_stride = {},
                       bool has_constant_weights = false) {
  const Layout& output = operands.outputs[0];
  const DType compute = compute_type(output.dtype);
  const auto item = static_cast<int64_t>(item_size(compute));
  Layout input = operands.inputs[0];
  const int64_t k = input.sizes.back();
  const int64_t k_stride = input.strides.back();
  if (input.dtype != compute || (k > 1 && (weight_k_stride ? !is_near(k_stride) : k_stride != 1))) {
    input = staging.copy_input(0, input, contiguous_layout(compute, input.sizes));
  }
  auto rows = std::make_unique<MatrixRows>(input, weight_index, output);
  const TiledProblem problem{.op = weight_k_stride ? TileOp::strided_gemm : TileOp::gemm,
                             .dtype = compute,
                             .groups = rows->groups(),
                             .m = output.count() / output.sizes.back() / rows->groups(),
                             .n = output.sizes.back(),
                             .k = k,
                             .groups_are_stacked = true,
                             .input_k_stride = input.strides.back() * item,
                             .weight_k_stride = weight_k_stride.value_or(0) * item};
  const Epilogue epilogue(std::move(program), problem, operands, axis_range(0, output.rank()),
                          staging);
  return staging.around(
      prepare_float_gemm(problem, std::move(rows), epilogue, has_constant_weights));
}

bool multiplies_pairs(DType dtype) { return dtype == DType::bfloat16 && has_bfloat16_products(); }

// What the driver's steps take for one type of element.
struct StepCycles {
  double multiply;   // a vector of sums by one k
  double store;      // a vector
  double pack;       // an element of the weights
  double read;       // an element of the input, to convert it
  double transpose;  // the same, if its rows are not contiguous
};

// How long the driver takes with `groups` matrices of weights, by a fit like thin_plan.cpp's.
double driver_cycles(const Operands& operands, int64_t groups, bool packs, bool transposes) {
  const Layout& input = operands.inputs[0];
  const Layout& output = operands.outputs[0];
  const StepCycles steps = multiplies_pairs(output.dtype)   ? StepCycles{0.35, 3, 0.35, 0, 0.5}
                           : output.dtype == DType::float32 ? StepCycles{0.75, 4, 0.7, 0, 0.75}
                           : output.dtype == DType::float64 ? StepCycles{0.75, 4, 1.3, 0, 1.5}
                                                            : StepCycles{0.75, 12, 0.9, 0.4, 1};
  const int64_t lanes = microkernels(TileOp::gemm, compute_type(output.dtype)).lanes;
  const int64_t n = output.sizes.back();
  const int64_t rows = output.count() / n;
  const auto k = static_cast<double>(input.sizes.back());
  const auto vectors = static_cast<double>(ceil_div(n, lanes));
  const int ragged = n % lanes == 0 ? 0 : 5;
  const double row = vectors * (k * steps.multiply + steps.store) + 0.15 * k + ragged;
  // Weights that are read in place come a strip at a time, which defeats the prefetcher.
  const double packing =
      packs ? (k * steps.pack + 1) * round_up(n, kPanelWidth) + k * ragged : 1.5 * k * vectors;
  // Weights take longer to load than one row takes to use them.
  const double group = 300 + packing + 1.3 * k * vectors;
  return 5000 + groups * group + rows * row +
         (transposes ? steps.transpose : steps.read) * input.count();
}

bool has_rows(const Layout& input) { return input.strides.back() == 1 || input.sizes.back() == 1; }

// One panel is just a matrix whose rows lie 16 apart, so a thin product can read it. The epilogue
// is then a pass of its own, over what is a small output.
KernelPtr prepare_thin_panel(const Operands& operands, const ProgramPtr& epilogue) {
  const Layouts& inputs = operands.inputs;
  const Layout& output = operands.outputs[0];
  const Layout& packed = inputs[1];
  // Between the two passes, a 16-bit output would be rounded.
  const bool rounds_twice = output.dtype != compute_type(output.dtype) && !epilogue->is_identity();
  if (packed.sizes[1] != 1 || inputs[0].count() == 0 || rounds_twice ||
      inputs[2].dtype != output.dtype)
    return nullptr;
  const Layout weights{
      packed.dtype, {packed.sizes[2], output.sizes.back()}, {packed.strides[2], packed.strides[3]}};
  KernelPtr product = prepare_thin_product({{inputs[0], weights, inputs[2]}, {output}},
                                           driver_cycles(operands, 1, false, !has_rows(inputs[0])));
  if (!product || epilogue->is_identity()) return product;
  Layouts further{output};
  further.append(inputs.begin() + 3, inputs.end());
  const size_t scratch_bytes = product->scratch_bytes();
  return kernel_of(
      [product = std::move(product),
       finish = ElementwiseKernel(epilogue, output.dtype, further, output)](const Launch& launch) {
        product->run(launch);
        Addresses addresses{launch.outputs[0]};
        addresses.append(launch.inputs.begin() + 3, launch.inputs.end());
        finish.run(addresses, launch.outputs[0]);
      },
      scratch_bytes);
}

}  // namespace

KernelPtr prepare_matmul(const Operands& operands) {
  const Layout& input = operands.inputs[0];
  const Layout& output = operands.outputs[0];
  const bool has_depth = input.sizes.back() > 0;
  if (!is_floating(output.dtype))
    return has_depth ? prepare_thin_product(operands, INFINITY) : nullptr;
  const DType compute = compute_type(output.dtype);
  Layout weights = operands.inputs[1];
  const int64_t batch_rank = weights.rank() - 2;
  const Layout batch = without_last_axes(weights, 2);
  // Packing the weights pays for itself over many rows, unless the input is transposed: the packed
  // microkernel would need a copy of that too.
  const int64_t rows =
      batch.count() == 1 ? without_last_axes(output, 1).count() : input.sizes[input.rank() - 2];
  const bool repays_packing = input.strides.back() == 1 && rows >= 256;
  const bool packs = repays_packing || weights.dtype != compute || weights.strides.back() != 1 ||
                     weights.sizes.back() % kPanelWidth != 0 ||
                     !is_near(weights.strides[batch_rank]);
  if (has_depth) {
    const double cycles =
        driver_cycles(operands, batch.count() == 1 ? 1 : without_last_axes(output, 2).count(),
                      packs, !has_rows(input) && (packs || !is_near(input.strides.back())));
    if (KernelPtr thin = prepare_thin_product(operands, cycles)) return thin;
    if (multiplies_pairs(output.dtype)) return prepare_bfloat16_matmul(operands);
  }

  // An epilogue adds a bias only if it has a program.
  const ProgramPtr program = operands.inputs.size() > 2 ? identity_program() : nullptr;
  Staging staging;
  if (!packs) {
    return prepare_gemm(operands, batch, program, staging, weights.strides[batch_rank]);
  }
  // Packing takes [batch..., N, K].
  std::swap(weights.sizes[batch_rank], weights.sizes.back());
  std::swap(weights.strides[batch_rank], weights.strides.back());
  staging.convert_input(1, packed_bytes(weights, batch_rank, compute),
                        prepare_packing(weights, batch_rank, compute));
  return prepare_gemm(operands, contiguous_layout(compute, batch.sizes), program, staging);
}

KernelPtr prepare_packed_matmul(const Operands& operands, ProgramPtr epilogue) {
  if (KernelPtr thin = prepare_thin_panel(operands, epilogue)) return thin;
  Staging staging;
  const Layout& weights = operands.inputs[1];
  const DType compute = compute_type(weights.dtype);
  const bool widens_once =
      weights.dtype != compute && operands.is_constant(1) && weights.count() > 0;
  if (!widens_once) staging.make_contiguous(1, weights, compute);
  KernelPtr kernel = prepare_gemm(operands, Layout{}, std::move(epilogue), staging, {},
                                  operands.is_constant(1) && !staging.converts_input(1));
  if (widens_once) {
    // The GEMM's own forms are made from the wide weights, so they come after.
    std::vector<DerivedInput> forms = kernel->take_derived_inputs();
    const Layout wide = contiguous_layout(compute, weights.sizes);
    kernel->derive(
        {1, "widened", wide, std::make_unique<ElementwiseKernel>(make_copy(weights, wide))});
    for (DerivedInput& form : forms) kernel->derive(std::move(form));
  }
  return kernel;
}

}  // namespace upslope::cpu
