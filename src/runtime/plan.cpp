#include "runtime/plan.h"

#include <algorithm>

#include "core/error.h"
#include "ops/control.h"
#include "ops/elementwise/elementwise.h"
#include "runtime/arena.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

using Area = Place::Area;

// A value of the graph, now that its sizes are known.
struct Planned {
  Layout layout;
  Place place;
  std::shared_ptr<Storage> storage;  // of a constant
};

// What follows from sizes alone is computed while planning, unless the plan would grow large by it.
constexpr int64_t kMaxFoldedElements = 4096;

// The nodes whose results some read_sizes node needs, and which so fold at any size.
std::vector<bool> find_size_sources(const Graph& graph) {
  std::vector<bool> is_needed(graph.values.size());
  std::vector<bool> is_source(graph.nodes.size());
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    is_source[index] =
        node.op == &kReadSizesOp ||
        std::ranges::any_of(node.outputs, [&](ValueId id) -> bool { return is_needed[id]; });
    for (const ValueId id : node.inputs) is_needed[id] = is_needed[id] || is_source[index];
  }
  return is_source;
}

Planned as_constant(const Tensor& tensor) {
  return {layout_of(tensor), {Area::constant, 0, address_of(tensor)}, tensor.impl().storage};
}

Tensor tensor_of(const Planned& constant) {
  if (!constant.storage) fail("a size depends on data that is not there yet");
  return tensor_over(constant.storage, constant.layout, constant.place.address.offset);
}

class Planner {
 public:
  Planner(DimBindings bindings, const ConstantCache& weights)
      : bindings_(std::move(bindings)), weights_(weights) {}

  Plan plan(const Graph& graph, std::span<const TensorType> types) {
    std::vector<Planned> inputs;
    for (const TensorType& type : types) {
      inputs.push_back(
          {contiguous_layout(type.dtype, to_sizes(type.shape)), {Area::input, inputs.size(), {}}});
    }
    is_size_source_ = find_size_sources(graph);
    const std::vector<Planned> outputs = add_graph(graph, inputs, nullptr);
    is_delivering_ = true;
    for (size_t index = 0; index < outputs.size(); ++index) {
      // Callers size their buffers by what the file declares.
      const auto& [name, id] = graph.outputs[index];
      const TensorType& declared = graph.values[id].type;
      const Layout& layout = outputs[index].layout;
      if (layout.dtype != declared.dtype || layout.rank() != declared.rank()) {
        fail("the file is damaged: '{}' comes out as {} {}, not {} {}", name, layout.dtype,
             layout.sizes, declared.dtype, declared.shape);
      }
      deliver(outputs[index], index, name);
    }
    plan_.workspace_bytes = pack_lifetimes(blocks_);
    for (Step& step : plan_.steps) {
      for (Place& place : step.inputs) settle(place);
      for (Place& place : step.outputs) settle(place);
      settle(step.scratch);
    }
    return std::move(plan_);
  }

