// Reductions on a GPU; lanes.h says how the threads share them. Where groups split an output, a
// second launch of the same body merges their partial states.
#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/gpu/formulas.h"
#include "kernels/gpu/kernels.h"
#include "kernels/gpu/lanes.h"

namespace upslope::gpu {
namespace {

constexpr const char* kBody = R"(
  FIND_LANE
  SHARED State states[GROUP_SIZE];
  State state = IDENTITY;
  if (output < outputs) {
    FIND_ROW
    for (Index i = split * lanes + lane; i < length; i += splits * lanes) { ACCUMULATE }
  }
  MERGE_LANES
  if (output < outputs && lane == 0) { STORE }
)";

// The first of the largest inputs, broadcast.
Layout largest_input(const ReduceProblem& problem, const Operands& operands) {
  return broadcast_layout(*std::ranges::max_element(operands.inputs, {}, &Layout::count),
                          problem.sizes);
}

class Reducer {
 public:
  Reducer(const ReduceProblem& problem, const Operands& operands)
      : problem_(problem),
        operands_(operands),
        axes_(largest_input(problem, operands), problem.axes) {
    for (const Layout& input : operands.inputs)
      layouts_.push_back(broadcast_layout(input, problem.sizes));
  }

  KernelPtr prepare() const {
    LoopNest loops(layouts_, axes_.reduced);
    const LoopAxis innermost = loops.innermost();
    const int64_t width = axes_.is_strided ? 1 : vector_width(innermost, layouts_[0].count());
    loops.widen(width);
    const Grid grid =
        grid_for(operands_.outputs[0].count(), loops.iterations(), axes_.is_strided, true);

    Source first = start(grid);
    accumulate_elements(first, loops, innermost, width);
    if (grid.splits == 1) return sequence_of({finish_outputs(first, grid)});
    add_partials(first, grid);
    first.define("STORE",
                 "values[output * splits + split] = state.value; extras[output * splits + split] = "
                 "state.extra;");

    const Grid merging = grid_for(grid.outputs, grid.splits, false, false);
    Source second = start(merging);
    add_partials(second, grid);
    second.define("FIND_ROW", "");
    second.define("ACCUMULATE",
                  "state = merged(state, state_of(values[output * length + i], extras[output * "
                  "length + i]));");
    return sequence_of(
        {first.finish(grid.groups(), kBody, functions()), finish_outputs(second, merging)},
        2 * partial_bytes(grid));
  }

 private:
  DType extra_type() const {
    return finds_position(problem_.kind) ? DType::int64 : problem_.compute;
  }
  static int64_t partial_bytes(const Grid& grid) { return grid.outputs * grid.splits * 8; }

  std::string functions() const {
    return state_declarations(problem_.compute, extra_type()) +
           merge_function("merged", problem_.kind, problem_.compute);
  }

  Source start(const Grid& grid) const {
    Source source(operands_);
    source.define("FIND_LANE", add_grid(source, grid));
    source.define("IDENTITY", identity_state(problem_.kind, problem_.compute));
    source.define("MERGE_LANES", merge_lanes("state", "merged", /*to_all=*/false));
    return source;
  }

  void accumulate_elements(Source& source, const LoopNest& loops, const LoopAxis& innermost,
                           int64_t width) const {
    std::vector<std::string> rows;
    std::vector<std::string> offsets;
    std::vector<std::string> values;
    std::string find_row;
    std::string accumulate;
    std::string load;
    for (const Operand& input : inputs_of(operands_)) {
      const size_t i = input.slot.index;
      const std::string name = fmt::format("x{}", i);
      source.add_operand(name, input);
      find_row += fmt::format("Index {} = 0; ", rows.emplace_back(name + "_row"));
      accumulate += fmt::format("Index {} = {}; ", offsets.emplace_back(name + "_at"), rows.back());
      load += source.load_vector(name, input.layout.dtype, width, innermost.strides[i]);
      values.push_back(converted(name + "_values[k]", input.layout.dtype, problem_.compute));
    }
    source.define("FIND_ROW",
                  find_row + source.offsets_at("output", LoopNest(layouts_, axes_.kept), rows));
    accumulate += source.offsets_at("i", loops, offsets) + load;
    source.define(
        "ACCUMULATE",
        accumulate +
            fmt::format(
                "for (int k = 0; k < {}; ++k) {{ {} state = merged(state, state_of(element, "
                "{})); }}",
                width, source.evaluate(*problem_.load, problem_.compute, values, "element"),
                finds_position(problem_.kind) ? fmt::format("(i64)i * {} + k", width) : "0"));
  }

  void add_partials(Source& source, const Grid& grid) const {
    const Ints sizes{grid.outputs * grid.splits};
    source.add_operand("values", {{Slot::scratch}, contiguous_layout(problem_.compute, sizes)});
    source.add_operand("extras", {{Slot::scratch, 0, partial_bytes(grid)},
                                  contiguous_layout(extra_type(), sizes)});
  }

  std::optional<Dispatch> finish_outputs(Source& source, const Grid& grid) const {
    const DType compute = problem_.compute;
    std::string store;
    std::vector<std::string> offsets;
    for (size_t i = 0; i < operands_.outputs.size(); ++i) {
      source.add_operand(fmt::format("y{}", i), output_of(operands_, i));
      store += fmt::format("Index {} = 0; ", offsets.emplace_back(fmt::format("y{}_at", i)));
    }
    store += source.offsets_at("output", LoopNest(operands_.outputs, axes_.kept), offsets);
    if (problem_.kind == Reduction::logsumexp) store += "state.value += log1p(state.extra); ";
    if (problem_.kind == Reduction::mean) {
      const int64_t count = LoopNest(layouts_, axes_.reduced).iterations();
      source.add_value("count", is_floating(compute) ? count : std::max<int64_t>(count, 1));
      store += "state.value /= (Value)count; ";
    }
    store += source.evaluate(problem_.finish ? *problem_.finish : *identity_program(), compute,
                             std::vector<std::string>{"state.value"}, "result");
    for (size_t i = 0; i < operands_.outputs.size(); ++i) {
      const bool is_extra = i == 1 || finds_position(problem_.kind);
      store +=
          fmt::format(" y{0}[y{0}_at] = {1};", i,
                      converted(is_extra ? "state.extra" : "result",
                                is_extra ? extra_type() : compute, operands_.outputs[i].dtype));
    }
    source.define("STORE", store);
    return source.finish(grid.groups(), kBody, functions());
  }

  const ReduceProblem& problem_;
  const Operands& operands_;
  Layouts layouts_;
  SortedAxes axes_;
};

}  // namespace

KernelPtr prepare_reduce(const ReduceProblem& problem, const Operands& operands) {
  return Reducer(problem, operands).prepare();
}

}  // namespace upslope::gpu
