// The passes for traced graphs, and the fused kernel, against the same calls run one by one.
#include "compiler/traced.h"

#include <gtest/gtest.h>

#include <random>

#include "compiler/passes.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/threads.h"
#include "graph/builder.h"
#include "kernels/cpu/simd/targets.h"
#include "ops/creation.h"
#include "ops/dispatch/launch.h"
#include "ops/elementwise/selection.h"
#include "ops/fused.h"
#include "ops/movement/indexing.h"
#include "ops/movement/movement.h"
#include "ops/movement/rearrange.h"
#include "ops/reduce/sequences.h"
#include "runtime/executable.h"
#include "upslope/upslope.h"

namespace upslope {
namespace {

using Function = std::function<Tensors(const Tensors&)>;

Tensor wave(const Shape& shape, double pitch = 1.7, DType dtype = DType::float32) {
  return cast(reshape(sin(arange(product(shape), DType::float64) * pitch + 0.3), shape), dtype);
}

// With `named`, that size becomes a name wherever it is an input's first.
Graph trace(const Function& function, const Tensors& examples, Dim named = -1) {
  GraphBuilder builder;
  Tensors inputs;
  for (const Tensor& example : examples) {
    TensorType type = type_of(example);
    if (type.rank() > 0 && type.shape[0] == named) type.shape[0] = Dim::named("n");
    inputs.push_back(builder.add_input(std::to_string(inputs.size()), type));
  }
  for (const Tensor& output : function(inputs)) builder.add_output("", output);
  return inline_composites(builder.finish());
}

Graph compiled(const Graph& graph, bool is_for_gpu = false) {
  return fuse_traced(simplify_traced(graph, /*is_joint=*/false), is_for_gpu);
}

Tensors run(const Graph& graph, const Tensors& inputs, int threads = 1) {
  const std::vector<Tensor> outputs = Executable(graph, cpu_device(), threads).run(inputs);
  return {outputs.begin(), outputs.end()};
}

std::vector<std::string> kernels_of(const Graph& graph) {
  std::vector<std::string> labels;
  for (const Node& node : graph.nodes) {
    if (node.op->view == nullptr) labels.push_back(node.label());
  }
  return labels;
}

void expect_close(const Tensors& actual, const Tensors& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(type_of(actual[i]), type_of(expected[i])) << "output " << i;
    EXPECT_EQ(all(isclose(actual[i], expected[i], tolerance, tolerance, true)).item(), 1)
        << "output " << i;
  }
}

// Random calls on values of one shape. Only inputs are compared with each other, so that rounding
// cannot change a result by much.
class RandomFunction {
 public:
  RandomFunction(uint32_t seed, const Tensors& inputs)
      : random_(seed), inputs_(inputs), shape_(inputs[0].shape()), dtype_(inputs[0].dtype()) {
    for (const Tensor& input : inputs) values_.push_back(cast(input, dtype_));
  }

  Tensors run() {
    for (int count = 3 + below(12); count > 0; --count) values_.push_back(step());
    Tensors outputs{values_.back()};
    for (int count = below(4); count > 0; --count) {
      const Tensor x = whole();
      outputs.push_back(below(2) == 0 ? x : mean(x, axes(), below(2) == 0));
    }
    return outputs;
  }

 private:
  int below(size_t limit) { return static_cast<int>(random_() % limit); }
  int64_t rank() const { return std::ssize(shape_); }
  Tensor any_value() {
    return values_[values_.size() - 1 - below(below(2) == 0 ? 3 : values_.size())];
  }
  Tensor whole() { return expand(any_value(), shape_); }
  Ints axes() {
    if (below(2) == 0) return {rank() - 1};
    Ints chosen;
    for (int64_t axis = 0; axis < rank(); ++axis) {
      if (below(2) == 0) chosen.push_back(axis);
    }
    return chosen;
  }

