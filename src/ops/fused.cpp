#include "ops/fused.h"

#include <algorithm>
#include <ranges>

#include "core/error.h"
#include "kernels/cpu/fused/fused.h"
#include "kernels/gpu/kernels.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/reduce.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

std::string program_attribute(size_t step) { return fmt::format("program{}", step); }

// The attribute `code` holds all but the programs, as lists that each start with their length.
Attrs to_attrs(const Fusion& fusion, size_t input_count) {
  Attrs attrs{{"compute", fusion.compute}, {"inputs", static_cast<int64_t>(input_count)}};
  Shape code;
  const auto write = [&](const Ints& list) {
    code.push_back(std::ssize(list));
    code.append(list.begin(), list.end());
  };
  write({std::ssize(fusion.steps), std::ssize(fusion.outputs)});
  write(fusion.row_axes);
  for (const FusedStep& step : fusion.steps) {
    attrs.set(program_attribute(&step - fusion.steps.data()), step.program);
    write({static_cast<int64_t>(step.dtype)});
    write(step.operands);
    write(step.reduction ? Ints{static_cast<int64_t>(*step.reduction)} : Ints{});
    write(step.axes);
  }
  for (const FusedOutput& output : fusion.outputs) {
    write(output.values);
    write({output.axis, output.is_stacked ? 1 : 0});
  }
  attrs.set("code", code);
  return attrs;
}

Fusion from_attrs(const Attrs& attrs) {
  const Ints code = attrs.integers("code");
  const int64_t* next = code.begin();
  const auto read = [&] {
    const int64_t* first = next + 1;
    next = first + *next;
    return Ints(first, next);
  };
  const Ints counts = read();
  Fusion fusion{.row_axes = read(), .compute = attrs.get<DType>("compute")};
  for (int64_t index = 0; index < counts[0]; ++index) {
    FusedStep& step = fusion.steps.emplace_back();
    step.program = attrs.get<ProgramPtr>(program_attribute(index));
    step.dtype = static_cast<DType>(read()[0]);
    step.operands = read();
    for (const int64_t kind : read()) step.reduction = static_cast<Reduction>(kind);
    step.axes = read();
  }
  for (int64_t index = 0; index < counts[1]; ++index) {
    const Ints values = read();
    const Ints joining = read();
    fusion.outputs.push_back({values, joining[0], joining[1] != 0});
  }
  return fusion;
}

// The types of all values, given the inputs'.
TensorTypes value_types(const Fusion& fusion, std::span<const TensorType> inputs) {
  TensorTypes types(inputs.begin(), inputs.end());
  for (const FusedStep& step : fusion.steps) {
    Shape shape;
    for (const int64_t operand : step.operands)
      shape = broadcast_shapes(step.program->name(), shape, types[operand].shape);
    for (const int64_t axis : step.axes) shape[axis] = 1;
    types.resize(types.size() + step.result_count(), {step.dtype, shape});
  }
  return types;
}

TensorTypes shape_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const Fusion fusion = from_attrs(attrs);
  const TensorTypes types = value_types(fusion, inputs);
  TensorTypes outputs;
  for (const auto& [values, axis, is_stacked] : fusion.outputs) {
    TensorType type = types[values[0]];
    if (is_stacked) type.shape.insert(axis, 1);
    if (values.size() > 1) type.shape[axis] = type.shape[axis] * std::ssize(values);
    outputs.push_back(type);
  }
  return outputs;
}

Tensors body(TensorSpan inputs, const Attrs& attrs) {
  const Fusion fusion = from_attrs(attrs);
  Tensors values(inputs.begin(), inputs.end());
  const auto pick = [&](const Ints& numbers) {
    std::vector<Tensor> picked;
    for (const int64_t number : numbers) picked.push_back(values[number]);
    return picked;
  };
  for (const FusedStep& step : fusion.steps) {
    const Tensors results =
        step.reduction
            ? reduce(pick(step.operands), {.kind = *step.reduction,
                                           .axes = step.axes,
                                           .keepdim = true,
                                           .compute = fusion.compute,
                                           .dtype = step.dtype,
                                           .load = step.program})
            : Tensors{elementwise(step.program, pick(step.operands), fusion.compute, step.dtype)};
    values.append(results.begin(), results.end());
  }
  Tensors outputs;
  for (const auto& [parts, axis, is_stacked] : fusion.outputs) {
    outputs.push_back(is_stacked          ? stack(pick(parts), axis)
                      : parts.size() == 1 ? values[parts[0]]
                                          : cat(pick(parts), axis));
  }
  return outputs;
}

