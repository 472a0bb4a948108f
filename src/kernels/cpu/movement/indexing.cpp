#include "kernels/cpu/movement/indexing.h"

#include <algorithm>
#include <numeric>

#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/movement/picks.h"

namespace upslope::cpu {

KernelPtr prepare_gather(const Operands& operands) {
  const Layout& output = operands.outputs[0];
  return kernel_of([picks =
                        Picks(operands.inputs[0], std::span(operands.inputs).subspan(1), output),
                    loop = gather_loop(output.dtype)](const Launch& launch) {
    picks.move(loop, PickOrder::any, launch.inputs[0], launch.inputs.subspan(1), launch.outputs[0]);
  });
}

KernelPtr prepare_scatter(const Operands& operands, Combine combine) {
  const Layout& output = operands.outputs[0];
  return kernel_of(
      [copy = make_copy(operands.inputs[0], output),
       picks = Picks(output, std::span(operands.inputs).subspan(2), operands.inputs[1]),
       loop = scatter_loop(output.dtype, combine)](const Launch& launch) {
        const auto move = [&](MoveLoop pass) {
          picks.move(pass, PickOrder::forward, launch.outputs[0], launch.inputs.subspan(2),
                     launch.inputs[1]);
        };
        if (launch.inputs[0].host() == launch.outputs[0].host()) {
          move({});  // checks the indices, so that a bad one spoils nothing
        } else {
          copy.run(launch.inputs.first(1), launch.outputs[0]);
        }
        move(loop);
      });
}

KernelPtr prepare_scatter_in_place(const Layouts& inputs, Combine combine) {
  return kernel_of([picks = Picks(inputs[0], std::span(inputs).subspan(2), inputs[1]),
                    loop = scatter_loop(inputs[0].dtype, combine)](const Launch& launch) {
    for (const MoveLoop pass : {MoveLoop{}, loop}) {
      picks.move(pass, PickOrder::forward, launch.inputs[0], launch.inputs.subspan(2),
                 launch.inputs[1]);
    }
  });
}

KernelPtr prepare_take(const Operands& operands) {
  const Layout& output = operands.outputs[0];
  return kernel_of(
      [picks = Picks(operands.inputs[0], std::span(operands.inputs).subspan(1), output),
       loop = take_loop(output.dtype)](const Launch& launch) {
        picks.move(loop, PickOrder::backward, launch.inputs[0], launch.inputs.subspan(1),
                   launch.outputs[0]);
      });
}

KernelPtr prepare_integers(std::vector<int64_t> values) {
  return kernel_of([values = std::move(values)](const Launch& launch) {
    std::ranges::copy(values, launch.outputs[0].host<int64_t>());
  });
}

KernelPtr prepare_iota(int64_t count) {
  return kernel_of([count](const Launch& launch) {
    auto* out = launch.outputs[0].host<int64_t>();
    std::iota(out, out + count, int64_t{0});
  });
}

}  // namespace upslope::cpu
