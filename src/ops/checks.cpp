#include "ops/checks.h"

#include <cmath>

#include "core/error.h"
#include "core/jit_tracer.h"
#include "kernels/cpu/movement/tile_copy.h"
#include "ops/dispatch/call.h"
#include "ops/reduce/reduce.h"

namespace upslope {
namespace {

template <typename T>
T load(Address element, DType dtype) {
  T value{};
  cpu::tile_copy(dtype, dtype_of<T>())({element.host(), 0, 0},
                                       {reinterpret_cast<std::byte*>(&value), 0, 0}, 1, 1);
  return value;
}

void check_bound(Address element, DType dtype, double bound, bool is_upper,
                 FunctionRef<std::string()> message) {
  const auto value = load<double>(element, dtype);
  if (is_upper ? value <= bound : value >= bound) return;
  fail("{}", fmt::format(fmt::runtime(message()),
                         is_floating(dtype) ? fmt::format("{:.9g}", value)
                                            : std::to_string(load<int64_t>(element, dtype))));
}

// Its input is one element, and its output is unused. No file holds it.
const Op kCheckBoundOp{
    .name = "check_bound",
    .shape_rule = [](std::span<const TensorType>,
                     const Attrs&) { return TensorTypes{{DType::boolean, {}}}; },
    .kernel =
        [](const Operands& operands, const Attrs& attrs) {
          return kernel_of([dtype = operands.inputs[0].dtype, attrs](const Launch& launch) {
            check_bound(launch.inputs[0], dtype, attrs.get<double>("bound"),
                        attrs.integer("upper") != 0,
                        [&] { return attrs.get<std::string>("message"); });
            *launch.outputs[0].host<bool>() = true;
          });
        },
    .can_fold = false,
};

}  // namespace

void check_range(const Tensor& x, double low, double high, FunctionRef<std::string()> message) {
  if (tracer() != nullptr || is_traced(x) || is_meta(x) || is_empty(x)) return;
  const GradMode unrecorded(false);
  for (const bool is_upper : {false, true}) {
    const double bound = is_upper ? high : low;
    if (std::isinf(bound)) continue;
    const Tensor extreme = reduce(is_upper ? Reduction::max : Reduction::min, x,
                                  axis_range(0, x.rank()), /*keepdim=*/false, x.dtype());
    if (has_values(extreme)) {
      check_bound(address_of(mirror_on(cpu_device(), extreme)), x.dtype(), bound, is_upper,
                  message);
    } else {
      const Attrs attrs{
          {"bound", bound}, {"upper", int64_t{is_upper ? 1 : 0}}, {"message", message()}};
      jit_tracer()->keep(call_one(kCheckBoundOp, {extreme}, attrs));
    }
  }
}

}  // namespace upslope