KernelPtr prepare(const FusedProblem& problem, const Operands& operands) {
  if (operands.gpu != nullptr) return gpu::prepare_fused(problem, operands);
  return cpu::prepare_fused(problem, operands);
}

// The kernel sees each part of a concatenation as an output of its own.
KernelPtr make_kernel(const Operands& operands, const Attrs& attrs) {
  const Fusion fusion = from_attrs(attrs);
  TensorTypes inputs;
  Shape shape;
  for (const Layout& input : operands.inputs) {
    inputs.push_back(input.type());
    shape = broadcast_shapes("fused", shape, inputs.back().shape);
  }
  if (product(shape) == 0) return nullptr;
  const TensorTypes types = value_types(fusion, inputs);
  FusedProblem problem{to_sizes(shape), fusion.row_axes, fusion.compute, fusion.steps, {}};
  Operands split{.inputs = operands.inputs, .gpu = operands.gpu};
  std::vector<std::pair<size_t, int64_t>> places;  // each part's output, and its offset in bytes
  for (size_t output = 0; output < fusion.outputs.size(); ++output) {
    const auto& [values, axis, is_stacked] = fusion.outputs[output];
    Layout part = operands.outputs[output];
    int64_t gap = 0;
    if (values.size() > 1) gap = part.sizes[axis] / std::ssize(values) * part.strides[axis];
    if (is_stacked) part.strides.erase(axis);
    part.sizes = to_sizes(types[values[0]].shape);
    for (int64_t index = 0; index < std::ssize(values); ++index) {
      problem.results.push_back(values[index]);
      split.outputs.push_back(part);
      places.emplace_back(output, index * gap * item_size(part.dtype));
    }
  }
  KernelPtr kernel = prepare(problem, split);
  if (!kernel || places.size() == fusion.outputs.size()) return kernel;
  const size_t scratch_bytes = kernel->scratch_bytes();
  return kernel_of(
      [kernel = std::move(kernel), places](const Launch& launch) {
        SmallVector<Address, 16> parts;
        for (const auto& [output, offset] : places)
          parts.push_back(launch.outputs[output] + offset);
        kernel->run({launch.inputs, parts, launch.scratch, launch.stream});
      },
      scratch_bytes);
}

// As an elementwise result does, the outputs follow the first of the largest inputs.
Ints follow_input(std::span<const Layout> inputs, const Ints& sizes, const Attrs&) {
  const auto stored = [](const Layout& input) {
    return input.repeats_elements() ? 0 : input.count();
  };
  const Layout& largest = *std::ranges::max_element(inputs, {}, stored);
  return largest.sizes.size() == sizes.size() ? axis_order(largest)
                                              : axis_range(0, std::ssize(sizes));
}

// Each name once, in the order of the steps.
std::string label(const Attrs& attrs) {
  std::vector<std::string> names;
  const auto add = [&](std::string_view name) {
    if (std::ranges::count(names, name) == 0) names.emplace_back(name);
  };
  const Fusion fusion = from_attrs(attrs);
  for (const FusedStep& step : fusion.steps) {
    if (step.program != identity_program()) {
      for (const auto name : std::views::split(step.program->name(), '+'))
        add({name.begin(), name.end()});
    }
    if (step.reduction) add(to_string(*step.reduction));
  }
  if (std::ranges::any_of(fusion.outputs, [](const auto& out) { return out.values.size() > 1; }))
    add("concat");
  return fmt::format("fused({})", join(names, "+"));
}

// Where no step waits for a reduction, each element passes through the steps in their order.
bool can_overwrite(const Attrs& attrs, size_t input, size_t output) {
  const Fusion fusion = from_attrs(attrs);
  const Ints& parts = fusion.outputs[output].values;
  std::vector<bool> is_reduced(attrs.integer("inputs"), false);
  for (const FusedStep& step : fusion.steps) {
    const bool is_written = std::ssize(is_reduced) > parts[0];
    for (const size_t operand : step.operands) {
      if (is_reduced[operand] || (is_written && operand == input)) return false;
    }
    is_reduced.resize(is_reduced.size() + step.result_count(), step.reduction.has_value());
  }
  return parts.size() == 1 && !is_reduced[parts[0]];
}

}  // namespace

const Op kFusedOp{.name = "fused",
                  .max_inputs = SIZE_MAX,
                  .shape_rule = shape_rule,
                  .body = body,
                  .kernel = make_kernel,
                  .output_order = follow_input,
                  .label = label,
                  .has_gpu_kernel = true,
                  .can_overwrite = can_overwrite};

Tensors fused(TensorSpan inputs, const Fusion& fusion) {
  return call(kFusedOp, inputs, to_attrs(fusion, inputs.size()));
}

}  // namespace upslope
