#include "kernels/gpu/elementwise.h"

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/gpu/formulas.h"
#include "kernels/gpu/kernels.h"

namespace upslope::gpu {
namespace {

// Each iteration computes WIDTH neighbouring elements.
constexpr const char* kBody = R"(
  FOR_EACH(i, count) {
    LOAD
    for (int k = 0; k < WIDTH; ++k) { COMPUTE }
    STORE
  }
)";

}  // namespace

std::optional<Dispatch> dispatch_program(const Operands& operands, const Program& program,
                                         DType compute, const std::vector<Operand>& inputs,
                                         const Operand& output) {
  const size_t input_count = inputs.size();
  std::vector<Operand> all = inputs;
  all.push_back(output);
  Source source(operands);
  Layouts layouts;
  std::vector<std::string> offsets;
  std::string load;
  for (size_t i = 0; i < all.size(); ++i) {
    source.add_operand(fmt::format("x{}", i), all[i]);
    layouts.push_back(broadcast_layout(all[i].layout, output.layout.sizes));
    load += fmt::format("Index {} = 0; ", offsets.emplace_back(fmt::format("x{}_at", i)));
  }
  LoopNest loops(layouts, axis_order(output.layout));
  const LoopAxis innermost = loops.innermost();
  const int64_t width = vector_width(innermost, output.layout.count());
  loops.widen(width);
  load += source.offsets_at("i", loops, offsets);

  std::vector<std::string> values;
  for (size_t i = 0; i < input_count; ++i) {
    load +=
        source.load_vector(fmt::format("x{}", i), layouts[i].dtype, width, innermost.strides[i]);
    values.push_back(converted(fmt::format("x{}_values[k]", i), layouts[i].dtype, compute));
  }
  const std::string out = fmt::format("x{}", input_count);
  const DType dtype = output.layout.dtype;
  source.add_value("count", loops.iterations());
  source.define("WIDTH", std::to_string(width));
  source.define("LOAD", load + fmt::format("{} {}_values[WIDTH];", type_name(dtype), out));
  source.define("COMPUTE",
                source.evaluate(program, compute, values, "result") +
                    fmt::format(" {}_values[k] = {};", out, converted("result", compute, dtype)));
  source.define("STORE", source.store_vector(out, dtype, width));
  return source.finish(groups_for(loops.iterations()), kBody);
}

DType bits_type(DType dtype) {
  const size_t bytes = item_size(dtype);
  return bytes == 1   ? DType::uint8
         : bytes == 2 ? DType::uint16
         : bytes == 4 ? DType::uint32
                      : DType::uint64;
}

std::optional<Dispatch> dispatch_copy(const Operands& operands, const Operand& from,
                                      const Operand& to) {
  Operand source = from;
  Operand target = to;
  if (from.layout.dtype == to.layout.dtype)
    source.layout.dtype = target.layout.dtype = bits_type(to.layout.dtype);
  return dispatch_program(operands, *identity_program(), compute_type(source.layout.dtype),
                          {source}, target);
}

KernelPtr prepare_elementwise(const Program& program, DType compute, const Operands& operands) {
  const std::vector<Operand> inputs = inputs_of(operands);
  const bool is_copy = program.is_identity() && compute == compute_type(inputs[0].layout.dtype);
  return sequence_of(
      {is_copy ? dispatch_copy(operands, inputs[0], output_of(operands))
               : dispatch_program(operands, program, compute, inputs, output_of(operands))});
}

}  // namespace upslope::gpu
