// Reductions on a GPU. A work group handles several outputs, with `lanes` threads for each. A lane
// accumulates every lanes-th element into a State, and a tree then merges the lanes' states. If
// there are too few outputs to fill the device, `splits` groups divide each output between them,
// and a second launch of the same body merges their partial states.
#include <algorithm>
#include <bit>
#include <cmath>

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/gpu/formulas.h"
#include "kernels/gpu/kernels.h"
#include "kernels/gpu/source.h"

namespace upslope::gpu {
namespace {

constexpr const char* kFunctions = R"(
typedef struct { Value value; Extra extra; } State;
FUNCTION State state_of(Value value, Extra extra) { State s; s.value = value; s.extra = extra; return s; }
FUNCTION State merged(State a, State b) { MERGE }
)";

constexpr const char* kBody = R"(
  SHARED State states[GROUP_SIZE];
  const int per_group = GROUP_SIZE / (int)lanes;
  const int lane_step = is_strided ? per_group : 1;
  const int lane = is_strided ? THREAD / per_group : THREAD % (int)lanes;
  const Index split = (Index)GROUP % splits;
  const Index output = (Index)GROUP / splits * per_group + (is_strided ? THREAD % per_group : THREAD / (int)lanes);
  State state = state_of(IDENTITY);
  if (output < outputs) {
    FIND_ROW
    for (Index i = split * lanes + lane; i < length; i += splits * lanes) { ACCUMULATE }
  }
#ifdef SHUFFLE_DOWN
  if (!is_strided && lanes <= 32) {
    for (int step = (int)lanes / 2; step > 0; step /= 2) {
      state = merged(state, state_of(SHUFFLE_DOWN(state.value, step), SHUFFLE_DOWN(state.extra, step)));
    }
  } else
#endif
  {
    states[THREAD] = state;
    for (int step = (int)lanes / 2; step > 0; step /= 2) {
      BARRIER;
      if (lane < step) states[THREAD] = merged(states[THREAD], states[THREAD + step * lane_step]);
    }
    state = states[THREAD];
  }
  if (output < outputs && lane == 0) { STORE }
)";

// For exp_sum and logsumexp, `value` is the maximum m and `extra` is sum(exp(x - m)) - 1. Equal
// maxima are tested for, since inf - inf is NaN.
constexpr const char* kMergeExpSums =
    "const bool b_is_max = b.value > a.value || b.value != b.value; "
    "const State high = b_is_max ? b : a, low = b_is_max ? a : b; "
    "const Value scale = low.value == high.value ? 1 : exp(low.value - high.value); "
    "return state_of(high.value, high.extra + (low.extra + 1) * scale);";
// For argmax and argmin, `extra` is the position. NaN wins, and the first position wins a tie.
constexpr const char* kMergePositions =
    "const bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value; "
    "const bool ties = a.value == b.value || (a_is_nan && b_is_nan); "
    "return (ties ? b.extra < a.extra : b_is_nan || b.value {} a.value) ? b : a;";

// Enough groups to fill a large device, and enough elements for each thread to be worth its merge.
constexpr int64_t kWantedGroups = 512;
constexpr int64_t kMinPerThread = 16;
constexpr int64_t kWarp = 32;

// How a launch divides the work among its threads.
struct Grid {
  int64_t outputs = 0;
  int64_t length = 0;  // the iterations that one output takes
  // The innermost axis is not reduced. Neighbouring threads then take neighbouring outputs, so that
  // their loads coalesce.
  bool is_strided = false;
  int64_t lanes = 1;
  int64_t splits = 1;

  int64_t groups() const { return ceil_div(outputs, kGroupSize / lanes) * splits; }
};