  Tensor step() {
    Tensor a = any_value();
    const Tensor b = any_value();
    const Tensor x = whole();
    const Ints over = axes();
    const int64_t axis = 1 + below(rank() - 1);
    const bool is_empty = product(inputs_[2].shape()) == 0;
    const bool is_even = shape_[axis].number() % 2 == 0;
    switch (below(20)) {
      case 0:
        return tanh(a - b);
      case 1:
        return sigmoid(a) * b / 2;
      case 2:
        return where(lt(a, b), a, b * 1) - 0.25;
      case 3:
        return x - mean(x, over, true);
      case 4:
        return is_empty ? a : exp(x - amax(x, over, true));
      case 5:
        return x * rsqrt(mean(x * x, over, true) + 1);
      case 6: {
        if (is_empty) return a;
        const Tensor top = amax(x, over, true);
        return tanh(top + log(sum(exp(x - top), over, true)) - 4);
      }
      case 7:
        return unsqueeze(tanh(mean(x * b, {axis}) + 1), axis) * a;
      case 8: {
        const Tensor mask = logical_or(lt(inputs_[0], inputs_[1]), gt(inputs_[2], 0.5));
        return where(mask, a / (sum(mask, over, true) + 1), b);
      }
      case 9: {
        if (!is_even) return -a;
        const std::vector<Tensor> halves = chunk(x * b, 2, axis);
        return cat({-halves[1], halves[0]}, axis) * a;
      }
      case 10: {
        if (!is_even) return a * b;
        const Tensor half = chunk(x, 2, axis)[1];
        return insert(repeated(0, shape_, dtype_), half * half, Shape(rank(), 0),
                      Shape(rank(), 1)) +
               a;
      }
      case 11:
        return reshape(tanh(flatten(x * b, 0, axis)), shape_) * a;
      case 12:
        return transpose(tanh(clone(transpose(x, 0, axis))), 0, axis) * b;
      case 13:
        return cast(cast(inputs_[0] * 3, below(2) == 0 ? DType::float16 : DType::int32), dtype_) *
               a / 3;
      case 14:
        return tanh(cumsum(x, axis, {}) / 64);
      case 15: {
        if (is_empty) return a;
        const Tensor index = argmax(inputs_[0], axis, true);
        const Tensor picked = gather(x * 0.5, axis, index) + max_along(x, axis, true).values;
        return scatter(x, axis, index, picked / 2);
      }
      case 16:
        return is_empty ? a : tanh(logsumexp(x, over, true) - 4) * b;
      case 17: {
        if (!is_even) return a;
        const Tensor even = slice(x * b, axis, 0, {}, 2);
        const Tensor odd = slice(x, axis, 1, {}, 2);
        return reshape(stack({even - odd, even * odd}, axis + 1), shape_) / 2;
      }
      case 18:
        return erf(x / (abs(mean(x, over, true)) + 1.5));
      default:
        return softplus(a) * sigmoid(a) * 0.5;
    }
  }

