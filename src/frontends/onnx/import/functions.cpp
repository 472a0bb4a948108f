#include "frontends/onnx/import/functions.h"

#include <algorithm>

#include "core/error.h"
#include "core/interrupt.h"
#include "core/limits.h"
#include "frontends/onnx/import/topology.h"

namespace upslope::onnx {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<proto::NodeProto>;

constexpr size_t kMaxDepth = 64;
// Inlining can grow exponentially, as when each function calls the next twice.
constexpr size_t kMaxBytes = size_t{256} << 20;

// One call of a function. It rewrites a copy of the body to use the caller's tensors and
// attributes, and gives the local names a unique prefix.
class Call {
 public:
  Call(const proto::FunctionProto& function, const proto::NodeProto& caller, int64_t number,
       size_t& added_bytes)
      : added_bytes_(added_bytes),
        prefix_(fmt::format("{}#{}/", function.name(), number)),
        caller_(name_of(caller)) {
    if (caller.input_size() > function.input_size() ||
        caller.output_size() > function.output_size()) {
      fail("node '{}' has more inputs or outputs than its function", caller_);
    }
    for (int i = 0; i < function.input_size(); ++i) {
      names_[function.input(i)] = i < caller.input_size() ? caller.input(i) : "";
    }
    for (int i = 0; i < caller.output_size(); ++i) {
      if (!caller.output(i).empty()) names_.emplace(function.output(i), caller.output(i));
    }
    for (const auto& attribute : function.attribute_proto())
      attributes_[attribute.name()] = &attribute;
    for (const auto& attribute : caller.attribute()) attributes_[attribute.name()] = &attribute;
  }

  void instantiate(Nodes& nodes) const {
    for (proto::NodeProto& node : nodes) {
      node.set_name(caller_ + "/" + name_of(node));
      count_bytes(node.ByteSizeLong());
      for (std::string& name : *node.mutable_input()) rename(name);
      for (std::string& name : *node.mutable_output()) rename(name);
      for (int i = node.attribute_size() - 1; i >= 0; --i) {
        if (!instantiate(*node.mutable_attribute(i)))
          node.mutable_attribute()->DeleteSubrange(i, 1);
      }
    }
  }

 private:
  void rename(std::string& name) const {
    if (name.empty()) return;
    const auto found = names_.find(name);
    name = found != names_.end() ? found->second : prefix_ + name;
    count_bytes(name.size());
  }

  // Returns false if it refers to an attribute that the caller left out, and so must be removed.
  bool instantiate(proto::AttributeProto& attribute) const {
    if (!attribute.ref_attr_name().empty()) {
      const auto given = attributes_.find(attribute.ref_attr_name());
      if (given == attributes_.end()) return false;
      const std::string name = attribute.name();
      count_bytes(given->second->ByteSizeLong());
      attribute = *given->second;
      attribute.set_name(name);
    } else if (attribute.has_g()) {
      proto::GraphProto& graph = *attribute.mutable_g();
      for (auto& input : *graph.mutable_input()) rename(*input.mutable_name());
      for (auto& output : *graph.mutable_output()) rename(*output.mutable_name());
      for (auto& weight : *graph.mutable_initializer()) rename(*weight.mutable_name());
      instantiate(*graph.mutable_node());
    }
    return true;
  }

  void count_bytes(size_t bytes) const {
    added_bytes_ += bytes;
    if (added_bytes_ > kMaxBytes)
      fail("a function expands past the limit of {} MiB", kMaxBytes >> 20);
  }

  size_t& added_bytes_;
  std::string prefix_;
  std::string caller_;
  std::map<std::string, std::string> names_;
  std::map<std::string, const proto::AttributeProto*> attributes_;
};

struct Inliner {
  std::map<std::pair<std::string, std::string>, const proto::FunctionProto*> functions;
  std::vector<const proto::FunctionProto*> call_stack;
  int64_t added_nodes = 0;
  int64_t calls = 0;
  size_t added_bytes = 0;

  void expand_graph(Nodes& nodes, int nesting) {
    check_nesting(nesting);
    Nodes result;
    expand(nodes, nesting, result);
    nodes.Swap(&result);
  }

  void expand(Nodes& nodes, int nesting, Nodes& result) {
    for (proto::NodeProto& node : nodes) {
      const auto found =
          functions.find({full_name(node.domain(), node.op_type()), node.overload()});
      if (found != functions.end()) {
        expand_call(*found->second, node, nesting, result);
        continue;
      }
      if (!call_stack.empty()) check_count(++added_nodes, "nodes");
      for (auto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) expand_graph(*attribute.mutable_g()->mutable_node(), nesting + 1);
      }
      *result.Add() = std::move(node);
    }
  }

  void expand_call(const proto::FunctionProto& function, const proto::NodeProto& caller,
                   int nesting, Nodes& result) {
    check_interrupt();
    if (call_stack.size() == kMaxDepth) {
      // Recursion is reported only at the limit. A function can be on the stack twice without it,
      // if it is given a graph attribute that calls it.
      if (std::ranges::count(call_stack, &function) > 0)
        fail("the function '{}' calls itself, past the limit of {} calls deep", function.name(),
             kMaxDepth);
      fail("the function '{}' is over the limit of {} calls deep; inline some with onnx.inliner",
           function.name(), kMaxDepth);
    }
    call_stack.push_back(&function);
    check_count(++calls, "calls");
    Nodes body = function.node();
    Call(function, caller, calls, added_bytes).instantiate(body);
    expand(body, nesting, result);
    call_stack.pop_back();
  }

  void check_count(int64_t count, std::string_view what) const {
    if (count <= kMaxNodes) return;
    fail("the function '{}' expands past the limit of {} {}", call_stack[0]->name(), kMaxNodes,
         what);
  }
};

}  // namespace

void inline_functions(proto::ModelProto& model, const CustomOperators& custom) {
  Inliner inliner;
  for (const proto::FunctionProto& function : model.functions()) {
    const std::string name = full_name(function.domain(), function.name());
    if (!custom.contains(name)) inliner.functions[{name, function.overload()}] = &function;
    model.mutable_opset_import()->MergeFrom(function.opset_import());  // the model's own come first
  }
  if (!inliner.functions.empty()) inliner.expand_graph(*model.mutable_graph()->mutable_node(), 0);
}

}  // namespace upslope::onnx
