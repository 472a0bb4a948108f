// Protobuf's text format, read without a schema.
#pragma once

#include <string>
#include <vector>

#include "core/file.h"

namespace upslope {

// `name: value`, or `name { fields }`. A list `name: [a, b]` gives a field for each item.
struct TextField {
  std::string name;
  std::string value;
  std::vector<TextField> fields;
  bool is_block = false;
  int line = 0;

  // The value as a number or a bool. An error gives the field's line and name.
  int64_t integer(int64_t lowest, int64_t highest) const;
  double real() const;
  bool flag() const;
  // Throws "line {line}: {name}: {reason}".
  [[noreturn]] void refuse(std::string_view reason) const;
};

std::vector<TextField> parse_prototxt(const SharedBytes& file);

}  // namespace upslope
