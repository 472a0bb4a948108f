// A model's inputs, outputs and gears, as AscendCL shows them. It outlives the model's weights.
#pragma once

#include "acl/mdl/tensor_desc.h"
#include "ascend/board_interface.h"
#include "runtime/executable.h"

namespace upslope::acl {

struct Port : TensorFacts {
  size_t bytes = 0;  // the most that it can take; zero if there is no limit
};

struct Signature {
  BoardInterface board;
  std::vector<Port> inputs;  // and after them the gear input, if there are gears
  std::vector<Port> outputs;
  bool has_open_sizes = false;  // that no gear fixes
  size_t largest_gear = 0;
  // In the gear chosen last, or the last run.
  std::vector<Ints> current_outputs;

  // Refuses values that are no gear of that kind.
  const Gear& find_gear(GearKind kind, const Ints& values) const;
};

// With `assumes_one_sample`, an open batch size counts as 1.
Signature signature_of(const Executable& model, bool assumes_one_sample = false);

// The shapes at which the inputs are largest. A size with no limit is -1.
std::vector<Ints> largest_inputs(const Signature& signature);

TensorTypes input_types(const Executable& model, std::span<const Ints> shapes);
std::vector<Ints> output_shapes(const Executable& model, std::span<const Ints> inputs);
// A size that depends on the data is -1.
std::vector<Ints> output_shapes_in(const Executable& model, const Gear& gear);

}  // namespace upslope::acl
