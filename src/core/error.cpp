#include "core/error.h"

#include <algorithm>

#include "core/specialization.h"

namespace upslope {

std::string to_string(const Ints& values) { return "[" + join(values) + "]"; }

fmt::format_context::iterator write_text(std::string_view text, fmt::format_context& context) {
  return std::copy(text.begin(), text.end(), context.out());
}

void throw_error(fmt::string_view format, fmt::format_args arguments) {
  throw Error(fmt::vformat(format, arguments));
}

void rethrow_with_message(const Error& cause, const std::string& message) {
  if (dynamic_cast<const OutOfMemory*>(&cause) != nullptr) throw OutOfMemory(message);
  if (const auto* wrong = dynamic_cast<const WrongChoice*>(&cause))
    throw WrongChoice(message, wrong->choice, wrong->actual);
  if (const auto* open = dynamic_cast<const OpenSize*>(&cause)) throw OpenSize(message, open->size);
  throw Error(message);
}

}  // namespace upslope
