#include "kernels/cpu/elementwise/evaluator.h"

#include "core/device.h"
#include "core/dtype.h"
#include "kernels/cpu/elementwise/schedule.h"

namespace upslope::cpu {
namespace {

// Whether going from one type to the other by way of `compute` is the same as going there at once.
bool passes_through(DType from, DType compute, DType to) {
  if (from == compute || to == compute) return true;
  if (!is_floating(from) && !is_floating(to)) return !is_floating(compute);
  return from == to && is_floating(compute) && item_size(compute) >= item_size(to);
}

}  // namespace

Evaluator::Evaluator(const Program& program, DType compute, const DTypes& inputs, DType output)
    : program_(&program),
      loops_(scalar_loops(compute)),
      compute_(compute),
      output_(output),
      inputs_(inputs.begin(), inputs.begin() + program.input_count()),
      register_bytes_(static_cast<int>(sizeof(Registers)) / program.register_count() / kAlignment *
                      kAlignment),
      load_constant_(tile_copy(DType::float64, compute)),
      store_(tile_copy(compute, output)) {
  for (const DType input : inputs_) loads_.push_back(tile_copy(input, compute));
  if (program.is_identity() && passes_through(inputs[0], compute, output))
    direct_copy_ = tile_copy(inputs[0], output);
}

Tile Evaluator::evaluate(const Tile* inputs, int64_t rows, int64_t columns,
                         Registers& registers) const {
  if (program_->is_identity()) {
    if (inputs_[0] == compute_ && inputs[0].column_stride == 1) return inputs[0];
    const Tile loaded{registers.bytes, columns, 1};
    loads_[0](inputs[0], loaded, rows, columns);
    return loaded;
  }
  Schedule schedule(*this, inputs, {}, rows, columns, registers);
  schedule.run(inputs, {}, rows, columns);
  return schedule.results();
}

void Evaluator::run(const Tile* inputs, const Tile& out, int64_t rows, int64_t columns,
                    Registers& registers) const {
  if (direct_copy_ != nullptr) return direct_copy_(inputs[0], out, rows, columns);
  Schedule(*this, inputs, out, rows, columns, registers).run(inputs, out, rows, columns);
}

void Evaluator::run_in_pieces(const Tiles& inputs, const Tile& out, int64_t rows,
                              int64_t columns) const {
  Registers registers;
  run(inputs.data(), out, rows, columns, registers);
}

}  // namespace upslope::cpu
