// Kernels that move elements: concat, insert, gather and scatter; and iota.
#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/gpu/elementwise.h"
#include "kernels/gpu/formulas.h"
#include "kernels/gpu/kernels.h"

namespace upslope::gpu {
namespace {

constexpr const char* kGather = R"(
  FOR_EACH(i, count) {
    FIND
    slices[slices_at] = is_inside ? data[data_at] : 0;
  }
)";

// A thread writes the same element of each slice in turn. Repeated indices are so applied in order,
// as on the CPU, with no atomics.
constexpr const char* kScatter = R"(
  FOR_EACH(element, slice) {
    for (Index i = element; i < count; i += slice) {
      FIND
      if (is_inside) { WRITE }
    }
  }
)";

// `data` is the tensor that is indexed, and `slices` what a gather reads from it or a scatter
// writes to it. Defines FIND, which locates element i of `slices` in both. Returns the elements in
// a slice.
int64_t define_indexing(Source& source, const Operand& data, const Operand& slices,
                        std::span<const Operand> indices) {
  source.add_operand("data", data);
  source.add_operand("slices", slices);
  source.add_value("count", slices.layout.count());
  source.add_fault_flag();
  const Layout slice =
      permuted_layout(data.layout, axis_range(std::ssize(indices), data.layout.rank()));
  Layouts layouts{slices.layout, broadcast_layout(slice, slices.layout.sizes)};
  std::vector<std::string> offsets{"slices_at", "data_at"};
  std::string declarations = "Index slices_at = 0, data_at = 0; bool is_inside = true; ";
  std::string lookups;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const std::string name = fmt::format("index{}", axis);
    source.add_operand(name, indices[axis]);
    source.add_value(name + "_size", data.layout.sizes[axis]);
    source.add_value(name + "_stride", data.layout.strides[axis]);
    Layout expanded = indices[axis].layout;
    expanded.sizes.resize(expanded.rank() + slice.rank(), 1);
    expanded.strides.resize(expanded.sizes.size(), 0);
    layouts.push_back(broadcast_layout(expanded, slices.layout.sizes));
    declarations += fmt::format("Index {} = 0; ", offsets.emplace_back(name + "_at"));
    lookups += fmt::format(
        "{{ i64 at = {0}[{0}_at]; if (at < 0) at += {0}_size; "
        "if (at < 0 || at >= {0}_size) is_inside = false; else data_at += (Index)at * {0}_stride; "
        "}} ",
        name);
  }
  source.define(
      "FIND",
      declarations +
          source.offsets_at("i", LoopNest(layouts, axis_range(0, slices.layout.rank())), offsets) +
          lookups + fmt::format("if (!is_inside) REPORT({});", static_cast<int>(Fault::index)));
  return slice.count();
}

// As unsigned integers of the same size.
Operand as_bits(Operand operand) {
  operand.layout.dtype = bits_type(operand.layout.dtype);
  return operand;
}

// A strided box of `sizes` within an operand.
Operand region_of(Operand data, const Ints& sizes, const Ints& starts, const Ints& steps) {
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    data.slot.offset += starts[axis] * data.layout.strides[axis] *
                        static_cast<int64_t>(item_size(data.layout.dtype));
    data.layout.strides[axis] *= steps[axis];
  }
  data.layout.sizes = sizes;
  return data;
}

}  // namespace

KernelPtr prepare_concat(const Operands& operands, int64_t axis) {
  std::vector<std::optional<Dispatch>> copies;
  Ints starts(operands.outputs[0].rank(), 0);
  for (const Operand& part : inputs_of(operands)) {
    copies.push_back(dispatch_copy(
        operands, part,
        region_of(output_of(operands), part.layout.sizes, starts, Ints(starts.size(), 1))));
    starts[axis] += part.layout.sizes[axis];
  }
  return sequence_of(copies);
}

KernelPtr prepare_insert(const Operands& operands, const Ints& starts, const Ints& steps) {
  const std::vector<Operand> inputs = inputs_of(operands);
  const Operand output = output_of(operands);
  return sequence_of({dispatch_copy(operands, inputs[0], output),
                      dispatch_copy(operands, inputs[1],
                                    region_of(output, inputs[1].layout.sizes, starts, steps))});
}

KernelPtr prepare_gather(const Operands& operands) {
  const std::vector<Operand> inputs = inputs_of(operands);
  Source source(operands);
  define_indexing(source, as_bits(inputs[0]), as_bits(output_of(operands)),
                  std::span(inputs).subspan(1));
  return sequence_of({source.finish(groups_for(operands.outputs[0].count()), kGather)});
}

KernelPtr prepare_scatter(const Operands& operands, const Program& combine) {
  const std::vector<Operand> inputs = inputs_of(operands);
  const Operand output = output_of(operands);
  const DType dtype = output.layout.dtype;
  const DType compute = compute_type(dtype);
  Source source(operands);
  const int64_t slice = define_indexing(source, output, inputs[1], std::span(inputs).subspan(2));
  source.add_value("slice", slice);
  const std::string values[] = {converted("slices[slices_at]", dtype, compute),
                                converted("data[data_at]", dtype, compute)};
  source.define("WRITE", source.evaluate(combine, compute, values, "result") +
                             " data[data_at] = " + converted("result", compute, dtype) + ";");
  return sequence_of(
      {dispatch_copy(operands, inputs[0], output), source.finish(groups_for(slice), kScatter)});
}

KernelPtr prepare_iota(const Operands& operands) {
  Source source(operands);
  source.add_operand("out", output_of(operands));
  source.add_value("count", operands.outputs[0].count());
  return sequence_of({source.finish(groups_for(operands.outputs[0].count()),
                                    "  FOR_EACH(i, count) out[i] = i;\n")});
}

}  // namespace upslope::gpu
