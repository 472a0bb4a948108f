#include <limits>

#include "frontends/onnx/lower/lowerings.h"
#include "graph/control_flow.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "ops/reduce/nms.h"
#include "ops/reduce/sequences.h"
#include "ops/statistics/searching.h"
#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

Outputs lower_top_k(const Node& node) {
  node.ignore({"sorted"});  // sorted results do for both
  const Tensor x = node.input(0);
  const int64_t axis = node.axis(-1, x.rank());
  const Dim count = node.opset() < 10 ? node.integer("k") : node.count_input(1);
  const auto [values, indices] = topk(x, count, axis, node.flag("largest", true));
  return {{values}, {indices}};
}

Tensor lower_nonzero(const Node& node) {
  const Tensor x = node.input(0);
  const Tensor positions = nonzero_positions(x);
  return x.rank() == 0 ? repeated(0, {0, positions.dim(0)}, DType::int64)
                       : stacked_coordinates(positions, x.shape(), /*is_axis_last=*/false);
}

Tensor lower_compress(const Node& node) {
  const Tensor x = node.has("axis") ? node.input(0) : flatten(node.input(0));
  return index_select(x, node.integer("axis", 0), nonzero_positions(node.input(1)));
}

Tensor lower_nms(const Node& node) {
  const Tensor chosen = non_max_suppression(
      node.input(0), node.flag("center_point_box"), node.input(1), node.scalar_input(2, 0),
      node.scalar_input(3, 0), node.scalar_input(4, -std::numeric_limits<double>::infinity()));
  const std::vector<Tensor> at = unravel(nonzero_positions(ge(chosen, 0)), chosen.shape());
  return stack({at[0], at[1], gather_slices(chosen, at)}, 1);
}

// A stable sort by each column in turn, from the last, puts whole rows in order.
Tensor order_of_rows(const Tensor& rows) {
  const Dim count = rows.dim(0);
  const auto refine = [&](const Tensor& step, const LoopState& state) {
    const Tensor keys = gather_slices(rows, Tensors{state.carried[0], -1 - step});
    return LoopState{
        .carried = {index_select(state.carried[0], 0, argsort(keys, 0, count, false))}};
  };
  return trace_counted_loop(rows.dim(1), {arange(count)}, refine).carried[0];
}

Outputs lower_unique(const Node& node) {
  const Tensor x = node.has("axis") ? node.input(0) : flatten(node.input(0));
  const int64_t axis = node.axis(0, x.rank());
  const Tensor rows = flatten(unsqueeze(movedim(x, axis, 0), -1), 1);
  const Tensor order = order_of_rows(rows);
  const Runs runs = find_runs(index_select(rows, 0, order));
  const Dim distinct = runs.starts.dim(0);

  Tensor firsts = index_select(order, 0, runs.starts);
  Tensor counts = runs.lengths;
  Tensor inverse = scatter_slices(order, {&order, 1}, runs.numbers, Combine::replace);
  if (!node.flag("sorted", true)) {
    const Tensor as_met = argsort(firsts, 0, distinct, false);
    firsts = index_select(firsts, 0, as_met);
    counts = index_select(counts, 0, as_met);
    inverse = index_select(argsort(as_met, 0, distinct, false), 0, inverse);
  }
  return {{index_select(x, axis, firsts)}, {firsts}, {inverse}, {counts}};
}

}  // namespace

void add_selection_lowerings(Lowerings& table) {
  table["Compress"] = one_output(lower_compress);
  table["NonMaxSuppression"] = one_output(lower_nms);
  table["NonZero"] = one_output(lower_nonzero);
  table["TopK"] = lower_top_k;
  table["Unique"] = lower_unique;
}

}  // namespace upslope::onnx
