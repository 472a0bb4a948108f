// Writes a graph as ONNX. Each primitive has a rule that writes it as ONNX nodes. A composite is
// written as its body, unless it has a rule too because ONNX has the same operator.
#include "frontends/onnx/export/export.h"

#include <algorithm>
#include <bit>
#include <numbers>

#include "core/dtype.h"
#include "frontends/onnx/export/writer.h"
#include "ops/control.h"
#include "ops/conv/window.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace onnx {
namespace {

using Value = Writer::Value;

// The node that a rule writes.
struct Call {
  Writer& add;
  const Attrs& attrs;
  std::vector<Value> inputs;
  TensorTypes outputs;

  Name input(size_t index) const { return add.name_of(inputs[index]); }
  const Shape& shape(const char* name) const { return attrs.get<Shape>(name); }
  Names all_inputs() const {
    Names names;
    for (size_t i = 0; i < inputs.size(); ++i) names.push_back(input(i));
    return names;
  }
};

// Returns the names of the outputs, or none if the rule does not cover this node. A composite's
// body is then written instead.
using Rule = Names (*)(const Call&);

Names write_reduce(const Call& call) {
  Writer& add = call.add;
  const ReduceOptions options = reduce_options(call.attrs);
  const DType compute = options.compute;
  const Name x = add.run_program(options.load ? *options.load : *identity_program(), call.inputs,
                                 compute, compute);
  const int64_t keepdim = options.keepdim ? 1 : 0;
  const auto reduce = [&](const char* op, const Name& input, int64_t keepdims) {
    return add(op, {input, add.sizes(to_shape(options.axes))},
               {{"keepdims", keepdims}, {"noop_with_empty_axes", int64_t{1}}});
  };
  if (options.kind == Reduction::exp_sum) {
    const Name top = reduce("ReduceMax", x, 1);
    const Name total = reduce("ReduceSum", add("Exp", {add("Sub", {x, top})}), keepdim);
    return {add.reshaped(top, call.outputs[0].shape), add("Sub", {total, add.number(1, compute)})};
  }
  constexpr std::array kNames = {"ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax",
                                 "ReduceMin", "ArgMax",     "ArgMin",     "ReduceLogSumExp"};
  const char* op = kNames.at(static_cast<size_t>(options.kind));
  if (finds_position(options.kind)) {
    if (options.axes.empty()) return {add.number(0, DType::int64)};
    return {add(op, {x}, {{"axis", options.axes[0]}, {"keepdims", keepdim}})};
  }
  const Value result{reduce(op, x, keepdim), {compute, call.outputs[0].shape}};
  return {add.run_program(options.finish ? *options.finish : *identity_program(), {&result, 1},
                          compute, options.dtype)};
}

Ints joined_pads(const Sliding& sliding) {
  Shape pads = sliding.pads_before;
  pads.append(sliding.pads_after.begin(), sliding.pads_after.end());
  return to_sizes(pads);
}

Names write_conv(const Call& call) {
  const Sliding sliding = sliding_of(call.attrs);
  const Shape& weights = call.inputs[1].type.shape;
  return {call.add("Conv", call.all_inputs(),
                   {{"kernel_shape", to_sizes({weights.begin() + 2, weights.end()})},
                    {"strides", sliding.strides},
                    {"dilations", sliding.dilations},
                    {"pads", joined_pads(sliding)},
                    {"group", call.attrs.integer("groups")}})};
}

Name sliced(Writer& add, const Name& x, const Shape& starts, const Shape& shape, const Shape& steps,
            const Shape& whole) {
  std::array<Shape, 4> lists;  // starts, ends, axes and steps
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (starts[axis] == 0 && steps[axis] == 1 && shape[axis] == whole[axis]) continue;
    const Dim last = starts[axis] + (shape[axis] - 1) * steps[axis];
    // With a negative step the end is counted from the back: ONNX reads -1 as the last element, not
    // as the place before the first.
    const Dim end = surely_less(0, steps[axis]) ? starts[axis] + shape[axis] * steps[axis]
                                                : last - 1 - whole[axis];
    const std::array<Dim, 4> entries = {starts[axis], end, axis, steps[axis]};
    for (size_t i = 0; i < lists.size(); ++i) lists.at(i).push_back(entries.at(i));
  }
  if (lists[0].empty()) return x;
  Names inputs{x};
  for (const Shape& list : lists) inputs.push_back(add.sizes(list));
  return add("Slice", inputs);
}