  std::mt19937 random_;
  Tensors inputs_;
  Shape shape_;
  DType dtype_;
  Tensors values_;
};

struct RandomCase {
  Function function;
  Tensors inputs;
  Dim named;
  double tolerance;
};

RandomCase random_case(uint32_t seed) {
  static const Shape kShapes[] = {
      {5, 7},         {67, 130}, {9, 3100}, {1500, 3},     {300, 32},     {3, 34, 50}, {70, 2, 64},
      {5, 6, 11, 38}, {2, 1, 9}, {4, 0},    {37, 2, 1100}, {210, 20, 18}, {1, 1}};
  const Shape& shape = kShapes[seed % std::size(kShapes)];
  const DType dtype = seed % 7 == 0   ? DType::float64
                      : seed % 7 == 1 ? DType::float16
                                      : DType::float32;
  Shape column = shape;
  column.back() = 1;
  return {.function = [=](const Tensors& inputs) { return RandomFunction(seed, inputs).run(); },
          .inputs = {wave(shape, 1.7, dtype), wave(shape, 0.9, dtype),
                     wave(Shape(shape.begin() + 1, shape.end()), 2.3, dtype),
                     wave(column, 1.1, dtype), wave(shape, 0.4, dtype)},
          .named = seed % 3 == 0 && shape[0] != 1 && shape[0] != shape[1] ? shape[0] : -1,
          .tolerance = dtype == DType::float64 ? 1e-10 : (dtype == DType::float16 ? 2e-2 : 1e-4)};
}

// Returns how many pairs of an input and an output it has tried.
int check_in_place(const Graph& graph, const Node& node) {
  Tensors inputs;
  Layouts layouts;
  for (const ValueId id : node.inputs) {
    const auto& [dtype, shape] = graph.values[id].type;
    inputs.push_back(clone(wave(shape, 0.7 + id, dtype)));
    layouts.push_back(layout_of(inputs.back()));
  }
  const Operands operands = lay_out_operands(kFusedOp, layouts, node.attrs);
  const KernelPtr kernel = prepare_kernel(kFusedOp, operands, node.attrs);
  if (!kernel) return 0;
  const Tensors expected = launch(*kernel, inputs, operands.outputs, cpu_device());
  const Tensor scratch = empty({static_cast<int64_t>(kernel->scratch_bytes())}, DType::uint8);
  int pairs = 0;
  for (size_t input = 0; input < inputs.size(); ++input) {
    for (size_t output = 0; output < expected.size(); ++output) {
      if (layouts[input] != operands.outputs[output] ||
          !kFusedOp.can_overwrite(node.attrs, input, output))
        continue;
      Tensors results;
      Addresses from;
      Addresses to;
      for (const Layout& layout : operands.outputs) results.push_back(allocate_tensor(layout));
      results[output] = clone(inputs[input]);
      for (const Tensor& each : inputs) from.push_back(address_of(each));
      for (const Tensor& each : results) to.push_back(address_of(each));
      from[input] = to[output];
      kernel->run({from, to, address_of(scratch), cpu_device().default_stream()});
      expect_close(results, expected, 0);
      ++pairs;
    }
  }
  return pairs;
}

TEST(TracedPasses, RandomGraphsKeepTheirResults) {
  const std::vector<std::string> targets = cpu::available_targets();
  const std::string target = cpu::current_target();
  for (uint32_t seed = 0; seed < 260; ++seed) {
    SCOPED_TRACE(seed);
    const auto [function, inputs, named, tolerance] = random_case(seed);
    const Tensors expected = function(inputs);
    const Graph graph = compiled(trace(function, inputs, named), /*is_for_gpu=*/seed % 5 == 0);
    if (seed % 4 == 0) cpu::select_target(targets[seed / 4 % targets.size()]);
    const Tensors actual = run(graph, inputs);
    expect_close(actual, expected, tolerance);
    expect_close(run(graph, inputs, 2), actual, 0);
    cpu::select_target(target);
  }
}

// The last input stands for a gradient, and all outputs but the first for backward's.
TEST(TracedPasses, RandomGraphsSplitIntoForwardAndBackward) {
  for (uint32_t seed = 1000; seed < 1000 + 100; ++seed) {
    SCOPED_TRACE(seed);
    const auto [early, inputs, named, tolerance] = random_case(seed);
    const Function function = [&](const Tensors& given) {
      Tensors outputs = early({given.begin(), given.end() - 1});
      for (size_t i = 1; i < outputs.size(); ++i) outputs[i] = outputs[i] * mean(given.back());
      outputs.push_back(outputs[0] * given.back() + given[1]);
      return outputs;
    };
    const Partition parts =
        partition({simplify_traced(trace(function, inputs, named), true), 4, 1, {1}});
    const Tensors results =
        run(fuse_traced(parts.forward, false), {inputs.begin(), inputs.end() - 1});
    Tensors saved;
    for (const auto& [is_input, index] : parts.saved) {
      EXPECT_FALSE(is_input && index == 1);
      saved.push_back((is_input ? inputs : results)[index]);
    }
    saved.push_back(inputs.back());
    Tensors actual = run(fuse_traced(parts.backward, false), saved);
    actual.insert(0, results[0]);
    expect_close(actual, function(inputs), tolerance);
  }
}

TEST(TracedPasses, TheGradientsOfANormAreOneKernel) {
  const Function backward = [](const Tensors& given) -> Tensors {
    const Tensor unit = given[0] * given[1];
    const Tensor weighted = given[2] * given[3];
    return {given[1] * (weighted - unit * unsqueeze(mean(weighted * unit, {-1}), -1)),
            sum(given[2] * unit, {0})};
  };
  const Tensors inputs{wave({700, 130}), wave({700, 1}), wave({700, 130}, 0.9), wave({130})};
  const Graph graph = compiled(trace(backward, inputs));
  ASSERT_EQ(kernels_of(graph).size(), 1);
  expect_close(run(graph, inputs), backward(inputs), 1e-4);
}

TEST(TracedPasses, ARotationOfHalvesIsOneKernel) {
  const Function rotary = [](const Tensors& given) -> Tensors {
    const std::vector<Tensor> halves = chunk(given[0], 2, -1);
    return {given[0] * given[1] + cat({-halves[1], halves[0]}, -1) * given[2]};
  };
  const Tensors inputs{wave({3, 50, 64}), wave({50, 64}, 0.9), wave({50, 64}, 0.4)};
  const Graph graph = compiled(trace(rotary, inputs));
  ASSERT_EQ(kernels_of(graph).size(), 1);
  expect_close(run(graph, inputs), rotary(inputs), 1e-6);
}

TEST(TracedPasses, AWrittenOutLogSumExpKeepsItsInfinitiesAndNaNs) {
  const Function written = [](const Tensors& given) -> Tensors {
    const Tensor top = amax(given[0], {-1}, true);
    return {top + log(sum(exp(given[0] - top), {-1}, true)), top,
            log(sum(exp(given[0] * 2), {-1}))};
  };
  const Tensors inputs{tensor<float>({1, 2, 3, INFINITY, 0, 1, -INFINITY, -INFINITY, -INFINITY, 5,
                                      NAN, 6, 90, 80, -INFINITY, -200, -300, -250},
                                     {6, 3})};
  const Graph graph = compiled(trace(written, inputs));
  EXPECT_NE(join(kernels_of(graph)).find("logsumexp"), std::string::npos);
  expect_close(run(graph, inputs), written(inputs), 1e-6);
}

TEST(TracedPasses, QuotientsByARowAreThoseOfADivision) {
  const Function divide = [](const Tensors& given) -> Tensors {
    return {given[0] / given[1], 1 / (given[0] / given[1])};
  };
  const Tensor special = tensor<float>(
      {0, -0.0F, INFINITY, -INFINITY, NAN, 3e38F, -1e-20F, 49, -3, 1, 0.125, 1e-42F}, {12});
  const Tensor row = cat({narrow(special, 0, 0, 11), arange(501, DType::float32) * 49});
  const Tensors inputs{expand(row, {12, 512}), unsqueeze(special, 1)};
  expect_close(run(compiled(trace(divide, inputs)), inputs), divide(inputs), 0);
}

TEST(TracedPasses, EachStepRoundsToItsType) {
  const Function chain = [](const Tensors& given) -> Tensors {
    const Tensor product = given[0] * 300 * given[1] * 300;
    return {product / 7 + given[0], eq(product, amax(product, {-1}, true))};
  };
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Tensors inputs{wave({9, 300}, 1.7, dtype), wave({9, 300}, 0.9, dtype)};
    expect_close(run(compiled(trace(chain, inputs)), inputs), chain(inputs), 0);
  }
}

