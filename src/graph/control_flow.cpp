#include "graph/control_flow.h"

#include <algorithm>

#include "core/error.h"
#include "graph/builder.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

struct TracedBody {
  Graph graph;
  Tensors captured;  // the enclosing graph's tensors for the body's last inputs
  TensorTypes output_types;
};

Tensor as_scalar(const Tensor& x, DType dtype) {
  return x.rank() == 0 ? cast(x, dtype) : reshape(cast(x, dtype), {});
}

// `trace` adds the body's own inputs to the builder, and returns its outputs.
TracedBody trace_body(FunctionRef<Tensors(GraphBuilder&)> trace) {
  const std::string name = GraphBuilder::current().node_name();
  GraphBuilder builder(/*can_capture=*/true);
  builder.set_node_name(name);
  TracedBody traced;
  for (const Tensor& output : trace(builder)) {
    builder.add_output("", output);
    traced.output_types.push_back(type_of(output));
  }
  traced.captured = builder.captured();
  traced.graph = builder.finish();
  return traced;
}

TracedBody trace_loop_body(const TensorTypes& carried, LoopBody body) {
  return trace_body([&](GraphBuilder& builder) {
    const Tensor iteration = builder.add_input("", {DType::int64, {}});
    LoopState state{.condition = builder.add_input("", {DType::boolean, {}})};
    for (const TensorType& type : carried) state.carried.push_back(builder.add_input("", type));
    state = body(iteration, state);
    if (state.carried.size() != carried.size()) {
      fail("the loop's body returns {} carried value(s), but takes {}", state.carried.size(),
           carried.size());
    }
    Tensors outputs{as_scalar(state.condition, DType::boolean)};
    outputs.append(state.carried.begin(), state.carried.end());
    outputs.append(state.stacked.begin(), state.stacked.end());
    return outputs;
  });
}

// Whether the size has a value only while the body runs. `changing` names the carried sizes that
// differ between iterations.
bool is_local(Dim size, const Graph& body, const Shape& changing) {
  return std::ranges::any_of(names_in(size), [&](Dim name) {
    const auto defines_it = [&](const Node& node) {
      return std::ranges::count(defined_sizes(node), name) > 0;
    };
    return std::ranges::count(changing, name) > 0 || std::ranges::any_of(body.nodes, defines_it);
  });
}

// Makes a new named size, and appends it to `names`.
Dim add_name(Shape& names) {
  names.push_back(tracer()->new_size());
  return names.back();
}

// Replaces each carried size that the body changes by a new name. Returns whether there was one.
bool name_changing_sizes(TensorTypes& carried, std::span<const TensorType> next, Shape& names) {
  const size_t before = names.size();
  for (size_t i = 0; i < carried.size(); ++i) {
    if (next[i].dtype != carried[i].dtype || next[i].rank() != carried[i].rank()) {
      fail("a value that changes its type or rank in a loop is not supported: {} {} becomes {} {}",
           carried[i].dtype, carried[i].shape, next[i].dtype, next[i].shape);
    }
    for (int64_t axis = 0; axis < next[i].rank(); ++axis) {
      Dim& size = carried[i].shape[axis];
      if (size != next[i].shape[axis] && std::ranges::count(names, size) == 0)
        size = add_name(names);
    }
  }
  return names.size() > before;
}

LoopState add_loop(TracedBody body, Tensors inputs, const TensorTypes& carried, Shape names) {
  const Shape changing = names;
  const Dim iterations = add_name(names);
  TensorTypes types = body.output_types;
  std::ranges::copy(carried, types.begin() + 1);
  for (TensorType& type : std::span(types).subspan(1 + carried.size())) {
    for (Dim& size : type.shape) {
      if (is_local(size, body.graph, changing)) size = add_name(names);
    }
    type.shape.insert(0, iterations);
  }
  inputs.append(body.captured.begin(), body.captured.end());
  GraphBuilder& builder = GraphBuilder::current();
  const Tensors outputs =
      builder.append({.op_name = std::string(kLoopOp.name),
                      .op = &kLoopOp,
                      .attrs = {{"carried", std::ssize(carried)}, {"names", names}},
                      .name = builder.node_name(),
                      .body = std::make_shared<Graph>(std::move(body.graph))},
                     inputs, types);
  const Tensor* stacked = outputs.begin() + 1 + carried.size();
  return {.condition = outputs[0],
          .carried = {outputs.begin() + 1, stacked},
          .stacked = {stacked, outputs.end()}};
}

