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
  Tensors captured;
  TensorTypes outputs;
};

Tensor as_scalar(const Tensor& x, DType dtype) { return reshape(cast(x, dtype), {}); }

TracedBody trace_body(const TensorTypes& carried, LoopBody body) {
  const std::string name = GraphBuilder::current().node_name();
  GraphBuilder builder(true);
  builder.set_node_name(name);
  const Tensor iteration = builder.add_input("", {DType::int64, {}});
  LoopState state{builder.add_input("", {DType::boolean, {}})};
  for (const TensorType& type : carried) state.carried.push_back(builder.add_input("", type));
  state = body(iteration, state);
  if (state.carried.size() != carried.size()) {
    fail("the body gives {} values to carry on, not {}", state.carried.size(), carried.size());
  }
  Tensors outputs{as_scalar(state.goes_on, DType::boolean)};
  outputs.append(state.carried.begin(), state.carried.end());
  outputs.append(state.stacked.begin(), state.stacked.end());
  TracedBody traced;
  for (const Tensor& output : outputs) {
    builder.add_output("", output);
    traced.outputs.push_back(type_of(output));
  }
  traced.captured = builder.captured();
  traced.graph = builder.finish();
  return traced;
}

// Whether the size has a value only while the body runs.
bool is_local(Dim size, const Graph& body, const Shape& changing) {
  return std::ranges::any_of(names_in(size), [&](Dim name) {
    const auto defines = [&](const Node& node) {
      return (node.op == &kReadSizesOp || node.op == &kLoopOp) &&
             std::ranges::count(node.attrs.get<Shape>("names"), name) > 0;
    };
    return std::ranges::count(changing, name) > 0 || std::ranges::any_of(body.nodes, defines);
  });
}

Dim add_name(Shape& names) {
  names.push_back(tracer()->new_size());
  return names.back();
}

// Gives a name to each carried size that the body changes. Returns whether there was one.
bool loosen(TensorTypes& carried, std::span<const TensorType> next, Shape& names) {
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
  TensorTypes types = body.outputs;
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
  return {outputs[0], {outputs.begin() + 1, stacked}, {stacked, outputs.end()}};
}

// A branch is a loop that runs at most once, and stacks its results. Each is then flattened, and
// is empty unless the branch ran.
struct Branch {
  Tensors results;
  std::vector<Shape> shapes;  // where a size is local to the branch, it is 0 unless the branch ran
  Dim runs;
};

Branch trace_branch(const Tensor& is_taken, FunctionRef<Tensors()> branch) {
  const LoopState end = trace_loop(is_taken, {}, [&](const Tensor&, const LoopState&) {
    return LoopState{.stacked = branch()};
  });
  Branch traced;
  for (const Tensor& result : end.stacked) {
    traced.runs = result.dim(0);
    traced.shapes.push_back(result.shape());
    traced.shapes.back().erase(0);
    traced.results.push_back(flatten(result));
  }
  return traced;
}

}  // namespace

LoopState trace_loop(const Tensor& max_iterations, const LoopState& start, LoopBody body) {
  Tensors inputs{as_scalar(max_iterations, DType::int64), as_scalar(start.goes_on, DType::boolean)};
  TensorTypes carried;
  for (const Tensor& value : start.carried) {
    inputs.push_back(value);
    carried.push_back(type_of(value));
  }
  Shape names;
  while (true) {
    TracedBody traced = trace_body(carried, body);
    if (!loosen(carried, std::span(traced.outputs).subspan(1), names)) {
      return add_loop(std::move(traced), inputs, carried, names);
    }
  }
}

LoopState trace_counted_loop(Dim iterations, const Tensors& carried, LoopBody body) {
  LoopState end = trace_loop(size_tensor(iterations), {.carried = carried}, body);
  for (Tensor& stacked : end.stacked) {
    Shape shape = stacked.shape();
    shape[0] = iterations;
    stacked = reshape(stacked, shape);
  }
  return end;
}

Tensors trace_if(const Tensor& condition, FunctionRef<Tensors()> if_true,
                 FunctionRef<Tensors()> if_false) {
  const Branch first = trace_branch(condition, if_true);
  const Branch second = trace_branch(logical_not(condition), if_false);
  if (first.results.size() != second.results.size())
    fail("the branches differ in their number of outputs");
  Tensors outputs;
  for (size_t i = 0; i < first.results.size(); ++i) {
    Shape shape = first.shapes[i];
    const Shape& other = second.shapes[i];
    if (shape.size() != other.size() || first.results[i].dtype() != second.results[i].dtype()) {
      fail(
          "branches that differ in type or rank are not supported: they give {} {} and {} {}; if "
          "the "
          "condition follows from a size, fix that size with --shape",
          first.results[i].dtype(), shape, second.results[i].dtype(), other);
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != other[axis])
        shape[axis] = first.runs * shape[axis] + second.runs * other[axis];
    }
    outputs.push_back(reshape(cat({first.results[i], second.results[i]}), shape));
  }
  return outputs;
}

}  // namespace upslope
