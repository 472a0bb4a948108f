// Turns a matmul's layouts into a TiledProblem, and chooses whether to pack the weights.
#include "kernels/cpu/gemm/matmul.h"

#include "core/dtype.h"
#include "kernels/cpu/gemm/tiled_kernel.h"
#include "kernels/cpu/movement/copy_list.h"

namespace upslope::cpu {
namespace {

Layout leading_axes(Layout layout, int64_t count) {
  layout.sizes.resize(count);
  layout.strides.resize(count);
  return layout;
}

// Elements more than a page (1024 floats) apart are better copied than read in place.
bool is_near(int64_t stride) { return std::abs(stride) <= 1024; }

// The rows of a batch of matrices with any strides. A group is the rows that share one matrix of
// weights.
class MatrixRows final : public RowSource {
 public:
  // `input` locates the start of each row: it has the group axes, then the row axes, and no K.
  // `weight_index` has the group axes, and a group's offset in it is what weights_of returns.
  MatrixRows(const Layout& input, const Layout& weight_index)
      : item_(static_cast<int64_t>(item_size(input.dtype))),
        groups_(Layouts{input, weight_index}, axis_range(0, weight_index.rank())),
        outer_rows_({&input, 1}, axis_range(weight_index.rank(), input.rank())),
        inner_rows_(outer_rows_.take_innermost()) {}

  void find_rows(const std::byte* input, const std::byte*, int64_t group, int64_t first,
                 int64_t count, const std::byte** table) const override {
    int64_t group_offsets[2] = {};
    groups_.add_offsets(group, group_offsets);
    for (int64_t done = 0; done < count;) {
      int64_t offset = group_offsets[0];
      outer_rows_.add_offsets((first + done) / inner_rows_.size, &offset);
      for (int64_t row = (first + done) % inner_rows_.size; row < inner_rows_.size && done < count;
           ++row) {
        table[done++] = input + (offset + row * inner_rows_.strides[0]) * item_;
      }
    }
  }

  int64_t weights_of(int64_t group) const override {
    int64_t offsets[2] = {};
    groups_.add_offsets(group, offsets);
    return offsets[1];
  }

 private:
  int64_t item_;
  LoopNest groups_;
  LoopNest outer_rows_;
  LoopAxis inner_rows_;
};

// `weight_index` has the batch axes along which the weights may differ. They are packed, unless
// `weight_k_stride` gives the distance between their rows.
KernelPtr prepare_gemm(const Operands& operands, const Layout& weight_index, ProgramPtr program,
                       Staging& staging, std::optional<int64_t> weight_k_stride = {}) {
  const Layout& output = operands.outputs[0];
  const DType compute = compute_type(output.dtype);
  const auto item = static_cast<int64_t>(item_size(compute));
  Layout input = operands.inputs[0];
  const int64_t k = input.sizes.back();
  const int64_t k_stride = input.strides.back();
  if (input.dtype != compute || (k > 1 && (weight_k_stride ? !is_near(k_stride) : k_stride != 1))) {
    input = staging.copy_input(0, input, contiguous_layout(compute, input.sizes));
  }
  const Layout row_starts = broadcast_layout(leading_axes(input, input.rank() - 1),
                                             leading_axes(output, output.rank() - 1).sizes);
  const TiledProblem problem{.op = weight_k_stride ? TileOp::strided_gemm : TileOp::gemm,
                             .dtype = compute,
                             .groups = weight_index.count(),
                             .m = row_starts.count() / weight_index.count(),
                             .n = output.sizes.back(),
                             .k = k,
                             .groups_are_stacked = true,
                             .input_k_stride = input.strides.back() * item,
                             .weight_k_stride = weight_k_stride.value_or(0) * item};
  Epilogue epilogue(std::move(program), problem, operands, axis_range(0, output.rank()), staging);
  return staging.around(prepare_tiled(
      problem, std::make_unique<MatrixRows>(row_starts, weight_index), std::move(epilogue)));
}

}  // namespace

KernelPtr prepare_matmul(const Operands& operands) {
  const Layout& output = operands.outputs[0];
  const DType compute = compute_type(output.dtype);
  // An epilogue adds a bias only if it has a program.
  const ProgramPtr program = operands.inputs.size() > 2 ? identity_program() : nullptr;
  Layout weights = operands.inputs[1];
  const int64_t batch_rank = weights.rank() - 2;
  // With one matrix of weights, the whole batch is one tall matrix of rows.
  const auto weight_index_of = [&](const Layout& index) {
    return index.count() == 1
               ? Layout{}
               : broadcast_layout(index, leading_axes(output, output.rank() - 2).sizes);
  };
  Staging staging;
  // Packing the weights pays for itself over many rows, unless the input is transposed: the packed
  // microkernel would need a copy of that too.
  const Layout& input = operands.inputs[0];
  const bool repays_packing = input.strides.back() == 1 && input.sizes[input.rank() - 2] >= 256;
  if (!repays_packing && weights.dtype == DType::float32 && weights.strides.back() == 1 &&
      weights.sizes.back() % kPanelWidth == 0 && is_near(weights.strides[batch_rank])) {
    return prepare_gemm(operands, weight_index_of(leading_axes(weights, batch_rank)), program,
                        staging, weights.strides[batch_rank]);
  }
  // Packing takes [batch..., N, K].
  std::swap(weights.sizes[batch_rank], weights.sizes.back());
  std::swap(weights.strides[batch_rank], weights.strides.back());
  staging.convert_input(1, packed_bytes(weights, batch_rank, compute),
                        prepare_packing(weights, batch_rank, compute));
  return prepare_gemm(
      operands,
      weight_index_of(contiguous_layout(compute, leading_axes(weights, batch_rank).sizes)), program,
      staging);
}

KernelPtr prepare_packed_matmul(const Operands& operands, ProgramPtr epilogue) {
  Staging staging;
  staging.make_contiguous(1, operands.inputs[1], compute_type(operands.outputs[0].dtype));
  return prepare_gemm(operands, Layout{}, std::move(epilogue), staging);
}

}  // namespace upslope::cpu
