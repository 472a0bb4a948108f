#include "runtime/steps.h"

#include <chrono>

#include "core/error.h"
#include "core/interrupt.h"

namespace upslope {
namespace {

[[gnu::always_inline]] inline Address locate(const Place& place, const RunBuffers& buffers) {
  using Area = Place::Area;
  if (place.area == Area::constant) return place.address;
  const Address& start = place.area == Area::workspace ? buffers.workspace
                         : place.area == Area::input   ? buffers.inputs[place.index]
                                                       : buffers.outputs[place.index];
  return start + place.address.offset;
}

void run_step(const Step& step, const RunBuffers& buffers, Stream& stream,
              std::span<Address> room) {
  const std::span<Address> inputs = room.first(step.inputs.size());
  const std::span<Address> outputs = room.subspan(inputs.size(), step.outputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = locate(step.inputs[i], buffers);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = locate(step.outputs[i], buffers);
  with_context([&] { return "node '" + step.name + "'"; },
               [&] {
                 step.kernel->run(
                     {inputs, outputs, buffers.workspace + step.scratch.address.offset, stream});
                 stream.check_faults();
               });
}

}  // namespace

void run_steps(const Plan& plan, const RunBuffers& buffers, Stream& stream,
               const StepObserver* observer) {
  using Clock = std::chrono::steady_clock;
  SmallVector<Address, 16> room;  // for the addresses of one step's operands
  for (const Step& step : plan.steps) {
    if (!step.is_brief) check_interrupt();
    const auto start = observer == nullptr ? Clock::time_point() : Clock::now();
    const size_t operands = step.inputs.size() + step.outputs.size();
    if (room.size() < operands) room.resize(operands);
    run_step(step, buffers, stream, room);
    if (observer == nullptr) continue;
    stream.synchronize();
    (*observer)(step, std::chrono::duration<double>(Clock::now() - start).count());
  }
}

}  // namespace upslope
