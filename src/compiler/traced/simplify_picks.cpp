// A pick is a gather or a scatter of one element in each row. Its indices are the row's own
// position along every axis but one.
#include <algorithm>
#include <ranges>

#include "compiler/traced/lifetimes.h"
#include "compiler/traced/passes.h"
#include "core/dtype.h"
#include "ops/creation.h"
#include "ops/dispatch/devices.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// How many elementwise nodes a gather is moved ahead of.
constexpr int kMaxDepth = 4;

struct Pick {
  int64_t axis = 0;
  ValueId index = 0;
};

// The size along an axis of a broadcast of that rank.
Dim size_along(const Shape& shape, int64_t axis, int64_t rank) {
  const int64_t own = axis - (rank - std::ssize(shape));
  return own < 0 ? 1 : shape[own];
}

class PickSimplifier {
 public:
  explicit PickSimplifier(const Graph& graph) : graph_(graph), uses_(graph) {}

  std::optional<Tensors> replace(const Node& node, const NewValues& values) const {
    if (node.op != &kGatherOp && node.op != &kScatterOp) return std::nullopt;
    const std::optional<Pick> pick = as_pick(node);
    if (!pick || !is_floating(graph_.values[node.inputs[0]].type.dtype)) return std::nullopt;
    if (node.op == &kScatterOp) return select_by_position(node, *pick, values);
    const Tensor& x = values[node.inputs[0]];
    if (const std::optional<Reduction> kind = extreme_of(node.inputs[0], *pick))
      return Tensors{reduce(*kind, x, {pick->axis}, /*keepdim=*/true, x.dtype())};
    return Tensors{gather_early(node.inputs[0], node, *pick, values, kMaxDepth)};
  }

 private:
  const Shape& shape_of(ValueId value) const { return graph_.values[value].type.shape; }

  // Whether its elements are 0, 1, 2 and so on.
  bool counts_up(ValueId value) const {
    value = before_reshapes(uses_, value);
    if (const Node* source = uses_.producer(value)) return source->op_name == "iota";
    const Tensor& known = graph_.values[value].constant;
    if (!known.defined() || !is_cpu(device_of(known)) || !known.is_contiguous()) return false;
    return std::ranges::equal(std::span(address_of(known).host<int64_t>(), known.numel()),
                              std::views::iota(int64_t{0}, known.numel()));
  }

  std::optional<Pick> as_pick(const Node& node) const {
    const Shape& shape = shape_of(node.inputs[0]);
    const auto indices = std::span(node.inputs).subspan(node.op == &kGatherOp ? 1 : 2);
    const int64_t rank = std::ssize(shape);
    if (std::ssize(indices) != rank) return std::nullopt;
    std::optional<Pick> pick;
    for (int64_t axis = 0; axis < rank; ++axis) {
      const Shape& own = shape_of(indices[axis]);
      if (product(own) == shape[axis] && size_along(own, axis, rank) == shape[axis] &&
          counts_up(indices[axis])) {
        continue;
      }
      Shape rows = shape;
      rows[axis] = 1;
      if (pick || own != rows) return std::nullopt;
      pick = {axis, indices[axis]};
    }
    return pick;
  }

  // max or min, if the index is the position of x's. It takes a pass over x, which only pays if it
  // can fuse with another reader.
  std::optional<Reduction> extreme_of(ValueId x, const Pick& pick) const {
    const Node* search = uses_.producer(pick.index);
    if (search == nullptr || search->op != &kReduceOp || search->inputs[0] != x)
      return std::nullopt;
    const auto fuses = [](const Node* reader) {
      return reader != nullptr && is_elementwise(*reader);
    };
    if (std::ranges::none_of(uses_.readers(x), fuses)) return std::nullopt;
    const ReduceOptions options = reduce_options(search->attrs);
    if (!finds_position(options.kind) || options.load || options.axes != Ints{pick.axis})
      return std::nullopt;
    return options.kind == Reduction::argmax ? Reduction::max : Reduction::min;
  }

  // Picks from what an elementwise node reads, so that its result need not be in memory.
  Tensor gather_early(ValueId value, const Node& gather, const Pick& pick, const NewValues& values,
                      int depth) const {
    const Shape& shape = shape_of(gather.inputs[0]);
    const auto varies = [&](ValueId id) {
      return size_along(shape_of(id), pick.axis, std::ssize(shape)) != 1;
    };
    const Node* node = uses_.producer(value);
    if (depth > 0 && node != nullptr && is_elementwise(*node) &&
        std::ranges::count_if(node->inputs, varies) == 1 &&
        shape_of(*std::ranges::find_if(node->inputs, varies)) == shape) {
      Tensors operands;
      for (const ValueId id : node->inputs)
        operands.push_back(varies(id) ? gather_early(id, gather, pick, values, depth - 1)
                                      : values[id]);
      return call_one(kElementwiseOp, operands, node->attrs);
    }
    Tensors operands = values.of(gather.inputs);
    operands[0] = values[value];
    return call_one(kGatherOp, operands, gather.attrs);
  }

  // A comparison of each position with the index fuses, where a scatter takes passes of its own. It
  // cannot refuse a bad index, so a gather must have seen that.
  std::optional<Tensors> select_by_position(const Node& node, const Pick& pick,
                                            const NewValues& values) const {
    static const auto wrap = make_program<2>("index", [](const Expr& index, const Expr& size) {
      return scalar::where(scalar::lt(index, 0), index + size, index);
    });
    static const auto replace = make_program<4>(
        "scatter", [](const Expr& x, const Expr& value, const Expr& place, const Expr& index) {
          return scalar::where(scalar::eq(place, index), value, x);
        });
    static const auto accumulate = make_program<4>(
        "scatter", [](const Expr& x, const Expr& value, const Expr& place, const Expr& index) {
          return x + scalar::where(scalar::eq(place, index), value, 0);
        });
    const Tensor& x = values[node.inputs[0]];
    const Dim size = x.dim(pick.axis);
    const auto checks_index = [&](const Node* reader) {
      if (reader == nullptr || reader->op != &kGatherOp) return false;
      const std::optional<Pick> other = as_pick(*reader);
      return other && other->axis == pick.axis && other->index == pick.index &&
             shape_of(reader->inputs[0]) == x.shape();
    };
    const int64_t mode = node.attrs.integer("accumulate");
    if (mode > 1 || !surely_less(size, 1 << 24) ||
        std::ranges::none_of(uses_.readers(pick.index), checks_index)) {
      return std::nullopt;
    }
    const DType compute = compute_type(x.dtype());
    const Tensor places = cast(positions_along(size, pick.axis, x.rank()), compute);
    const Tensor index = elementwise(wrap, {values[pick.index], size.number()}, compute);
    return Tensors{elementwise(mode == 0 ? replace : accumulate,
                               {x, values[node.inputs[1]], places, index}, x.dtype())};
  }

  const Graph& graph_;
  Uses uses_;
};

}  // namespace

Graph simplify_picks(const Graph& graph) {
  const PickSimplifier simplifier(graph);
  return rewrite(graph, [&](const Node& node, const NewValues& values) {
    return simplifier.replace(node, values);
  });
}

}  // namespace upslope