// Whichever inputs the operator says that its outputs may overwrite.
TEST(TracedPasses, FusedKernelsRunInPlace) {
  int overwritten = 0;
  for (uint32_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    const auto [function, inputs, named, tolerance] = random_case(seed);
    const Graph graph = compiled(trace(function, inputs));
    for (const Node& node : graph.nodes) {
      if (node.op == &kFusedOp) overwritten += check_in_place(graph, node);
    }
  }
  EXPECT_GT(overwritten, 50);
}

TEST(TracedPasses, CheapValuesAreComputedAgainAndCostlyOnesSaved) {
  const auto saved_outputs = [](Tensor (*inner)(const Tensor&)) {
    const Function joint = [&](const Tensors& given) -> Tensors {
      return {inner(given[0]) * given[0], inner(given[0]) * given[0] * given[1] + inner(given[0])};
    };
    const Graph graph = trace(joint, {wave({64, 64}), wave({64, 64})});
    return partition({simplify_traced(graph, true), 1, 1}).forward.outputs.size() - 1;
  };
  EXPECT_EQ(saved_outputs([](const Tensor& x) { return x * 2 + 1; }), 0);
  EXPECT_EQ(saved_outputs([](const Tensor& x) { return sin(tanh(log1p(exp(x)))); }), 1);
}

TEST(TracedPasses, SumsAreNotPutOffPastOtherKernels) {
  const Function accumulate = [](const Tensors& given) -> Tensors {
    Tensor total = matmul(given[0], given[0]);
    for (int i = 0; i < 4; ++i) total = total + matmul(given[0], given[1]);
    return {total};
  };
  const Graph graph = compiled(trace(accumulate, {wave({8, 8}), wave({8, 8})}));
  EXPECT_EQ(std::ranges::count(kernels_of(graph), "add"), 4);
}

}  // namespace
}  // namespace upslope
