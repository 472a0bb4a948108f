#include "core/error.h"

namespace upslope {

std::string to_string(const Ints& values) { return "[" + join(values) + "]"; }

void throw_error(fmt::string_view format, fmt::format_args arguments) {
  throw Error(fmt::vformat(format, arguments));
}

}  // namespace upslope
