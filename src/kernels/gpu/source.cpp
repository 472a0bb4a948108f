#include "kernels/gpu/source.h"

#include <algorithm>

#include "core/error.h"
#include "kernels/gpu/formulas.h"

namespace upslope::gpu {
namespace {

// The size of a kernel's arguments that every OpenCL device accepts.
constexpr size_t kMaxArgumentBytes = 1024;
// A kernel on fewer elements spends its time in being launched. It is not vectorized, and its loops
// are padded to kSharedRank axes, so that small calls share a few compiled kernels.
constexpr int64_t kSmallCount = 4096;
constexpr int64_t kSharedRank = 4;

void queue(const Dispatch& dispatch, const Launch& launch) {
  auto& stream = static_cast<GpuStream&>(launch.stream);
  SmallVector<int64_t, 64> block;
  SmallVector<void*, 12> buffers;
  for (const Slot& slot : dispatch.slots) {
    block.push_back(slot.in(launch).offset);
    buffers.push_back(slot.in(launch).handle);
  }
  block.append(dispatch.values.begin(), dispatch.values.end());
  block.push_back(0);
  if (dispatch.can_fault) {
    const FaultFlag& flag = stream.arm_fault_flag();
    block.back() = static_cast<int64_t>(flag.step);
    buffers.push_back(flag.memory->address().handle);
  }
  stream.launch(dispatch.kernel, dispatch.groups, std::as_bytes(std::span(block)), buffers);
}

class Sequence final : public Kernel {
 public:
  Sequence(std::vector<Dispatch> dispatches, size_t scratch_bytes)
      : dispatches_(std::move(dispatches)), scratch_bytes_(scratch_bytes) {}

  size_t scratch_bytes() const override { return scratch_bytes_; }
  bool can_fault() const override { return std::ranges::any_of(dispatches_, &Dispatch::can_fault); }
  void run(const Launch& launch) const override {
    for (const Dispatch& dispatch : dispatches_) queue(dispatch, launch);
  }