// In two cases the input is padded by a node of its own. ONNX's releases disagree on ceil_mode, so
// that is written as extra padding and a crop. And ONNX Runtime refuses pads as long as the window,
// which a dilated window may have.
Names write_pool(const Call& call) {
  Writer& add = call.add;
  Sliding sliding = sliding_of(call.attrs);
  const Ints window = call.attrs.integers("window");
  const bool is_max = call.attrs.get<std::string>("kind") == "max";
  const bool ceil_mode = call.attrs.integer("ceil_mode") != 0;
  const auto& [dtype, shape] = call.outputs[0];
  bool pads_first = ceil_mode;
  for (size_t i = 0; i < window.size(); ++i)
    pads_first |= !surely_less(max(sliding.pads_before[i], sliding.pads_after[i]), window[i]);
  Name x = call.input(0);
  if (pads_first) {
    Shape pads(2 * shape.size(), 0);
    for (size_t i = 0; i < window.size(); ++i) {
      pads[i + 2] = std::exchange(sliding.pads_before[i], 0);
      pads[shape.size() + i + 2] =
          std::exchange(sliding.pads_after[i], 0) + (ceil_mode ? sliding.strides[i] - 1 : 0);
    }
    x = add("Pad", {x, add.sizes(pads), add.number(is_max ? -INFINITY : 0, dtype)});
  }
  Attributes attributes{
      {"kernel_shape", window}, {"strides", sliding.strides}, {"pads", joined_pads(sliding)}};
  if (sliding.dilations != Ints(window.size(), 1))
    attributes.push_back({"dilations", sliding.dilations});
  if (!is_max) attributes.push_back({"count_include_pad", int64_t{1}});
  x = add(is_max ? "MaxPool" : "AveragePool", {x}, attributes);
  if (ceil_mode) {
    x = add("Slice", {x, add.sizes(Shape(shape.size(), 0)), add.sizes(shape)});
  }
  const auto window_size = static_cast<double>(product(call.shape("window")).number());
  return {is_max ? x : add("Mul", {x, add.number(window_size, dtype)})};
}

// 0, 1, 2... in that shape.
Name positions(Writer& add, const Shape& shape) {
  const Name count = add.reshaped(add.sizes({product(shape)}), {});
  const Name list = add("Range", {add.number(0, DType::int64), count, add.number(1, DType::int64)});
  return shape.size() == 1 ? list : add.reshaped(list, shape);
}

// A Pad if the base is one constant repeated, else a scatter into the flattened base.
Names write_insert(const Call& call) {
  Writer& add = call.add;
  const Shape& whole = call.outputs[0].shape;
  const Shape& part = call.inputs[1].type.shape;
  const Shape& starts = call.shape("starts");
  const Tensor& base = call.inputs[0].constant;
  if (base.defined() && base.rank() == 0 && call.shape("steps") == Shape(whole.size(), 1)) {
    if (whole.empty()) return {call.input(1)};
    Shape pads = starts;
    for (size_t i = 0; i < whole.size(); ++i) pads.push_back(whole[i] - starts[i] - part[i]);
    return {add("Pad", {call.input(1), add.sizes(pads), add.constant(base)})};
  }
  const Name places = sliced(add, positions(add, whole), starts, part, call.shape("steps"), whole);
  return {add.reshaped(add("ScatterElements", {add.reshaped(call.input(0), {product(whole)}),
                                               add.reshaped(places, {product(part)}),
                                               add.reshaped(call.input(1), {product(part)})}),
                       whole)};
}

// Stacks the inputs from `first` on along a new last axis, as GatherND and ScatterND take indices.
Name coordinates(const Call& call, size_t first) {
  Writer& add = call.add;
  Shape joint;
  for (const Value& index : std::span(call.inputs).subspan(first))
    joint = broadcast_shapes("index", joint, index.type.shape);
  Names columns;
  for (size_t i = first; i < call.inputs.size(); ++i) {
    const Name whole = call.inputs[i].type.shape == joint
                           ? call.input(i)
                           : add("Expand", {call.input(i), add.sizes(joint)});
    columns.push_back(add("Unsqueeze", {whole, add.sizes({-1})}));
  }
  return add("Concat", columns, {{"axis", int64_t{-1}}});
}

