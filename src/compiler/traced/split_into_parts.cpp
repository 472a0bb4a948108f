// Gated units, LSTM cells and rotary embeddings cut a tensor into equal parts, or join such parts,
// and so do their gradients. A region is a connected set of elementwise values of one shape.
#include <algorithm>
#include <numeric>

#include "compiler/traced/lifetimes.h"
#include "compiler/traced/passes.h"
#include "ops/movement/movement.h"
#include "ops/movement/views.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Each part repeats the region's nodes, and all must fit in one kernel.
constexpr int64_t kMaxParts = 4;
constexpr int64_t kMaxRegionNodes = 32;
// Shorter runs of memory do not fill a vector.
constexpr int64_t kMinRun = 16;

struct Cut {
  int64_t axis = 0;
  int64_t parts = 0;
  bool is_interleaved = false;  // as the even and the odd elements are

  bool operator==(const Cut&) const = default;
};

struct Part {
  Cut cut;
  int64_t index = 0;
};

// Which of several equal parts of `whole` the block is, if it is one.
std::optional<Part> as_part(const Shape& whole, const Shape& block, const Shape& starts,
                            const Shape& steps) {
  std::optional<Part> part;
  for (int64_t axis = 0; axis < std::ssize(whole); ++axis) {
    if (block[axis] == whole[axis] && steps[axis] == 1) continue;
    if (part || !is_static({whole[axis], block[axis], starts[axis], steps[axis]}))
      return std::nullopt;
    const int64_t length = block[axis].number();
    if (length == 0 || whole[axis].number() % length != 0) return std::nullopt;
    const Cut cut{axis, whole[axis].number() / length, steps[axis] != 1};
    const int64_t gap = cut.is_interleaved ? 1 : length;
    if (cut.parts > kMaxParts || (cut.is_interleaved && steps[axis] != cut.parts) ||
        starts[axis].number() % gap != 0 ||
        surely_less(product(std::span(block).subspan(axis)), kMinRun)) {
      return std::nullopt;
    }
    part = {cut, starts[axis].number() / gap};
  }
  return part;
}

class Splitter {
 public:
  explicit Splitter(const Graph& graph)
      : graph_(graph), uses_(graph), leaders_(graph.values.size()), parts_(graph.values.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    for (const Node& node : graph.nodes) {
      if (!is_member(&node)) continue;
      for (const ValueId id : node.inputs) {
        if (is_member(uses_.producer(id)) && shape_of(id) == shape_of(node.outputs[0]))
          leaders_[leader_of(id)] = leader_of(node.outputs[0]);
      }
    }
    for (const Node& node : graph.nodes) {
      if (is_member(&node)) add_to_region(node);
    }
  }

  bool has_work() const {
    return std::ranges::any_of(regions_, [](const auto& entry) { return entry.second.is_split(); });
  }

  std::optional<Tensors> replace(const Node& node, const NewValues& values) {
    if (node.op == &kSliceOp && !parts_[node.inputs[0]].empty()) {
      const std::optional<Part> part = part_in(node);
      if (part && part->cut == region_of(node.inputs[0]).cut)
        return Tensors{parts_[node.inputs[0]][part->index]};
    }
    if (!is_member(&node) || !region_of(node.outputs[0]).is_split()) return std::nullopt;
    const Cut cut = *region_of(node.outputs[0]).cut;
    const Shape& shape = shape_of(node.outputs[0]);
    std::vector<Tensor>& parts = parts_[node.outputs[0]];
    for (int64_t index = 0; index < cut.parts; ++index) {
      const auto part_of = [&](ValueId id) { return take(id, shape, {cut, index}, values); };
      if (node.op == &kConcatOp) {
        parts.push_back(values[node.inputs[index]]);
      } else if (node.op == &kInsertOp) {
        parts.push_back(part_in(node)->index == index ? values[node.inputs[1]]
                                                      : part_of(node.inputs[0]));
      } else {
        Tensors operands;
        for (const ValueId id : node.inputs) operands.push_back(part_of(id));
        parts.push_back(call_one(*node.op, operands, node.attrs));
      }
    }
    return Tensors{cut.is_interleaved ? reshape(stack(parts, cut.axis + 1), shape)
                                      : cat(parts, cut.axis)};
  }

