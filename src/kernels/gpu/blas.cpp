#include "kernels/gpu/blas.h"

#include "kernels/gpu/device.h"

namespace upslope::gpu {
namespace {

// A smaller GEMM spends most of its time in being launched, so our own kernel, which needs no
// second launch for the epilogue, is the better one.
constexpr double kMinMultiplyAdds = 1 << 24;

// Describes an operand as the libraries take it, or gives nothing if neither its rows nor its
// columns are contiguous. `has_m_rows` is true for the left operand and the output.
std::optional<Gemm::Matrix> as_matrices(const Layout& layout, const Ints& batch, const Gemm& gemm,
                                        bool has_m_rows) {
  Ints sizes = batch;
  sizes.append(layout.sizes.end() - 2, layout.sizes.end());
  const int64_t rows = has_m_rows ? gemm.m : sizes[sizes.size() - 2];
  const int64_t columns = sizes.back();
  const std::optional<Layout> stack =
      reshaped_layout(broadcast_layout(layout, sizes), {gemm.batch, rows, columns});
  const auto [before, after] = extent_of(layout);
  // Both libraries index with 32 bits.
  if (!stack || before > 0 || after > INT32_MAX) return std::nullopt;
  const Ints& strides = stack->strides;
  // CLBlast refuses a batch stride of 0 for the output, even in a batch of one.
  const int64_t batch_stride = gemm.batch == 1 ? 1 : strides[0];
  if (strides[2] == 1 && strides[1] >= columns)
    return Gemm::Matrix{.stride = strides[1], .batch_stride = batch_stride};
  if (strides[1] == 1 && strides[2] >= rows)
    return Gemm::Matrix{.is_transposed = true, .stride = strides[2], .batch_stride = batch_stride};
  return std::nullopt;
}

}  // namespace

bool is_for_blas(const Operands& operands) {
  const Layout& output = operands.outputs[0];
  return static_cast<double>(output.count()) *
                 static_cast<double>(operands.inputs[0].sizes.back()) >=
             kMinMultiplyAdds &&
         static_cast<GpuDevice&>(*operands.gpu).has_blas(output.dtype);
}

KernelPtr prepare_blas(const Device& gpu, const Layout& left, const Layout& right,
                       const Layout& output) {
  const Ints batch(output.sizes.begin(), output.sizes.end() - 2);
  // With one matrix of weights, the whole batch is one tall matrix of rows.
  const bool is_tall = right.rank() == 2;
  Gemm gemm{.dtype = left.dtype,
            .out_dtype = output.dtype,
            .n = output.sizes.back(),
            .k = left.sizes.back()};
  gemm.m = is_tall ? output.count() / gemm.n : *(output.sizes.end() - 2);
  gemm.batch = output.count() / gemm.n / gemm.m;
  const auto a = as_matrices(left, batch, gemm, true);
  const auto b = as_matrices(right, is_tall ? Ints{} : batch, gemm, false);
  const auto out = as_matrices(output, batch, gemm, true);
  if (!a || !b || !out || out->is_transposed) return nullptr;
  gemm.a = *a;
  gemm.b = *b;
  gemm.out = *out;
  return kernel_of(
      [gemm](const Launch& launch) {
        Gemm placed = gemm;
        placed.a.address = launch.inputs[0];
        placed.b.address = launch.inputs[1];
        placed.out.address = launch.outputs[0];
        placed.scratch = launch.scratch;
        static_cast<GpuStream&>(launch.stream).run_gemm(placed);
      },
      static_cast<const GpuDevice&>(gpu).blas_scratch_bytes());
}

}  // namespace upslope::gpu