// The types of an if's outputs. Each size on which the branches disagree gets a new name. That
// covers every size that is local to one branch, since the other cannot mention it.
TensorTypes merge_branch_types(TensorTypes types, const TensorTypes& others, Shape& names) {
  if (types.size() != others.size()) {
    fail("the branches differ in their number of outputs: {} and {}", types.size(), others.size());
  }
  for (size_t i = 0; i < types.size(); ++i) {
    auto& [dtype, shape] = types[i];
    if (dtype != others[i].dtype || shape.size() != others[i].shape.size()) {
      fail("the branches differ in type or rank: they give {} {} and {} {}", dtype, shape,
           others[i].dtype, others[i].shape);
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != others[i].shape[axis]) shape[axis] = add_name(names);
    }
  }
  return types;
}

}  // namespace

// The body is traced again until the carried types are a fixed point of it.
LoopState trace_loop(const Tensor& max_iterations, const LoopState& start, LoopBody body) {
  Tensors inputs{as_scalar(max_iterations, DType::int64),
                 as_scalar(start.condition, DType::boolean)};
  TensorTypes carried;
  for (const Tensor& value : start.carried) {
    inputs.push_back(value);
    carried.push_back(type_of(value));
  }
  Shape names;
  while (true) {
    TracedBody traced = trace_loop_body(carried, body);
    if (!name_changing_sizes(carried, std::span(traced.output_types).subspan(1), names)) {
      return add_loop(std::move(traced), inputs, carried, names);
    }
  }
}

LoopState trace_counted_loop(Dim iterations, const Tensors& carried, LoopBody body) {
  // A model that is run one time step at a time is then a single segment.
  if (iterations == 1) {
    LoopState end = body(size_tensor(0), {.carried = carried});
    for (Tensor& stacked : end.stacked) stacked = unsqueeze(stacked, 0);
    return end;
  }
  LoopState end = trace_loop(size_tensor(iterations), {.carried = carried}, body);
  for (Tensor& stacked : end.stacked) {
    Shape shape = stacked.shape();
    shape[0] = iterations;
    stacked = reshape(stacked, shape);
  }
  return end;
}

Tensors trace_if(const Tensor& condition, FunctionRef<Tensors()> then_branch,
                 FunctionRef<Tensors()> else_branch) {
  Tensors inputs{as_scalar(condition, DType::boolean)};
  // Both branches take the same inputs: what the then-branch captures, and after that what only the
  // else-branch does.
  TracedBody first = trace_body([&](GraphBuilder&) { return then_branch(); });
  TracedBody second = trace_body([&](GraphBuilder& builder) {
    for (const Tensor& tensor : first.captured) builder.value_of(tensor);
    return else_branch();
  });
  for (const Tensor& tensor : std::span(second.captured).subspan(first.captured.size())) {
    first.graph.inputs.push_back(static_cast<ValueId>(first.graph.values.size()));
    first.graph.values.push_back({.type = type_of(tensor)});
  }
  inputs.append(second.captured.begin(), second.captured.end());

  Shape names;
  const TensorTypes types = merge_branch_types(first.output_types, second.output_types, names);
  GraphBuilder& builder = GraphBuilder::current();
  return builder.append({.op_name = std::string(kIfOp.name),
                         .op = &kIfOp,
                         .attrs = {{"names", names}},
                         .name = builder.node_name(),
                         .body = std::make_shared<Graph>(std::move(first.graph)),
                         .else_body = std::make_shared<Graph>(std::move(second.graph))},
                        inputs, types);
}

}  // namespace upslope
