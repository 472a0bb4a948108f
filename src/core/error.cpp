#include "core/error.h"

namespace upslope {

std::string to_string(const Ints& values) { return "[" + join(values) + "]"; }

void throw_error(fmt::string_view format, fmt::format_args arguments) {
  throw Error(fmt::vformat(format, arguments));
}

void rethrow_with_message(const Error& cause, const std::string& message) {
  if (dynamic_cast<const OutOfMemory*>(&cause) != nullptr) throw OutOfMemory(message);
  throw Error(message);
}

}  // namespace upslope