 private:
  std::vector<Dispatch> dispatches_;
  size_t scratch_bytes_;
};

}  // namespace

Address Slot::in(const Launch& launch) const {
  return (area == input    ? launch.inputs[index]
          : area == output ? launch.outputs[index]
                           : launch.scratch) +
         offset;
}

std::vector<Operand> inputs_of(const Operands& operands) {
  std::vector<Operand> inputs;
  for (const Layout& layout : operands.inputs)
    inputs.push_back({{Slot::input, inputs.size()}, layout});
  return inputs;
}

KernelPtr sequence_of(const std::vector<std::optional<Dispatch>>& dispatches,
                      size_t scratch_bytes) {
  std::vector<Dispatch> launched;
  for (const std::optional<Dispatch>& dispatch : dispatches) {
    if (!dispatch) return nullptr;
    if (dispatch->groups > 0) launched.push_back(*dispatch);
  }
  return std::make_unique<Sequence>(std::move(launched), scratch_bytes);
}

void Source::add_operand(const std::string& name, const Operand& operand) {
  declarations_ +=
      fmt::format("  GLOBAL {0}* const {1} = (GLOBAL {0}*)(buffer{2} + block.offsets[{2}]);\n",
                  type_name(operand.layout.dtype), name, dispatch_.slots.size());
  dispatch_.slots.push_back(operand.slot);
  const auto [before, after] = extent_of(operand.layout);
  largest_ = std::max({largest_, operand.layout.count(),
                       (before + after) / static_cast<int64_t>(item_size(operand.layout.dtype))});
}

void Source::add_value(const std::string& name, int64_t value) {
  declarations_ +=
      fmt::format("  const Index {} = (Index)block.values[{}];\n", name, dispatch_.values.size());
  dispatch_.values.push_back(value);
  largest_ = std::max(largest_, std::abs(value));
}

void Source::define(std::string_view macro, std::string_view text) {
  macros_ += fmt::format("#define {} {}\n", macro, text);
}

std::string Source::offsets_at(const std::string& iteration, const LoopNest& loops,
                               std::span<const std::string> variables) {
  auto axes = loops.axes();
  const int64_t min_rank = largest_ < kSmallCount && !is_specialized_ ? kSharedRank : 1;
  while (std::ssize(axes) < min_rank) axes.push_back({1, Ints(variables.size(), 0)});
  const auto argument = [&](int64_t value) {
    std::string name = fmt::format("n{}", dispatch_.values.size());
    add_value(name, value);
    return name;
  };
  std::string text = fmt::format("{{ Index rest = {}, step; ", iteration);
  for (size_t axis = axes.size(); axis-- > 0;) {
    text += axis == 0 ? "step = rest; "
                      : fmt::format("step = rest % {0}; rest /= {0}; ",
                                    argument(std::max<int64_t>(axes[axis].size, 1)));
    for (size_t i = 0; i < variables.size(); ++i) {
      const int64_t stride = axes[axis].strides[i];
      if (is_specialized_ && stride == 0) continue;
      text += fmt::format("{} += step * {}; ", variables[i],
                          is_specialized_ && stride == 1 ? "1" : argument(stride));
    }
  }
  return text + "} ";
}

std::string Source::evaluate(const Program& program, DType compute,
                             std::span<const std::string> inputs, std::string_view result) {
  if (can_fault(program, compute)) add_fault_flag();
  return statements_of(program, compute, inputs, result);
}

std::string Source::if_aligned(const std::string& name, DType dtype) {
  macros_ += fmt::format("typedef struct ALIGNED({}) {{ {} v[4]; }} {}_quad;\n",
                         std::min<size_t>(4 * item_size(dtype), 16), type_name(dtype), name);
  return fmt::format("if ((size_t)({0} + {0}_at) % {1} == 0)", name,
                     std::min<size_t>(4 * item_size(dtype), 16));
}

std::string Source::load_vector(const std::string& name, DType dtype, int64_t width,
                                int64_t stride) {
  const std::string each =
      fmt::format("for (int k = 0; k < {1}; ++k) {0}_values[k] = {0}[{0}_at{2}]; ", name, width,
                  width > 1 && stride != 0 ? " + k" : "");
  const std::string declaration = fmt::format("{} {}_values[{}]; ", type_name(dtype), name, width);
  if (width == 1 || stride == 0) return declaration + each;
  return declaration + if_aligned(name, dtype) +
         fmt::format(
             " {{ const {0}_quad quad = *(GLOBAL {0}_quad*)({0} + {0}_at); "
             "for (int k = 0; k < 4; ++k) {0}_values[k] = quad.v[k]; }} else ",
             name) +
         each;
}

std::string Source::store_vector(const std::string& name, DType dtype, int64_t width) {
  std::string each =
      fmt::format("for (int k = 0; k < {1}; ++k) {0}[{0}_at + k] = {0}_values[k]; ", name, width);
  if (width == 1) return each;
  return if_aligned(name, dtype) +
         fmt::format(
             " {{ {0}_quad quad; for (int k = 0; k < 4; ++k) quad.v[k] = {0}_values[k]; "
             "*(GLOBAL {0}_quad*)({0} + {0}_at) = quad; }} else ",
             name) +
         each;
}

std::optional<Dispatch> Source::finish(int64_t groups, std::string_view body,
                                       std::string_view functions) {
  dispatch_.groups = groups;
  dispatch_.can_fault = can_fault_;
  if (groups == 0) return dispatch_;
  const size_t buffers = dispatch_.slots.size();
  std::string parameters;
  for (size_t i = 0; i < buffers; ++i) parameters += fmt::format(", GLOBAL u8* buffer{}", i);
  // The limit is 2^30 rather than 2^31, since a loop's counter steps past its end.
  const bool fits_32_bits = std::max(largest_, groups * kGroupSize) < int64_t{1} << 30;
  const std::string text = fmt::format(
      "typedef {} Index;\ntypedef struct {{ i64 offsets[{}]; i64 values[{}]; i64 step; }} Block;\n"
      "{}{}\n"
      "KERNEL run(const Block block{}{}) {{\n{}{}}}\n",
      fits_32_bits ? "i32" : "i64", buffers, dispatch_.values.size(), macros_, functions,
      parameters, can_fault_ ? ", GLOBAL i32* fault" : "", declarations_, body);
  if (8 * (2 * buffers + dispatch_.values.size() + 2) > kMaxArgumentBytes || groups > INT32_MAX ||
      (!device_.has_float64() && text.find("f64") != std::string::npos)) {
    return std::nullopt;
  }
  dispatch_.kernel = device_.kernel_for(text);
  if (dispatch_.kernel == nullptr) return std::nullopt;
  return dispatch_;
}

int64_t groups_for(int64_t count) {
  return std::min<int64_t>(ceil_div(count, kGroupSize), 1 << 14);
}

int64_t vector_width(const LoopAxis& innermost, int64_t count) {
  const bool is_plain = std::ranges::all_of(
      innermost.strides, [](int64_t stride) { return stride == 0 || stride == 1; });
  return count >= kSmallCount && innermost.size % 4 == 0 && is_plain ? 4 : 1;
}

}  // namespace upslope::gpu