Names write_gather(const Call& call) {
  if (call.inputs.size() == 2) return {call.add("Gather", call.all_inputs())};
  return {call.add("GatherND", {call.input(0), coordinates(call, 1)})};
}

Names write_scatter(const Call& call) {
  constexpr std::array kModes = {"none", "add", "mul", "min", "max"};
  return {call.add("ScatterND", {call.input(0), coordinates(call, 2), call.input(1)},
                   {{"reduction", kModes.at(call.attrs.integer("accumulate"))}})};
}

// The opset has only CumSum. The other scans join each element with the one 1, 2, 4... before it.
Names write_scan(const Call& call) {
  static const auto log_add = make_program<2>("logaddexp", [](const Expr& a, const Expr& b) {
    return scalar::maximum(a, b) + scalar::where(scalar::eq(a, b), std::numbers::ln2,
                                                 scalar::log1p(scalar::exp(-scalar::abs(a - b))));
  });
  Writer& add = call.add;
  const auto& kind = call.attrs.get<std::string>("kind");
  if (kind == "sum") return {add("CumSum", {call.input(0), add.number(-1, DType::int64)})};
  const TensorType& type = call.outputs[0];
  const Dim length = type.shape.back();
  const Name neutral = add.number(kind == "prod" ? 1 : -INFINITY, type.dtype);
  Name totals = call.input(0);
  for (int64_t gap = 1; gap < (length.is_number() ? length.number() : INT32_MAX); gap *= 2) {
    Shape pads(2 * type.rank(), 0);
    pads[type.rank() - 1] = min(gap, length);
    const Name earlier = add("Slice", {add("Pad", {totals, add.sizes(pads), neutral}),
                                       add.sizes({0}), add.sizes({length}), add.sizes({-1})});
    const std::array<Value, 2> pair{Value{earlier, type}, Value{totals, type}};
    totals = add.run_program(kind == "prod" ? *program_of(ScalarOp::mul) : *log_add, pair,
                             type.dtype, type.dtype);
  }
  return {totals};
}

Names write_random(const Call& call) {
  const Name like = call.add("ConstantOfShape", {call.add.sizes(call.shape("shape"))});
  const char* op = call.attrs.integer("normal") != 0 ? "RandomNormalLike" : "RandomUniformLike";
  const DType dtype = call.outputs[0].dtype;
  const DType drawn = compute_type(dtype);
  Attributes attributes{{"dtype", int64_t{element_type_of(drawn)}}};
  if (call.attrs.has("seed")) {  // the importer stores ONNX's float seed as the bits of a double
    attributes.push_back(
        {"seed", static_cast<float>(std::bit_cast<double>(call.attrs.integer("seed")))});
  }
  return {call.add.cast(call.add(op, {like}, attributes), drawn, dtype)};
}

Names write_custom(const Call& call) {
  const auto& name = call.attrs.get<std::string>("operator");
  const size_t dot = name.rfind('.');
  Attributes attributes;
  for (const auto& [key, value] : own_attributes(call.attrs)) {
    std::visit(
        [&, &name = key](const auto& list) {
          using List = std::decay_t<decltype(list)>;
          if constexpr (!std::is_same_v<List, std::string>) {
            if (list.size() == 1) return attributes.push_back({name, list[0]});
          }
          attributes.push_back({name, list});
        },
        value);
  }
  Names outputs =
      call.add.add_node(name.substr(dot + 1), call.all_inputs(), attributes, call.outputs.size());
  if (dot != std::string::npos) call.add.last_node().set_domain(name.substr(0, dot));
  return outputs;
}

bool are_all(const Call& call, DType dtype) {
  return std::ranges::all_of(call.inputs, [&](const Value& x) { return x.type.dtype == dtype; });
}

Names write_softmax(const Call& call, const char* op) {
  const Ints axes = call.attrs.integers("axes");
  if (axes.size() != 1 || !is_floating(call.inputs[0].type.dtype)) return {};
  return {call.add(op, {call.input(0)}, {{"axis", axes[0]}})};
}