 private:
  // `owner` is the composite whose body this is, if any.
  std::vector<Planned> add_graph(const Graph& graph, const std::vector<Planned>& inputs,
                                 const Node* owner) {
    std::vector<Planned> values(graph.values.size());
    for (size_t id = 0; id < values.size(); ++id) {
      const Tensor& constant = graph.values[id].constant;
      if (constant.defined()) values[id] = as_constant(constant);
    }
    for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i]] = inputs[i];

    for (const Node& node : graph.nodes) {
      if (owner == nullptr) must_fold_ = is_size_source_[&node - graph.nodes.data()];
      std::vector<Planned> operands;
      operands.reserve(node.inputs.size());
      for (const ValueId id : node.inputs) operands.push_back(values[id]);
      const auto add = [&] { return add_node(node, operands, owner != nullptr ? *owner : node); };
      const std::vector<Planned> results =
          owner != nullptr ? add() : with_context([&] { return node.describe(); }, add);
      if (results.size() != node.outputs.size()) {
        fail("{} has the wrong number of outputs", node.describe());
      }
      for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
    }
    std::vector<Planned> outputs;
    outputs.reserve(graph.outputs.size());
    for (const GraphOutput& output : graph.outputs) outputs.push_back(values[output.value]);
    return outputs;
  }

  std::vector<Planned> add_node(const Node& node, const std::vector<Planned>& inputs,
                                const Node& top) {
    if (node.op == &kLoopOp) fail("a composite cannot hold a loop");
    if (node.op == &kReadSizesOp) {
      check_input_count(*node.op, inputs.size());
      for (const auto& [name, size] : values_of_names(node, tensor_of(inputs[0]))) {
        bindings_.bind(name, size);
        plan_.names.emplace_back(name, size);
      }
      return {};
    }
    if (node.op != nullptr && node.op->shape_rule != nullptr) {
      const Attrs attrs = node.attrs.bound(bindings_);
      if (node.op->view != nullptr) return {add_view(*node.op, attrs, inputs, top.name)};
      if (auto outputs = add_kernel(*node.op, attrs, inputs, top.name)) return *outputs;
    }
    return add_graph(*node.body, inputs, &top);
  }

  Planned add_view(const Op& op, const Attrs& attrs, const std::vector<Planned>& inputs,
                   const std::string& name) {
    const Ints sizes = lay_out_operands(op, layouts_of(inputs), attrs).outputs[0].sizes;
    const Planned& input = inputs[0];
    std::optional<View> view = op.view(input.layout, sizes, attrs);
    if (!view) return add_view(op, attrs, {add_contiguous_copy(input, name)}, name);
    Planned result{std::move(view->layout), input.place, input.storage};
    result.place.address.offset +=
        view->offset * static_cast<int64_t>(item_size(input.layout.dtype));
    return result;
  }

  static Layouts layouts_of(const std::vector<Planned>& values) {
    Layouts layouts;
    for (const Planned& value : values) layouts.push_back(value.layout);
    return layouts;
  }

  std::optional<std::vector<Planned>> add_kernel(const Op& op, const Attrs& attrs,
                                                 std::vector<Planned> inputs,
                                                 const std::string& name) {
    for (Planned& input : inputs) {
      if (op.needs_contiguous_inputs && !input.layout.is_contiguous())
        input = add_contiguous_copy(input, name);
    }
    Operands operands = lay_out_operands(op, layouts_of(inputs), attrs);
    const auto is_small = [](const Layout& out) { return out.count() <= kMaxFoldedElements; };
    const bool folds =
        op.can_fold && !is_delivering_ &&
        (must_fold_ || std::ranges::all_of(operands.outputs, is_small)) &&
        std::ranges::all_of(inputs, [](const Planned& input) { return input.storage != nullptr; });
    if (!folds && !is_cpu(weights_.device())) operands.gpu = &weights_.device();
    KernelPtr kernel = prepare_kernel(op, operands, attrs);
    if (!kernel) return std::nullopt;
    if (folds) return fold(*kernel, inputs, operands.outputs);

    const std::string label = label_of(op, attrs) + (kernel->falls_back() ? " (on the cpu)" : "");
    Step step{.kernel = std::move(kernel),
              .name = name,
              .label = label,
              .output_sizes = operands.outputs[0].sizes,
              .multiply_adds = op.multiply_adds != nullptr ? op.multiply_adds(operands) : 0};
    for (const Planned& input : inputs) {
      step.inputs.push_back(input.place);
      if (input.storage) {
        const auto& copy = plan_.constants.emplace_back(weights_.copy_of(input.storage));
        step.inputs.back().address.handle = copy->address().handle;
      }
      if (input.place.area == Area::workspace) {
        blocks_[input.place.index].last_step = std::ssize(plan_.steps);
      }
    }
    std::vector<Planned> outputs;
    for (const Layout& layout : operands.outputs) {
      outputs.push_back({layout, new_block(layout.bytes())});
      step.outputs.push_back(outputs.back().place);
    }
    step.scratch = new_block(step.kernel->scratch_bytes());
    plan_.steps.push_back(std::move(step));
    return outputs;
  }

  static std::vector<Planned> fold(const Kernel& kernel, const std::vector<Planned>& inputs,
                                   const Layouts& layouts) {
    Addresses from;
    for (const Planned& input : inputs) from.push_back(input.place.address);
    std::vector<Planned> outputs;
    Addresses to;
    for (const Layout& layout : layouts) {
      to.push_back(outputs.emplace_back(as_constant(allocate_tensor(layout))).place.address);
    }
    const Storage scratch(cpu_device(), kernel.scratch_bytes());
    kernel.run({from, to, scratch.address(), cpu_device().default_stream()});
    return outputs;
  }

  Planned add_contiguous_copy(const Planned& value, const std::string& name) {
    return add_kernel(kElementwiseOp, contiguous_copy_attrs(value.layout.dtype), {value}, name)
        .value()[0];
  }

  Place new_block(size_t bytes) {
    const int64_t step = std::ssize(plan_.steps);
    blocks_.push_back({static_cast<int64_t>(bytes), step, step});
    return {Area::workspace, blocks_.size() - 1, {}};
  }

  // A block that holds just this output, in order, is the caller's buffer. Others are copied there.
  void deliver(Planned value, size_t index, const std::string& name) {
    const bool fills_block =
        value.place.area == Area::workspace && value.layout.is_contiguous() &&
        !output_of_block_.contains(value.place.index) &&
        blocks_[value.place.index].bytes == static_cast<int64_t>(value.layout.bytes());
    if (!fills_block) value = add_contiguous_copy(value, name);
    output_of_block_[value.place.index] = index;
    blocks_[value.place.index].bytes = 0;
    plan_.outputs.push_back(contiguous_layout(value.layout.dtype, value.layout.sizes));
  }

  void settle(Place& place) const {
    if (place.area != Area::workspace) return;
    if (const auto output = output_of_block_.find(place.index); output != output_of_block_.end()) {
      place = {Area::output, output->second, place.address};
    } else {
      place.address.offset += blocks_[place.index].offset;
    }
  }

  DimBindings bindings_;
  const ConstantCache& weights_;
  std::vector<bool> is_size_source_;
  bool must_fold_ = false;
  bool is_delivering_ = false;
  Plan plan_;
  std::vector<Lifetime> blocks_;
  std::map<size_t, size_t> output_of_block_;
};