int64_t next_power_of_two(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

Grid grid_for(int64_t outputs, int64_t length, bool is_strided, bool may_split) {
  Grid grid{.outputs = outputs, .length = length, .is_strided = is_strided};
  const int64_t max_lanes = is_strided ? kGroupSize / std::min(next_power_of_two(outputs), kWarp)
                            : length <= kWarp * kMinPerThread ? kWarp
                                                              : kGroupSize;
  grid.lanes = std::min(max_lanes, next_power_of_two(ceil_div(length, 2)));
  // A second launch costs as much as accumulating a few hundred elements in each thread.
  if (may_split && length > 16 * kMinPerThread * grid.lanes) {
    grid.splits =
        std::min(ceil_div(kWantedGroups, grid.groups()), length / (kMinPerThread * grid.lanes));
  }
  return grid;
}

class Reducer {
 public:
  Reducer(const ReduceProblem& problem, const Operands& operands)
      : problem_(problem), operands_(operands) {
    for (const Layout& input : operands.inputs)
      layouts_.push_back(broadcast_layout(input, problem.sizes));
    const Layout& largest = *std::ranges::max_element(operands.inputs, {}, &Layout::count);
    for (const int64_t axis : axis_order(broadcast_layout(largest, problem.sizes))) {
      const bool is_reduced = std::ranges::binary_search(problem.axes, axis);
      (is_reduced ? reduced_ : kept_).push_back(axis);
      if (problem.sizes[axis] > 1) is_strided_ = !is_reduced;
    }
  }

  KernelPtr prepare() const {
    LoopNest loops(layouts_, reduced_);
    const LoopAxis innermost = loops.innermost();
    const int64_t width = is_strided_ ? 1 : vector_width(innermost, layouts_[0].count());
    loops.widen(width);
    const Grid grid = grid_for(operands_.outputs[0].count(), loops.iterations(), is_strided_, true);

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
        {first.finish(grid.groups(), kBody, kFunctions), finish_outputs(second, merging)},
        2 * partial_bytes(grid));
  }

 private:
  bool is_exponential() const {
    return problem_.kind == Reduction::logsumexp || problem_.kind == Reduction::exp_sum;
  }
  DType extra_type() const {
    return finds_position(problem_.kind) ? DType::int64 : problem_.compute;
  }
  static int64_t partial_bytes(const Grid& grid) { return grid.outputs * grid.splits * 8; }

  // The arguments of the first state_of, and the body of `merged`.
  std::pair<std::string, std::string> identity_and_merge() const {
    using enum Reduction;
    const Reduction kind = problem_.kind;
    const DType compute = problem_.compute;
    const bool finds_min = kind == min || kind == argmin;
    const std::string bound = !finds_min && compute == DType::uint64
                                  ? "0"
                                  : literal(finds_min ? INFINITY : -INFINITY, compute);
    if (is_exponential()) return {bound + ", -1", kMergeExpSums};
    if (finds_position(kind))
      return {bound + ", I64_MAX",
              fmt::format(fmt::runtime(kMergePositions), finds_min ? '<' : '>')};
    const ScalarOp op = kind == max    ? ScalarOp::maximum
                        : kind == min  ? ScalarOp::minimum
                        : kind == prod ? ScalarOp::mul
                                       : ScalarOp::add;
    return {(kind == max || kind == min ? bound
             : kind == prod             ? "1"
                                        : "0") +
                ", 0",
            statements_of(*program_of(op), compute, std::vector<std::string>{"a.value", "b.value"},
                          "both") +
                " return state_of(both, 0);"};
  }

  Source start(const Grid& grid) const {
    Source source(operands_);
    const auto [identity, merge] = identity_and_merge();
    source.define("Value", type_name(problem_.compute));
    source.define("Extra", type_name(extra_type()));
    source.define("IDENTITY", identity);
    source.define("MERGE", merge);
    source.add_value("outputs", grid.outputs);
    source.add_value("length", grid.length);
    source.add_value("is_strided", grid.is_strided ? 1 : 0);
    source.add_value("lanes", grid.lanes);
    source.add_value("splits", grid.splits);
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
                  find_row + source.offsets_at("output", LoopNest(layouts_, kept_), rows));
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
    store += source.offsets_at("output", LoopNest(operands_.outputs, kept_), offsets);
    if (problem_.kind == Reduction::logsumexp) store += "state.value += log1p(state.extra); ";
    if (problem_.kind == Reduction::mean) {
      const int64_t count = LoopNest(layouts_, reduced_).iterations();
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
    return source.finish(grid.groups(), kBody, kFunctions);
  }

  const ReduceProblem& problem_;
  const Operands& operands_;
  Layouts layouts_;
  // The axes that stay and those that are reduced, in the largest input's order in memory.
  Ints kept_;
  Ints reduced_;
  bool is_strided_ = false;
};

}  // namespace

KernelPtr prepare_reduce(const ReduceProblem& problem, const Operands& operands) {
  return Reducer(problem, operands).prepare();
}

}  // namespace upslope::gpu
