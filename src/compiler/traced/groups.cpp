// Each node starts as a group of its own, and is then merged with the groups that make its inputs,
// and with those that read them too. Two groups merge if the later can run as early as the other,
// or the earlier as late. So the groups' positions always stay a valid order.
#include "compiler/traced/groups.h"

#include <algorithm>

#include "core/dtype.h"
#include "ops/control.h"
#include "ops/movement/movement.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr size_t kNone = Lifetimes::kNone;
// More would not keep their tiles in the cache, or their values in a GPU's registers.
constexpr size_t kMaxMembers = 32;
// Below this, a node that is alone keeps its own kernel, which starts sooner.
constexpr int64_t kMinLoneElements = 4096;
// A longer row does not stay in the CPU's cache.
constexpr int64_t kMaxRowLength = int64_t{256} * 1024;

Shape row_shape(Shape shape, const Ints& axes) {
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

class Grouper {
 public:
  Grouper(const Graph& graph, const Lifetimes& lifetimes, bool is_for_gpu)
      : graph_(graph),
        lifetimes_(lifetimes),
        is_for_gpu_(is_for_gpu),
        groups_(graph.nodes.size()),
        group_of_(graph.nodes.size(), kNone),
        is_broadcast_(graph.values.size()),
        is_over_rows_(graph.nodes.size()),
        last_reader_(graph.values.size(), kNone) {}

  std::vector<NodeGroup> run() {
    for (size_t index = graph_.nodes.size(); index-- > 0;) start_group(index);
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      if (graph_.nodes[index].op == &kReadSizesOp) earliest_ = index;
      if (group_of_[index] != kNone) join_neighbours(index);
    }
    std::erase_if(groups_, [&](const NodeGroup& group) { return !gains_from_fusion(group); });
    std::ranges::sort(groups_, {}, &NodeGroup::position);
    return std::move(groups_);
  }

 private:
  const Shape& shape_of(ValueId value) const { return graph_.values[value].type.shape; }
  size_t position_of(size_t node) const {
    return node == kNone || group_of_[node] == kNone ? node : groups_[group_of_[node]].position;
  }
  bool is_in(size_t node, size_t group) const { return node != kNone && group_of_[node] == group; }

  // On the CPU, the fused kernel also runs a program of several operations faster than its own node
  // does.
  bool gains_from_fusion(const NodeGroup& group) const {
    if (group.members.size() != 1 || is_for_gpu_) return group.members.size() > 1;
    const Attrs& attrs = graph_.nodes[group.position].attrs;
    const char* const name = attrs.has("load") ? "load" : "program";
    if (!attrs.has(name) || surely_less(product(group.shape), kMinLoneElements)) return false;
    return std::ranges::count_if(attrs.get<ProgramPtr>(name)->instructions(),
                                 [](const Instruction& each) { return info(each.op).arity > 0; }) >
           1;
  }

  // The node's readers come first, so that a reduction knows whether its result is broadcast.
  void start_group(size_t index) {
    const Node& node = graph_.nodes[index];
    NodeGroup group{.members = {index}, .position = index};
    if (joins_parts(node)) {
      group.shape = shape_of(node.inputs[0]);
      group.compute = compute_type(graph_.values[node.outputs[0]].type.dtype);
      if (node.inputs.size() > kMaxMembers / 4 ||
          !std::ranges::all_of(node.inputs,
                               [&](ValueId id) { return shape_of(id) == group.shape; }) ||
          !is_floating(group.compute)) {
        return;
      }
    } else {
      if (is_view(node) || is_opaque(node) || !is_floating(node.attrs.get<DType>("compute")))
        return;
      group.compute = node.attrs.get<DType>("compute");
      for (const ValueId id : node.inputs)
        group.shape = broadcast_shapes("fuse", group.shape, shape_of(id));
      if (node.op == &kReduceOp && !set_row_axes(node, group)) return;
      for (const ValueId id : node.inputs) {
        if (shape_of(id) != group.shape ||
            (node.op != &kReduceOp && is_broadcast_[node.outputs[0]]))
          is_broadcast_[id] = true;
      }
    }
    is_over_rows_[index] = !group.row_axes.empty();
    group_of_[index] = index;
    groups_[index] = std::move(group);
  }

  // Returns false if the reduction is best left alone.
  bool set_row_axes(const Node& node, NodeGroup& group) const {
    const ReduceOptions options = reduce_options(node.attrs);
    const Reduction kind = options.kind;
    if (!options.keepdim || options.finish || options.axes.empty() || finds_position(kind) ||
        kind == Reduction::prod || kind == Reduction::logsumexp) {
      return false;
    }
    Dim length = 1;
    for (const int64_t axis : options.axes) length = length * group.shape[axis];
    const bool is_sum = kind == Reduction::sum || kind == Reduction::mean;
    if (is_for_gpu_ ||
        ((!is_sum || is_broadcast_[node.outputs[0]]) && !surely_less(kMaxRowLength, length))) {
      group.row_axes = options.axes;
    }
    return length != 1 && (is_sum || !group.row_axes.empty());
  }

  // The latest of its producers comes first, since the node cannot run before any of them.
  void join_neighbours(size_t index) {
    const Node& node = graph_.nodes[index];
    const Shape shape = groups_[index].shape;
    std::vector<size_t> neighbours;
    neighbours.reserve(2 * node.inputs.size());
    for (const ValueId id : node.inputs) neighbours.push_back(lifetimes_.producer(id));
    std::ranges::sort(neighbours, std::greater(), [&](size_t each) { return position_of(each); });
    for (const size_t producer : neighbours) {
      if (is_row_of(index, producer) && merge(group_of_[producer], index)) return;
    }
    for (const ValueId id : node.inputs) {
      if (shape_of(id) == shape) neighbours.push_back(std::exchange(last_reader_[id], index));
    }
    for (const size_t other : neighbours) {
      if (other == kNone || group_of_[other] == kNone || groups_[group_of_[other]].shape != shape)
        continue;
      const bool is_earlier = position_of(other) < position_of(index);
      merge(group_of_[is_earlier ? other : index], group_of_[is_earlier ? index : other]);
    }
  }

  // Whether the node gives one value for each row of the producer's group, and is needed there. On
  // the CPU it is otherwise faster in a kernel of its own, where a vector holds many rows.
  bool is_row_of(size_t index, size_t producer) const {
    const Node& node = graph_.nodes[index];
    if (producer == kNone || group_of_[producer] == kNone || !is_elementwise(node)) return false;
    const NodeGroup& group = groups_[group_of_[producer]];
    return !group.row_axes.empty() &&
           groups_[index].shape == row_shape(group.shape, group.row_axes) &&
           (is_for_gpu_ || is_broadcast_[node.outputs[0]]);
  }

  bool merge(size_t early, size_t late) {
    NodeGroup& first = groups_[early];
    NodeGroup& second = groups_[late];
    if (early == late || first.members.size() + second.members.size() > kMaxMembers ||
        first.compute != second.compute ||
        (!first.row_axes.empty() && !second.row_axes.empty() &&
         first.row_axes != second.row_axes) ||
        !can_read_in_kernel(early, late)) {
      return false;
    }
    if (!can_hoist(early, late)) {
      if (!can_sink(early, late)) return false;
      first.position = second.position;
    }
    if (first.row_axes.empty()) first.row_axes = second.row_axes;
    for (const size_t member : std::exchange(second.members, {})) {
      group_of_[member] = early;
      first.members.insert(std::ranges::lower_bound(first.members, member), member);
    }
    return true;
  }

  // Whether all that the later group reads of the earlier can be had within one kernel.
  bool can_read_in_kernel(size_t early, size_t late) const {
    for (const size_t member : groups_[late].members) {
      for (const ValueId id : graph_.nodes[member].inputs) {
        const size_t producer = lifetimes_.producer(id);
        if (!is_in(producer, early)) continue;
        const Op* op = graph_.nodes[producer].op;
        if (lifetimes_.base_of(id) != id || joins_parts(graph_.nodes[producer]) ||
            (op == &kReduceOp && !is_over_rows_[producer])) {
          return false;
        }
      }
    }
    return true;
  }

  // Past an opaque kernel, only if that frees as much memory as the results take.
  bool can_hoist(size_t early, size_t late) const {
    const size_t position = groups_[early].position;
    if (position < earliest_) return false;
    const auto is_left_behind = [&](size_t reader) {
      return !is_in(reader, late) && position_of(reader) > position;
    };
    double growth = 0;
    std::set<ValueId> seen;
    for (const size_t member : groups_[late].members) {
      for (const ValueId id : graph_.nodes[member].inputs) {
        const size_t producer = lifetimes_.producer(id);
        if (producer == kNone || is_in(producer, late)) continue;
        if (position_of(producer) > position) return false;
        const ValueId base = lifetimes_.base_of(id);
        const auto& readers = lifetimes_.readers(id);
        if (seen.insert(base).second &&
            std::none_of(readers.rbegin(), readers.rend(), is_left_behind))
          growth -= estimated_bytes(graph_.values[base].type);
      }
      for (const ValueId id : graph_.nodes[member].outputs) {
        if (std::ranges::any_of(lifetimes_.readers(id), is_left_behind))
          growth += estimated_bytes(graph_.values[id].type);
      }
    }
    // Small results, such as the gradient of a bias, do not count.
    return growth * 16 <= estimated_bytes({DType::float32, groups_[early].shape}) ||
           !lifetimes_.has_opaque_node_between(position + 1, groups_[late].position);
  }

  bool can_sink(size_t early, size_t late) const {
    const NodeGroup& group = groups_[early];
    const size_t position = groups_[late].position;
    for (const size_t member : group.members) {
      for (const ValueId id : graph_.nodes[member].outputs) {
        for (const size_t reader : lifetimes_.readers(id)) {
          if (!is_in(reader, early) && position_of(reader) < position) return false;
        }
      }
    }
    return lifetimes_.can_delay(group.members, group.position + 1, position);
  }

  const Graph& graph_;
  const Lifetimes& lifetimes_;
  bool is_for_gpu_;
  std::vector<NodeGroup> groups_;
  std::vector<size_t> group_of_;
  // Whether a node broadcasts the value, or an elementwise function of it, to a larger shape.
  std::vector<bool> is_broadcast_;
  std::vector<bool> is_over_rows_;
  std::vector<size_t> last_reader_;  // so far, of those that may be in a group
  size_t earliest_ = 0;              // no node moves ahead of a read_sizes, whose names it may need
};

}  // namespace

const Op kStackOp{
    .name = "stack", .max_inputs = SIZE_MAX, .body = [](TensorSpan inputs, const Attrs& attrs) {
      return Tensors{stack({inputs.begin(), inputs.end()}, attrs.integer("axis"))};
    }};

bool joins_parts(const Node& node) { return node.op == &kConcatOp || node.op == &kStackOp; }

std::vector<NodeGroup> find_node_groups(const Graph& graph, const Lifetimes& lifetimes,
                                        bool is_for_gpu) {
  return Grouper(graph, lifetimes, is_for_gpu).run();
}

}  // namespace upslope