Names write_layer_norm(const Call& call) {
  const auto& [dtype, shape] = call.inputs[0].type;
  const Ints axes = call.attrs.integers("axes");
  if (axes.empty() || axes != axis_range(axes[0], std::ssize(shape)) || !are_all(call, dtype))
    return {};
  const Shape row(shape.begin() + axes[0], shape.end());
  if (call.inputs[1].type.shape != row || call.inputs[2].type.shape != row) return {};
  return {call.add(
      "LayerNormalization", call.all_inputs(),
      {{"axis", axes[0]}, {"epsilon", static_cast<float>(call.attrs.get<double>("epsilon"))}})};
}

Names write_batch_norm(const Call& call) {
  const auto is_list = [](const Value& x) { return x.type.rank() == 1; };
  if (!are_all(call, DType::float32) || std::ranges::count_if(call.inputs, is_list) != 4) return {};
  return {call.add("BatchNormalization", call.all_inputs(),
                   {{"epsilon", static_cast<float>(call.attrs.get<double>("epsilon"))}})};
}

const std::map<std::string, Rule>& rules() {
  static const std::map<std::string, Rule> table = {
      {"argsort",
       [](const Call& call) -> Names {
         return {call.add.add_node("TopK", {call.input(0), call.add.sizes(call.shape("count"))},
                                   {{"largest", call.attrs.integer("descending")}}, 2)[1]};
       }},
      {"batch_norm", write_batch_norm},
      {"concat",
       [](const Call& call) -> Names {
         return {call.add("Concat", call.all_inputs(), {{"axis", call.attrs.integer("axis")}})};
       }},
      {"conv", write_conv},
      {"cumulate", write_scan},
      {"custom", write_custom},
      {"det", [](const Call& call) -> Names { return {call.add("Det", call.all_inputs())}; }},
      {"elementwise",
       [](const Call& call) -> Names {
         return {call.add.run_program(*call.attrs.get<ProgramPtr>("program"), call.inputs,
                                      call.attrs.get<DType>("compute"), call.outputs[0].dtype)};
       }},
      {"expand",
       [](const Call& call) -> Names {
         if (call.inputs[0].type == call.outputs[0]) return {call.input(0)};
         return {call.add("Expand", {call.input(0), call.add.sizes(call.shape("shape"))})};
       }},
      {"gather", write_gather},
      {"insert", write_insert},
      {"iota",
       [](const Call& call) -> Names { return {positions(call.add, call.shape("shape"))}; }},
      {"layer_norm", write_layer_norm},
      {"log_softmax", [](const Call& call) { return write_softmax(call, "LogSoftmax"); }},
      {"matmul", [](const Call& call) -> Names { return {call.add("MatMul", call.all_inputs())}; }},
      {"permute",
       [](const Call& call) -> Names {
         const Ints order = call.attrs.integers("order");
         if (std::ranges::is_sorted(order)) return {call.input(0)};
         return {call.add("Transpose", {call.input(0)}, {{"perm", order}})};
       }},
      {"pool", write_pool},
      {"random", write_random},
      {"reduce", write_reduce},
      {"reshape",
       [](const Call& call) -> Names {
         if (call.inputs[0].type == call.outputs[0]) return {call.input(0)};
         return {call.add.reshaped(call.input(0), call.shape("shape"))};
       }},
      {"scatter", write_scatter},
      {"sizes", [](const Call& call) -> Names { return {call.add.sizes(call.shape("values"))}; }},
      {"slice",
       [](const Call& call) -> Names {
         return {sliced(call.add, call.input(0), call.shape("starts"), call.shape("shape"),
                        call.shape("steps"), call.inputs[0].type.shape)};
       }},
      {"softmax", [](const Call& call) { return write_softmax(call, "Softmax"); }}};
  return table;
}

std::vector<Value> write_graph(Writer& writer, const Graph& graph, std::span<const Value> inputs);

// ONNX's branches take no inputs. They read the captured values by name.
Names write_if(const Call& call, const upslope::Node& node) {
  Writer& add = call.add;
  const auto write_branch = [&](const char* attribute, const Graph& branch) {
    return add.subgraph(
        attribute, [&] { return write_graph(add, branch, std::span(call.inputs).subspan(1)); });
  };
  proto::AttributeProto then_branch = write_branch("then_branch", *node.body);
  proto::AttributeProto else_branch = write_branch("else_branch", *node.else_body);
  Names outputs = add.add_node("If", {call.input(0)}, {}, call.outputs.size());
  *add.last_node().add_attribute() = std::move(then_branch);
  *add.last_node().add_attribute() = std::move(else_branch);
  for (size_t i = 0; i < outputs.size(); ++i)
    add.define_sizes_by_shape(outputs[i], call.outputs[i]);
  return outputs;
}