 private:
  struct Region {
    std::optional<Cut> cut;
    int64_t elementwise_nodes = 0;
    bool must_stay_whole = false;

    bool is_split() const {
      return cut && !must_stay_whole && elementwise_nodes > 0 &&
             elementwise_nodes <= kMaxRegionNodes;
    }
  };

  const Shape& shape_of(ValueId value) const { return graph_.values[value].type.shape; }

  ValueId leader_of(ValueId value) {
    while (leaders_[value] != value) value = leaders_[value] = leaders_[leaders_[value]];
    return value;
  }
  Region& region_of(ValueId value) { return regions_[leader_of(value)]; }

  // The part that a slice takes or an insert writes, or the first that a concatenation joins.
  std::optional<Part> part_in(const Node& node) const {
    if (node.op == &kConcatOp) {
      const Shape& first = shape_of(node.inputs[0]);
      if (!std::ranges::all_of(node.inputs, [&](ValueId id) { return shape_of(id) == first; }))
        return std::nullopt;
      return as_part(shape_of(node.outputs[0]), first, Shape(first.size(), 0),
                     Shape(first.size(), 1));
    }
    if (node.op != &kSliceOp && node.op != &kInsertOp) return std::nullopt;
    return as_part(shape_of(node.inputs[0]),
                   shape_of(node.op == &kSliceOp ? node.outputs[0] : node.inputs[1]),
                   node.attrs.get<Shape>("starts"), node.attrs.get<Shape>("steps"));
  }

  bool is_member(const Node* node) const {
    return node != nullptr && (is_elementwise(*node) || (node->op != &kSliceOp && part_in(*node)));
  }

  // A region that a reduction reads is better fused with that.
  void add_to_region(const Node& node) {
    Region& region = region_of(node.outputs[0]);
    const auto add_cut = [&](const std::optional<Part>& part) {
      if (!part) return;
      region.must_stay_whole |= region.cut && *region.cut != part->cut;
      region.cut = part->cut;
    };
    add_cut(part_in(node));
    region.elementwise_nodes += is_elementwise(node) ? 1 : 0;
    for (const Node* reader : uses_.readers(node.outputs[0])) {
      if (reader != nullptr && reader->op == &kSliceOp) add_cut(part_in(*reader));
      region.must_stay_whole |= reader != nullptr && reader->op == &kReduceOp;
    }
  }

  // That part of an operand which broadcasts to `whole`.
  Tensor take(ValueId id, const Shape& whole, const Part& part, const NewValues& values) {
    Shape shape = shape_of(id);
    const int64_t axis = part.cut.axis - (std::ssize(whole) - std::ssize(shape));
    if (axis < 0 || shape[axis] == 1) return values[id];
    if (!parts_[id].empty() &&
        region_of(id).cut == Cut{axis, part.cut.parts, part.cut.is_interleaved})
      return parts_[id][part.index];
    const int64_t length = whole[part.cut.axis].number() / part.cut.parts;
    const Node* source = uses_.producer(id);
    if (source == nullptr || source->op != &kExpandOp) {
      return part.cut.is_interleaved ? slice(values[id], axis, part.index, {}, part.cut.parts)
                                     : narrow(values[id], axis, part.index * length, length);
    }
    shape[axis] = length;
    return expand(take(source->inputs[0], whole, part, values), shape);
  }

  const Graph& graph_;
  Uses uses_;
  std::vector<ValueId> leaders_;  // a disjoint-set forest of the regions
  std::unordered_map<ValueId, Region> regions_;
  std::vector<std::vector<Tensor>> parts_;
};

}  // namespace

Graph split_into_parts(const Graph& graph) {
  Splitter splitter(graph);
  if (!splitter.has_work()) return graph;
  return rewrite(graph, [&](const Node& node, const NewValues& values) {
    return splitter.replace(node, values);
  });
}

}  // namespace upslope
