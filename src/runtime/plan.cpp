// The planner walks the graph once, with every size known. A view only changes a layout. A node
// with a kernel becomes a step, and its outputs get blocks of the workspace. A composite without a
// kernel is replaced by its body. At the end the blocks are packed by their lifetimes. In a plan
// with placements, a step runs in place where its operator allows that.
//
// A node that reads only constants is folded, so that no run repeats it. If its result is the same
// for every input shape, the model's ConstantCache computes it once for all plans. If it depends on
// a size, as arange(length) does, it is computed here and freed with the plan.
#include "runtime/plan.h"

#include <algorithm>
#include <atomic>

#include "core/error.h"
#include "ops/control.h"
#include "ops/dispatch/launch.h"
#include "ops/elementwise/elementwise.h"
#include "runtime/arena.h"
#include "runtime/chains.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

using Area = Place::Area;

// A value of the graph, now that its sizes are known.
struct Planned {
  Layout layout;
  Place place;
  std::shared_ptr<Storage> storage;  // of a constant that belongs to this plan alone
  bool depends_on_sizes = false;     // another input shape may give this constant another value

  bool is_constant() const { return place.area == Area::constant || place.area == Area::cache; }
  // Whether it is the same constant in every plan.
  bool is_shared() const { return place.area == Area::cache && !depends_on_sizes; }
  ConstantView view() const {
    return {.id = place.index, .offset = place.address.offset, .layout = layout};
  }
};

Planned in_cache(ConstantId id, const Layout& layout, int64_t offset = 0) {
  return {.layout = layout,
          .place = {.area = Area::cache, .index = id, .address = {.offset = offset}}};
}

// A small result is always folded, and a step on small operands takes microseconds.
bool is_small(const Layouts& layouts) {
  return std::ranges::all_of(layouts, [](const Layout& layout) { return layout.count() <= 4096; });
}

// A larger folded result may take this many times the memory of its inputs, which rules out
// broadcasts. The CPU widens float16 once, but leaves int8 weights small. A GPU has no kernels for
// int8, so it keeps those as float32 too.
int64_t max_fold_growth(const Device& device) { return is_cpu(device) ? 2 : 4; }

// Marks the nodes that a read_sizes or check node depends on. They must be folded, whatever their
// size.
std::vector<bool> find_size_sources(const Graph& graph) {
  std::vector<bool> is_needed(graph.values.size());
  std::vector<bool> is_source(graph.nodes.size());
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    is_source[index] =
        reads_values(node) ||
        std::ranges::any_of(node.outputs, [&](ValueId id) -> bool { return is_needed[id]; });
    for (const ValueId id : node.inputs) is_needed[id] = is_needed[id] || is_source[index];
  }
  return is_source;
}

// For each output of a graph or a node, the order in memory that is wanted of it, if any. The list
// may be empty.
using Orders = std::vector<std::optional<Ints>>;

bool is_dense_in(const Layout& layout, const Ints& order) {
  return permuted_layout(layout, order).is_contiguous();
}

class Planner {
 public:
  Planner(DimBindings bindings, ConstantCache& cache)
      : bindings_(std::move(bindings)), cache_(cache), device_(cache.device()) {}

  Plan plan(const Graph& graph, std::span<const Layout> layouts,
            std::span<const OutputPlacement> placements) {
    std::vector<Planned> inputs;
    for (const Layout& layout : layouts)
      inputs.push_back({.layout = layout, .place = {.area = Area::input, .index = inputs.size()}});
    last_reads_.assign(inputs.size(), -1);
    Orders orders;
    for (const auto& [order, input] : placements)
      orders.push_back(input ? axis_order(layouts[*input]) : order);
    is_size_source_ = find_size_sources(graph);
    const std::vector<Planned> outputs = add_graph(graph, inputs, orders, nullptr);
    is_adding_outputs_ = true;
    for (size_t index = 0; index < outputs.size(); ++index) {
      // Callers size their buffers by what the file declares.
      const auto& [name, id] = graph.outputs[index];
      const TensorType& declared = graph.values[id].type;
      const Layout& layout = outputs[index].layout;
      if (layout.dtype != declared.dtype || layout.rank() != declared.rank()) {
        fail("the file is damaged: '{}' comes out as {} {}, not {} {}", name, layout.dtype,
             layout.sizes, declared.dtype, declared.shape);
      }
      add_output(outputs[index], orders.empty() ? axis_range(0, layout.rank()) : orders[index],
                 name);
    }
    for (size_t index = 0; index < placements.size(); ++index) {
      if (const auto& input = placements[index].input)
        write_over(index, *input, layouts[*input], graph.outputs[index].name);
    }
    // A chain writes its first lines before it has read all of its input.
    if (std::ranges::none_of(placements, [](const auto& each) { return each.input.has_value(); }))
      join_chains(plan_.steps, blocks_);
    for (const auto& [step, overwriter] : overwriters_) run_in_place(step);
    std::erase_if(plan_.steps, [](const Step& step) { return !step.kernel; });
    assign_addresses();
    static std::atomic<uint64_t> plan_count = 0;
    plan_.id = ++plan_count;
    return std::move(plan_);
  }

