#include "frontends/onnx/export/writer.h"

#include <algorithm>
#include <climits>

#include "upslope/ops.h"

namespace upslope::onnx {
namespace {

void fill(proto::TensorProto& out, const Tensor& tensor) {
  const Tensor dense = contiguous(tensor);
  out.set_data_type(element_type_of(tensor.dtype()));
  for (const int64_t size : tensor.sizes()) out.add_dims(size);
  out.set_raw_data(bytes_of(dense).data(), bytes_of(dense).size());
}

struct AttributeSetter {
  using Proto = proto::AttributeProto;
  Proto& out;

  Proto::AttributeType operator()(int64_t value) const { return out.set_i(value), Proto::INT; }
  Proto::AttributeType operator()(float value) const { return out.set_f(value), Proto::FLOAT; }
  Proto::AttributeType operator()(const std::string& text) const {
    return out.set_s(text), Proto::STRING;
  }
  Proto::AttributeType operator()(const Ints& values) const {
    return out.mutable_ints()->Add(values.begin(), values.end()), Proto::INTS;
  }
  Proto::AttributeType operator()(const std::vector<float>& values) const {
    return out.mutable_floats()->Add(values.begin(), values.end()), Proto::FLOATS;
  }
  Proto::AttributeType operator()(const Tensor& tensor) const {
    return fill(*out.mutable_t(), tensor), Proto::TENSOR;
  }
};

// AveragePool has dilations since opset 19. Every other node that is written means the same there.
bool is_dilated_average(const proto::NodeProto& node) {
  return node.op_type() == "AveragePool" &&
         std::ranges::count(node.attribute(), "dilations", &proto::AttributeProto::name) > 0;
}

}  // namespace

void add_attributes(proto::NodeProto& node, const Attributes& attributes) {
  for (const auto& [name, value] : attributes) {
    proto::AttributeProto& out = *node.add_attribute();
    out.set_name(name);
    out.set_type(std::visit(AttributeSetter{out}, value));
  }
}

void visit_nested(const proto::NodeProto& node, FunctionRef<void(const proto::NodeProto&)> visit) {
  visit(node);
  for (const proto::AttributeProto& attribute : node.attribute()) {
    for (const proto::NodeProto& inner : attribute.g().node()) visit_nested(inner, visit);
  }
}

void describe(proto::ValueInfoProto& info, const std::string& name, const TensorType& type) {
  info.set_name(name);
  auto& tensor = *info.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(element_type_of(type.dtype));
  auto& shape = *tensor.mutable_shape();
  for (const Dim dim : type.shape) {
    auto& entry = *shape.add_dim();
    dim.is_number() ? entry.set_dim_value(dim.number()) : entry.set_dim_param(to_string(dim));
  }
}

std::string serialize(proto::ModelProto& model) {
  std::set<std::string> domains{""};
  bool needs_19 = false;
  for (const proto::NodeProto& outer : model.graph().node()) {
    visit_nested(outer, [&](const proto::NodeProto& node) {
      domains.insert(node.domain());
      needs_19 = needs_19 || is_dilated_average(node);
    });
  }
  for (const std::string& domain : domains) {
    auto& opset = *model.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(!domain.empty() ? 1 : needs_19 ? 19 : kWrittenOpset);
  }
  model.mutable_graph()->set_name("main");
  model.set_ir_version(needs_19 ? 9 : 8);
  model.set_producer_name("upslope");
  if (model.ByteSizeLong() > INT_MAX)
    fail("the model is over the limit of 2 GiB for one ONNX file");
  return model.SerializeAsString();
}

Names Writer::add_node(const std::string& op, const Names& inputs, const Attributes& attributes,
                       size_t output_count) {
  proto::NodeProto& node = *graph_->add_node();
  node.set_op_type(op);
  for (const Name& input : inputs) node.add_input(input);
  add_attributes(node, attributes);
  for (size_t i = 0; i < output_count; ++i) node.add_output(new_name(op));
  node.set_name(node.output(0).substr(1));
  return {node.output().begin(), node.output().end()};
}

proto::AttributeProto Writer::subgraph(const std::string& attribute,
                                       FunctionRef<std::vector<Value>()> write) {
  proto::AttributeProto result;
  result.set_name(attribute);
  result.set_type(proto::AttributeProto::GRAPH);
  proto::GraphProto* const outer = std::exchange(graph_, result.mutable_g());
  const std::map<int64_t, Name> outer_sizes = sizes_;
  graph_->set_name(attribute);
  // ONNX wants each output to be computed by a node of the subgraph itself.
  for (const Value& output : write())
    describe(*graph_->add_output(), (*this)("Identity", {name_of(output)}), output.type);
  sizes_ = outer_sizes;  // those computed inside are not visible outside
  graph_ = outer;
  return result;
}

Name Writer::constant(const Tensor& tensor) {
  const TensorImpl& impl = tensor.impl();
  std::vector<int64_t> place{impl.offset};
  for (const Ints& list : {impl.layout.sizes, impl.layout.strides})
    place.insert(place.end(), list.begin(), list.end());
  const auto [entry, is_new] = constants_.try_emplace({impl.storage, tensor.dtype(), place});
  if (is_new) {
    proto::TensorProto& out = *main_graph_.add_initializer();
    out.set_name(entry->second = new_name("constant"));
    fill(out, tensor);
  }
  return entry->second;
}

Name Writer::number(double value, DType dtype) { return constant(upslope::cast(value, dtype)); }

Name Writer::cast(const Name& name, DType from, DType to) {
  return from == to ? name : (*this)("Cast", {name}, {{"to", int64_t{element_type_of(to)}}});
}

Name Writer::as(const Value& value, DType dtype) {
  if (value.constant.defined() && (value.type.dtype == dtype || value.constant.numel() == 1)) {
    return constant(upslope::cast(value.constant, dtype));
  }
  return cast(value.constant.defined() ? constant(value.constant) : value.name, value.type.dtype,
              dtype);
}

void Writer::define_sizes_by_shape(const Name& tensor, const TensorType& type) {
  for (int64_t axis = 0; axis < type.rank(); ++axis)
    size_sources_.try_emplace(DimCode::of(type.shape[axis]), SizeSource{tensor, axis, true});
}

void Writer::define_sizes_by_elements(const Name& list, const Shape& names) {
  for (int64_t i = 0; i < std::ssize(names); ++i)
    size_sources_.try_emplace(DimCode::of(names[i]), SizeSource{list, i, false});
}

Name Writer::size(Dim dim) {
  if (dim.is_number()) return sizes({dim});
  if (const auto found = sizes_.find(DimCode::of(dim)); found != sizes_.end()) return found->second;
  Writer& add = *this;
  const auto compute = [&]() -> Name {
    const DimParts parts = parts_of(dim);
    if (parts.op == DimOp::name) {
      const auto& [source, index, is_shape] = size_sources_.at(DimCode::of(dim));
      return is_shape ? add("Shape", {source}, {{"start", index}, {"end", index + 1}})
                      : add("Gather", {source, sizes({index})});
    }
    const Name a = size(parts.left);
    const Name b = size(parts.right);
    switch (parts.op) {
      case DimOp::add:
        return add("Add", {a, b});
      case DimOp::multiply:
        return add("Mul", {a, b});
      case DimOp::floor_div:  // ONNX's Div rounds toward zero
        return add("Div",
                   {surely_not_negative(parts.left) ? a : add("Sub", {a, add("Mod", {a, b})}), b});
      case DimOp::min:
        return add("Min", {a, b});
      case DimOp::max:
        return add("Max", {a, b});
      case DimOp::broadcast:
        return add("Where", {add("Equal", {a, sizes({1})}), b, a});
      case DimOp::number:
      case DimOp::name:
        break;
    }
    fail("the size {} cannot be written as ONNX; export to an .om file", dim);
  };
  return sizes_[DimCode::of(dim)] = compute();
}

Name Writer::sizes(const Shape& shape) {
  if (is_static(shape)) {
    const Ints numbers = to_sizes(shape);
    return constant(tensor(std::vector(numbers.begin(), numbers.end())));
  }
  Names entries;
  for (const Dim dim : shape) entries.push_back(size(dim));
  return entries.size() == 1 ? entries[0] : (*this)("Concat", entries, {{"axis", int64_t{0}}});
}

// A single symbolic size is written as -1, which keeps the shape a constant.
Name Writer::reshaped(const Name& name, const Shape& shape) {
  const auto is_open = [](Dim dim) { return !dim.is_number(); };
  if (std::ranges::count_if(shape, is_open) > 1 || std::ranges::count(shape, Dim(0)) > 0) {
    return (*this)("Reshape", {name, sizes(shape)}, {{"allowzero", int64_t{1}}});
  }
  Shape constant_shape = shape;
  std::ranges::replace_if(constant_shape, is_open, Dim(-1));
  return (*this)("Reshape", {name, sizes(constant_shape)});
}

}  // namespace upslope::onnx
