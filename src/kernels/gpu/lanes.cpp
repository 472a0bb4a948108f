#include "kernels/gpu/lanes.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/error.h"
#include "kernels/gpu/formulas.h"

namespace upslope::gpu {
namespace {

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

int64_t next_power_of_two(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

}  // namespace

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

SortedAxes::SortedAxes(const Layout& layout, const Ints& axes) {
  for (const int64_t axis : axis_order(layout)) {
    const bool is_reduced = std::ranges::binary_search(axes, axis);
    (is_reduced ? reduced : kept).push_back(axis);
    if (layout.sizes[axis] > 1) is_strided = !is_reduced;
  }
}

std::string add_grid(Source& source, const Grid& grid) {
  source.add_value("outputs", grid.outputs);
  source.add_value("length", grid.length);
  source.add_value("is_strided", grid.is_strided ? 1 : 0);
  source.add_value("lanes", grid.lanes);
  source.add_value("splits", grid.splits);
  return "const int per_group = GROUP_SIZE / (int)lanes; "
         "const int lane_step = is_strided ? per_group : 1; "
         "const int lane = is_strided ? THREAD / per_group : THREAD % (int)lanes; "
         "const Index split = (Index)GROUP % splits; "
         "const Index output = (Index)GROUP / splits * per_group + "
         "(is_strided ? THREAD % per_group : THREAD / (int)lanes); ";
}

std::string state_declarations(DType value, DType extra) {
  return fmt::format(
      "typedef {} Value;\ntypedef {} Extra;\n"
      "typedef struct {{ Value value; Extra extra; }} State;\n"
      "FUNCTION State state_of(Value value, Extra extra) "
      "{{ State s; s.value = value; s.extra = extra; return s; }}\n",
      type_name(value), type_name(extra));
}

std::string identity_state(Reduction kind, DType compute) {
  using enum Reduction;
  if (kind == sum || kind == mean) return "state_of(0, 0)";
  if (kind == prod) return "state_of(1, 0)";
  const bool finds_min = kind == min || kind == argmin;
  const std::string bound = !finds_min && compute == DType::uint64
                                ? "0"
                                : literal(finds_min ? INFINITY : -INFINITY, compute);
  if (kind == max || kind == min) return fmt::format("state_of({}, 0)", bound);
  return fmt::format("state_of({}, {})", bound, finds_position(kind) ? "I64_MAX" : "-1");
}

std::string merge_function(std::string_view name, Reduction kind, DType compute) {
  using enum Reduction;
  const auto declare = [&](std::string_view body) {
    return fmt::format("FUNCTION State {}(State a, State b) {{ {} }}\n", name, body);
  };
  if (kind == logsumexp || kind == exp_sum) return declare(kMergeExpSums);
  if (finds_position(kind))
    return declare(fmt::format(fmt::runtime(kMergePositions), kind == argmin ? '<' : '>'));
  const ScalarOp op = kind == max    ? ScalarOp::maximum
                      : kind == min  ? ScalarOp::minimum
                      : kind == prod ? ScalarOp::mul
                                     : ScalarOp::add;
  return declare(statements_of(*program_of(op), compute,
                               std::vector<std::string>{"a.value", "b.value"}, "both") +
                 " return state_of(both, 0);");
}

// Lanes within one warp need no shared memory. The last barrier frees it for another merge.
// The loop runs at least once: PoCL's compile time grows exponentially with the number of barriers
// that may be skipped.
std::string merge_lanes(std::string_view state, std::string_view function, bool to_all) {
  return fmt::format(
      "if (HAS_SHUFFLES && !is_strided && lanes <= {warp}) {{ "
      "for (int step = (int)lanes / 2; step > 0; step /= 2) {s} = {f}({s}, "
      "state_of(SHUFFLE_DOWN({s}.value, step), SHUFFLE_DOWN({s}.extra, step))); "
      "if ({all}) {s} = state_of(SHUFFLE_FIRST({s}.value, (int)lanes), "
      "SHUFFLE_FIRST({s}.extra, (int)lanes)); "
      "}} else {{ states[THREAD] = {s}; "
      "int step = (int)lanes / 2; do {{ BARRIER; if (lane < step) "
      "states[THREAD] = {f}(states[THREAD], states[THREAD + step * lane_step]); "
      "step /= 2; }} while (step > 0); "
      "if ({all}) {{ BARRIER; {s} = states[THREAD - lane * lane_step]; BARRIER; }} "
      "else {s} = states[THREAD]; }} ",
      fmt::arg("s", state), fmt::arg("f", function), fmt::arg("warp", kWarp),
      fmt::arg("all", to_all ? 1 : 0));
}

}  // namespace upslope::gpu