Names write_node(const Call& call, const upslope::Node& node) {
  if (node.op == &kIfOp) return write_if(call, node);
  const auto rule = rules().find(node.op_name);
  Names names = rule == rules().end() ? Names{} : rule->second(call);
  if (!names.empty()) return names;
  if (!node.body || is_control_flow(node))
    fail("{} cannot be written as ONNX; export to an .om file", node.label());
  for (const Value& result : write_graph(call.add, *node.body, call.inputs))
    names.push_back(call.add.name_of(result));
  return names;
}

std::vector<Value> write_graph(Writer& writer, const Graph& graph, std::span<const Value> inputs) {
  std::vector<Value> values;
  values.reserve(graph.values.size());
  for (const auto& value : graph.values)
    values.push_back({.type = value.type, .constant = value.constant});
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i]] = inputs[i];
  // The scalar of each value that is one constant expanded. An insert into one is a Pad.
  std::map<ValueId, Tensor> fill_values;

  for (const upslope::Node& node : graph.nodes) {
    Call call{.add = writer, .attrs = node.attrs};
    for (const ValueId id : node.inputs) call.inputs.push_back(values[id]);
    for (const ValueId id : node.outputs) call.outputs.push_back(values[id].type);
    if (node.op == &kReadSizesOp) {
      writer.define_sizes_by_elements(call.input(0), call.shape("names"));
      continue;
    }
    const Tensor first = call.inputs.empty() ? Tensor() : call.inputs[0].constant;
    if (node.op_name == "expand" && first.defined() && first.numel() == 1)
      fill_values[node.outputs[0]] = reshape(first, {});
    if (node.op_name == "insert" && fill_values.contains(node.inputs[0]) &&
        call.shape("steps") == Shape(call.outputs[0].rank(), 1))
      call.inputs[0].constant = fill_values[node.inputs[0]];

    const Names names = write_node(call, node);
    for (size_t i = 0; i < node.outputs.size(); ++i) values[node.outputs[i]].name = names[i];
  }
  std::vector<Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const GraphOutput& output : graph.outputs) outputs.push_back(values[output.value]);
  return outputs;
}

// Drops the nodes and initializers that nothing reads, of which some runtimes warn.
void remove_unread(proto::GraphProto& graph) {
  std::set<std::string> read;
  for (const auto& output : graph.output()) read.insert(output.name());
  const auto is_unread = [&](const std::string& name) { return !read.contains(name); };
  const auto erase_if = [](auto& list, const auto& predicate) {
    list.erase(std::remove_if(list.begin(), list.end(), predicate), list.end());
  };
  const auto is_unused = [&](const proto::NodeProto& node) {
    return std::ranges::all_of(node.output(), is_unread);
  };
  for (auto node = graph.node().rbegin(); node != graph.node().rend(); ++node) {
    if (is_unused(*node)) continue;
    visit_nested(*node, [&](const proto::NodeProto& reader) {
      read.insert(reader.input().begin(), reader.input().end());
    });
  }
  erase_if(*graph.mutable_node(), is_unused);
  erase_if(*graph.mutable_initializer(),
           [&](const auto& tensor) { return is_unread(tensor.name()); });
}

}  // namespace
}  // namespace onnx

std::string export_onnx(const Graph& graph) {
  using namespace onnx;
  proto::ModelProto model;
  proto::GraphProto& out = *model.mutable_graph();
  Writer writer(out);
  std::vector<Writer::Value> inputs;
  for (const ValueId id : graph.inputs) {
    const auto& [name, type, constant] = graph.values[id];
    describe(*out.add_input(), name, type);
    inputs.push_back({name, type});
    writer.define_sizes_by_shape(name, type);
  }
  const std::vector<Writer::Value> outputs = write_graph(writer, graph, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    writer("Identity", {writer.name_of(outputs[i])});
    writer.last_node().set_output(0, graph.outputs[i].name);
    describe(*out.add_output(), graph.outputs[i].name, outputs[i].type);
  }
  remove_unread(out);

  return serialize(model);
}

}  // namespace upslope
