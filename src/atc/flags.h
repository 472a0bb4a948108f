// Parses the values of atc's flags. Flags maps a flag's name, without dashes, to its text.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ascend/board_interface.h"
#include "core/error.h"

namespace upslope::atc {

using Flags = std::map<std::string, std::string>;

// An error with one of atc's ids, such as E10001.
class Refusal : public Error {
 public:
  Refusal(std::string_view id, std::string_view message)
      : Error(fmt::format("{}: {}", id, message)) {}
};

[[noreturn]] void refuse_value(const Flags& flags, const std::string& name,
                               std::string_view reason);

// Empty if the flag is not given.
std::string value_of(const Flags& flags, const std::string& name);

// The items of a flag such as "a;b".
std::vector<std::string> list_of(const Flags& flags, const std::string& name);

struct InputShape {
  std::string name;
  Ints sizes;  // -1 for a size that is not fixed
  BoardInput ranges;
};

// From --input_shape and --input_shape_range, in their order.
std::vector<InputShape> read_input_shapes(const Flags& flags);

// From a --dynamic_* flag. A gear is one of the sets of values that may replace the -1s in the
// input shapes.
struct GearValues {
  GearKind kind = GearKind::none;
  std::string flag;
  std::vector<Ints> values;
};

GearValues read_gear_values(const Flags& flags);

// The shapes with one gear's values in place of their -1s.
std::map<std::string, Ints> shapes_in_gear(const Flags& flags, const GearValues& gears,
                                           const Ints& values,
                                           const std::vector<InputShape>& shapes);

// From --output_type, by "node:index" or tensor name. The empty name stands for all outputs.
std::map<std::string, DType> read_output_types(const Flags& flags);

}  // namespace upslope::atc