 private:
  // `owner` is the node of the model whose body this is, or null for the model's own graph.
  std::vector<Planned> add_graph(const Graph& graph, const std::vector<Planned>& inputs,
                                 const Orders& orders, const Node* owner) {
    std::map<ValueId, std::optional<Ints>> order_of;
    for (size_t i = 0; i < orders.size(); ++i) order_of.emplace(graph.outputs[i].value, orders[i]);
    std::vector<Planned> values(graph.values.size());
    for (size_t id = 0; id < values.size(); ++id) {
      const Tensor& constant = graph.values[id].constant;
      if (!constant.defined()) continue;
      const TensorImpl& impl = constant.impl();
      values[id] = in_cache(cache_.add(impl.storage), impl.layout, impl.offset);
      // There is room for two forms of each weight.
      fold_budget_ += 2 * max_fold_growth(device_) * static_cast<int64_t>(impl.layout.bytes());
    }
    for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i]] = inputs[i];

    for (const Node& node : graph.nodes) {
      if (owner == nullptr) must_fold_ = is_size_source_[&node - graph.nodes.data()];
      std::vector<Planned> operands;
      operands.reserve(node.inputs.size());
      for (const ValueId id : node.inputs) operands.push_back(values[id]);
      Orders wanted(order_of.empty() ? 0 : node.outputs.size());
      for (size_t i = 0; i < wanted.size(); ++i) {
        if (const auto found = order_of.find(node.outputs[i]); found != order_of.end())
          wanted[i] = found->second;
      }
      const auto add = [&] {
        return add_node(node, operands, wanted, owner != nullptr ? *owner : node);
      };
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

  // `owner` is the node of the model that this one is, or is a part of. Steps take its name.
  std::vector<Planned> add_node(const Node& node, const std::vector<Planned>& inputs,
                                const Orders& orders, const Node& owner) {
    if (is_control_flow(node)) fail("a composite cannot hold a loop or an if");
    if (reads_values(node)) check_input_count(*node.op, inputs.size());
    if (node.op == &kCheckOp) {
      run_check(tensor_of(inputs[0]), node.attrs);
      return {};
    }
    if (node.op == &kReadSizesOp) {
      for (const auto& [name, size] : values_of_names(node, tensor_of(inputs[0]))) {
        bindings_.bind(name, size);
        plan_.names.emplace_back(name, size);
      }
      return {};
    }
    if (node.op != nullptr && node.op->shape_rule != nullptr) {
      if (node.op->view != nullptr) return {add_view(*node.op, node.attrs, inputs, owner.name)};
      if (auto outputs = add_kernel(*node.op, node.attrs, inputs, orders, owner.name))
        return *outputs;
    }
    return add_graph(*node.body, inputs, orders, &owner);
  }

  Planned add_view(const Op& op, const Attrs& unbound, const std::vector<Planned>& inputs,
                   const std::string& name) {
    const Attrs attrs = unbound.bound(bindings_);
    const Ints sizes = lay_out_operands(op, layouts_of(inputs), attrs).outputs[0].sizes;
    std::optional<View> view = op.view(inputs[0].layout, sizes, attrs);
    if (!view) return add_view(op, unbound, {add_contiguous_copy(inputs[0], name)}, name);
    Planned result = inputs[0];
    result.layout = std::move(view->layout);
    result.place.address.offset +=
        view->offset * static_cast<int64_t>(item_size(result.layout.dtype));
    result.depends_on_sizes = result.depends_on_sizes || unbound.has_named_sizes();
    return result;
  }

  static Layouts layouts_of(const std::vector<Planned>& values) {
    Layouts layouts;
    for (const Planned& value : values) layouts.push_back(value.layout);
    return layouts;
  }

  // Returns nothing if the operator's body must run instead.
  std::optional<std::vector<Planned>> add_kernel(const Op& op, const Attrs& unbound,
                                                 std::vector<Planned> inputs, const Orders& orders,
                                                 const std::string& name) {
    for (Planned& input : inputs) {
      if (op.needs_contiguous_inputs && !input.layout.is_contiguous())
        input = add_contiguous_copy(input, name);
    }
    const Attrs attrs = unbound.bound(bindings_);
    Operands operands = lay_out_operands(op, layouts_of(inputs), attrs);
    for (size_t i = 0; op.can_overwrite != nullptr && i < orders.size(); ++i) {
      Layout& output = operands.outputs[i];
      if (const auto& order = orders[i]) output = dense_layout(output.dtype, output.sizes, *order);
    }
    const bool is_shared =
        !unbound.has_named_sizes() && std::ranges::all_of(inputs, &Planned::is_shared);
    const bool folds = op.can_fold && !is_adding_outputs_ &&
                       std::ranges::all_of(inputs, &Planned::is_constant) &&
                       (must_fold_ || is_worth_folding(operands, is_shared));
    if (!folds) {
      if (!is_cpu(device_)) operands.gpu = &device_;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].is_shared()) operands.mark_constant(i);
      }
    }
    KernelPtr kernel = prepare_kernel(op, operands, attrs);
    if (!kernel) return std::nullopt;
    if (folds && !is_shared) return fold_for_this_plan(*kernel, inputs, operands.outputs);
    if (folds) {
      return fold_in_cache({.operation = std::string(op.name),
                            .attrs = attrs,
                            .outputs = operands.outputs,
                            .kernel = std::move(kernel),
                            .node = name},
                           inputs);
    }

    for (DerivedInput& form : kernel->take_derived_inputs()) {
      if (form.is_extra) inputs.push_back(inputs[form.input]);
      Planned& input = form.is_extra ? inputs.back() : inputs[form.input];
      input = fold_in_cache({.operation = std::move(form.tag),
                             .outputs = {form.layout},
                             .kernel = std::move(form.make),
                             .node = name},
                            {input})[0];
    }
    if (op.can_overwrite != nullptr && !orders.empty())
      overwriters_[plan_.steps.size()] = {.op = &op, .attrs = attrs, .operands = operands};
    const std::string label = label_of(op, attrs) + (kernel->falls_back() ? " (on the cpu)" : "");
    return add_step(
        {.kernel = std::move(kernel),
         .is_brief = op.can_fold && is_small(operands.inputs) && is_small(operands.outputs),
         .name = name,
         .label = label,
         .output_sizes = operands.outputs[0].sizes,
         .multiply_adds = op.multiply_adds != nullptr ? op.multiply_adds(operands) : 0},
        inputs, operands.outputs);
  }

  std::vector<Planned> add_step(Step step, const std::vector<Planned>& inputs,
                                const Layouts& layouts) {
    for (const Planned& input : inputs) {
      Place& place = step.inputs.emplace_back(input.place);
      if (place.area == Area::workspace) {
        blocks_[place.index].last_step = std::ssize(plan_.steps);
      } else if (place.area == Area::input) {
        last_reads_[place.index] = std::ssize(plan_.steps);
      } else if (place.area == Area::constant) {
        plan_.constants.push_back(upload(input.storage, device_));
        place.address.handle = plan_.constants.back()->address().handle;
      } else if (place.area == Area::cache && cache_handles_.try_emplace(place.index).second) {
        fold_budget_ -= static_cast<int64_t>(cache_.folded_bytes(place.index));
      }
    }
    std::vector<Planned> outputs;
    for (const Layout& layout : layouts) {
      outputs.push_back({.layout = layout, .place = new_block(layout.bytes())});
      step.outputs.push_back(outputs.back().place);
    }
    step.scratch = new_block(step.kernel->scratch_bytes());
    plan_.steps.push_back(std::move(step));
    return outputs;
  }

  // A folded result stays in memory, where a step's result shares the workspace with others. So a
  // large one is folded only if all plans share it, and it is about as large as its inputs.
  bool is_worth_folding(const Operands& operands, bool is_shared) const {
    if (is_small(operands.outputs)) return true;
    if (!is_shared || fold_budget_ <= 0) return false;
    size_t max_bytes = 0;
    for (const Layout& input : operands.inputs) {
      // An expanded input reaches less memory than it has elements, and a slice more.
      const auto [before, after] = extent_of(input);
      max_bytes += max_fold_growth(device_) * std::min<size_t>(before + after, input.bytes());
    }
    return std::ranges::all_of(operands.outputs,
                               [&](const Layout& out) { return out.bytes() <= max_bytes; });
  }

  std::vector<Planned> fold_in_cache(Fold fold, const std::vector<Planned>& inputs) {
    for (const Planned& input : inputs) fold.inputs.push_back(input.view());
    const Layouts layouts = fold.outputs;
    ConstantId id = cache_.add(std::move(fold));
    std::vector<Planned> outputs;
    for (const Layout& layout : layouts) outputs.push_back(in_cache(id++, layout));
    return outputs;
  }

  std::vector<Planned> fold_for_this_plan(const Kernel& kernel, const std::vector<Planned>& inputs,
                                          const Layouts& layouts) {
    Tensors tensors;
    for (const Planned& input : inputs) tensors.push_back(tensor_of(input));
    std::vector<Planned> outputs;
    for (const Tensor& output : launch(kernel, tensors, layouts, cpu_device())) {
      outputs.push_back({.layout = layout_of(output),
                         .place = {.area = Area::constant},
                         .storage = output.impl().storage,
                         .depends_on_sizes = true});
    }
    return outputs;
  }

  // A constant's elements, on the CPU.
  Tensor tensor_of(const Planned& value) {
    if (!value.is_constant()) fail("a size depends on data that is known only when the model runs");
    const ConstantId id = value.place.index;
    return tensor_over(value.storage ? value.storage : cache_.fetch({&id, 1}, cpu_device())[0],
                       value.layout, value.place.address.offset);
  }

  Planned add_contiguous_copy(const Planned& value, const std::string& name) {
    return add_kernel(kElementwiseOp, contiguous_copy_attrs(value.layout.dtype), {value}, {}, name)
        .value()[0];
  }

  Place new_block(size_t bytes) {
    const int64_t step = std::ssize(plan_.steps);
    blocks_.push_back(
        {.bytes = static_cast<int64_t>(bytes), .first_step = step, .last_step = step});
    return {.area = Area::workspace, .index = blocks_.size() - 1};
  }

  // If a workspace block holds exactly this value, in that order, the caller's buffer takes the
  // place of that block. Any other value is first copied into such a block.
  void add_output(Planned value, const std::optional<Ints>& wanted, const std::string& name) {
    const Ints order = wanted ? *wanted : axis_order(value.layout);
    const bool fills_block =
        value.place.area == Area::workspace && is_dense_in(value.layout, order) &&
        !output_of_block_.contains(value.place.index) &&
        blocks_[value.place.index].bytes == static_cast<int64_t>(value.layout.bytes());
    if (!fills_block) {
      value = add_kernel(kElementwiseOp, contiguous_copy_attrs(value.layout.dtype), {value},
                         {order}, name)
                  .value()[0];
    }
    output_of_block_[value.place.index] = output_blocks_.size();
    output_blocks_.push_back(value.place.index);
    blocks_[value.place.index].bytes = 0;
    plan_.outputs.push_back(dense_layout(value.layout.dtype, value.layout.sizes, order));
  }

  // Whether the step that makes the block may write it over `target`, which it reads.
  bool can_overwrite(size_t block, Area area, size_t target) const {
    const int64_t writer = blocks_[block].first_step;
    const auto found = overwriters_.find(writer);
    if (found == overwriters_.end()) return false;
    const auto& [op, attrs, operands] = found->second;
    const Step& step = plan_.steps[writer];
    const auto output = static_cast<size_t>(std::ranges::find(step.outputs, block, &Place::index) -
                                            step.outputs.begin());
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const Place& place = step.inputs[i];
      if (place.area == area && place.index == target &&
          (place.address.offset != 0 ||
           !have_same_elements(operands.inputs[i], operands.outputs[output]) ||
           !op->can_overwrite(attrs, i, output))) {
        return false;
      }
    }
    return true;
  }

  // The same for an input of the graph, which has the block's layout, and may have other readers.
  bool can_write_over(size_t block, size_t input) const {
    const int64_t writer = blocks_[block].first_step;
    if (last_reads_[input] != writer) return last_reads_[input] < writer;
    return can_overwrite(block, Area::input, input);
  }

  // Lets the step's outputs take the blocks that die there. That saves memory, and also the time to
  // fetch the output's cache lines.
  void run_in_place(size_t index) {
    const Step& step = plan_.steps[index];
    std::set<size_t> taken;
    for (const Place& output : step.outputs) {
      Lifetime& block = blocks_[output.index];
      for (const Place& input : step.inputs) {
        if (input.area != Area::workspace || block.bytes == 0 || block.overwritten) continue;
        const Lifetime& old = blocks_[input.index];
        if (old.last_step == block.first_step && old.bytes == block.bytes &&
            can_overwrite(output.index, Area::workspace, input.index) &&
            taken.insert(input.index).second) {
          block.overwritten = input.index;
        }
      }
    }
  }

  // The caller's buffer for this output is that input. If a step would spoil the input too early,
  // the output goes back into the workspace, and a last step copies it.
  void write_over(size_t output, size_t input, const Layout& layout, const std::string& name) {
    const size_t block = output_blocks_[output];
    const Layout made = std::exchange(plan_.outputs[output], layout);
    if (have_same_elements(made, layout) && can_write_over(block, input)) return;
    output_of_block_.erase(block);
    blocks_[block].bytes = static_cast<int64_t>(made.bytes());
    const Operands operands{{made}, {layout}, is_cpu(device_) ? nullptr : &device_};
    KernelPtr copy = prepare_kernel(kElementwiseOp, operands, contiguous_copy_attrs(made.dtype));
    if (copy->falls_back()) fail("{} cannot write {} in place", device_.name(), made.dtype);
    const size_t target =
        add_step({.kernel = std::move(copy), .name = name, .label = "copy"},
                 {{.layout = made, .place = {.area = Area::workspace, .index = block}}},
                 {layout})[0]
            .place.index;
    output_of_block_[target] = output;
    blocks_[target].bytes = 0;
  }

  // Packs the workspace, and fetches all the constants at once so that they share intermediates.
  void assign_addresses() {
    plan_.workspace_bytes = pack_lifetimes(blocks_);
    std::vector<ConstantId> ids;
    ids.reserve(cache_handles_.size());
    for (const auto& [id, handle] : cache_handles_) ids.push_back(id);
    const std::vector<std::shared_ptr<Storage>> fetched = cache_.fetch(ids, device_);
    for (size_t i = 0; i < ids.size(); ++i) cache_handles_[ids[i]] = fetched[i]->address().handle;
    plan_.constants.insert(plan_.constants.end(), fetched.begin(), fetched.end());
    for (Step& step : plan_.steps) {
      for (Place& place : step.inputs) assign_address(place);
      for (Place& place : step.outputs) assign_address(place);
      assign_address(step.scratch);
    }
  }

  void assign_address(Place& place) const {
    if (place.area == Area::cache) {
      place.area = Area::constant;
      place.address.handle = cache_handles_.at(place.index);
    }
    if (place.area != Area::workspace) return;
    if (const auto output = output_of_block_.find(place.index); output != output_of_block_.end()) {
      place = {.area = Area::output, .index = output->second, .address = place.address};
    } else {
      place.address.offset += blocks_[place.index].offset;
    }
  }

  DimBindings bindings_;
  ConstantCache& cache_;
  Device& device_;
  std::vector<bool> is_size_source_;
  bool must_fold_ = false;
  bool is_adding_outputs_ = false;  // each run must fill its outputs, so no copy is folded
  // The bytes of folded constants that steps may still read. It stops a graph that derives many
  // results from one weight from keeping them all.
  int64_t fold_budget_ = 0;
  Plan plan_;
  std::vector<Lifetime> blocks_;
  std::map<size_t, size_t> output_of_block_;
  std::vector<size_t> output_blocks_;
  std::vector<int64_t> last_reads_;  // for each input, the last step that reads it
  struct Overwriter {
    const Op* op;
    Attrs attrs;
    Operands operands;
  };
  std::map<size_t, Overwriter> overwriters_;   // the steps that may run in place
  std::map<ConstantId, void*> cache_handles_;  // of the blocks that steps read; set at the end
};

}  // namespace

Plan make_plan(const Graph& graph, std::span<const Layout> inputs,
               std::span<const OutputPlacement> placements, DimBindings bindings,
               ConstantCache& constants) {
  return Planner(std::move(bindings), constants).plan(graph, inputs, placements);
}

bool reads_values(const Node& node) { return node.op == &kReadSizesOp || node.op == &kCheckOp; }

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

}  // namespace upslope
