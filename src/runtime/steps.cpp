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

// For the addresses of one step's operands.
using Room = SmallVector<Address, 16>;

std::string describe(const Step& step) { return "node '" + step.name + "'"; }

void launch_step(const Step& step, const RunBuffers& buffers, Stream& stream, Room& room) {
  const size_t operands = step.inputs.size() + step.outputs.size();
  if (room.size() < operands) room.resize(operands);
  const std::span<Address> inputs(room.data(), step.inputs.size());
  const std::span<Address> outputs(room.data() + inputs.size(), step.outputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = locate(step.inputs[i], buffers);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = locate(step.outputs[i], buffers);
  with_context([&] { return describe(step); },
               [&] {
                 step.kernel->run(
                     {inputs, outputs, buffers.workspace + step.scratch.address.offset, stream});
               });
}

}  // namespace

void run_steps(const Plan& plan, const RunBuffers& buffers, Stream& stream,
               const StepObserver* observer) {
  using Clock = std::chrono::steady_clock;
  Room room;
  for (const Step& step : plan.steps) {
    if (!step.is_brief) check_interrupt();
    const auto start = observer == nullptr ? Clock::time_point() : Clock::now();
    launch_step(step, buffers, stream, room);
    if (const auto fault = stream.take_fault()) fail("{}: {}", describe(step), fault->message);
    if (observer == nullptr) continue;
    stream.synchronize();
    (*observer)(step, std::chrono::duration<double>(Clock::now() - start).count());
  }
}

void queue_steps(const Plan& plan, size_t first, size_t end, const RunBuffers& buffers,
                 Stream& stream) {
  Room room;
  for (size_t index = first; index < end; ++index) {
    stream.mark_step(index);
    launch_step(plan.steps[index], buffers, stream, room);
  }
}

void report_fault(const Plan& plan, Stream& stream) {
  if (const auto fault = stream.take_fault())
    fail("{}: {}", describe(plan.steps[fault->step]), fault->message);
}

}  // namespace upslope