Address locate(const Place& place, const RunBuffers& buffers) {
  switch (place.area) {
    case Area::input:
      return buffers.inputs[place.index] + place.address.offset;
    case Area::output:
      return buffers.outputs[place.index] + place.address.offset;
    case Area::workspace:
      return buffers.workspace + place.address.offset;
    default:
      return place.address;
  }
}

}  // namespace

ConstantCache::ConstantCache(const Graph& graph, Device& device) : device_(device) { add(graph); }

void ConstantCache::add(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (node.op == &kLoopOp) add(*node.body);
  }
  for (const Value& value : graph.values) {
    if (!value.constant.defined()) continue;
    const std::shared_ptr<Storage>& host = value.constant.impl().storage;
    copies_.emplace(host.get(), copy_of(host));
  }
}

std::shared_ptr<Storage> ConstantCache::copy_of(const std::shared_ptr<Storage>& host) const {
  if (is_cpu(device_)) return host;
  if (const auto found = copies_.find(host.get()); found != copies_.end()) return found->second;
  auto copy = std::make_shared<Storage>(device_, host->bytes());
  transfer(device_, copy->address(), cpu_device(), host->address(), host->bytes());
  return copy;
}

Plan make_plan(const Graph& graph, std::span<const TensorType> inputs, DimBindings bindings,
               const ConstantCache& weights) {
  return Planner(std::move(bindings), weights).plan(graph, inputs);
}

std::vector<std::pair<Dim, Dim>> values_of_names(const Node& node, const Tensor& values) {
  const auto& names = node.attrs.get<Shape>("names");
  const Shape sizes = read_sizes(values);
  if (sizes.size() != names.size())
    fail("there are {} sizes for {} names", sizes.size(), names.size());
  std::vector<std::pair<Dim, Dim>> pairs;
  pairs.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) pairs.emplace_back(names[i], sizes[i]);
  return pairs;
}

void run_step(const Step& step, const RunBuffers& buffers, Stream& stream) {
  Addresses inputs;
  Addresses outputs;
  for (const Place& place : step.inputs) inputs.push_back(locate(place, buffers));
  for (const Place& place : step.outputs) outputs.push_back(locate(place, buffers));
  with_context([&] { return "node '" + step.name + "'"; },
               [&] {
                 step.kernel->run({inputs, outputs, locate(step.scratch, buffers), stream});
                 stream.check_faults();
               });
}

}  // namespace upslope
