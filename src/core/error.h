#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include "upslope/dim.h"
#include "upslope/dtype.h"
#include "upslope/error.h"

namespace upslope {

std::string to_string(const Ints& values);

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args arguments);

template <typename... Args>
[[noreturn, gnu::cold]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  throw_error(format, fmt::make_format_args(args...));
}

// In Python it is also a MemoryError.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

template <typename... Args>
[[noreturn, gnu::cold]] void fail_out_of_memory(fmt::format_string<const Args&...> format,
                                                const Args&... args) {
  throw OutOfMemory("out of memory: " + fmt::vformat(format, fmt::make_format_args(args...)));
}

// Throws a new message for `cause`. An OutOfMemory stays one.
[[noreturn]] void rethrow_with_message(const Error& cause, const std::string& message);

// Runs `action`; an Error from it is rethrown with `describe()` (a file, a node) in front.
template <typename Describe, typename Action>
decltype(auto) with_context(Describe&& describe, Action&& action) {
  try {
    return action();
  } catch (const Error& error) {
    rethrow_with_message(error, fmt::format("{}: {}", describe(), error.what()));
  }
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    text += fmt::format("{}{}", std::exchange(first, false) ? "" : separator, item);
  }
  return text;
}

fmt::format_context::iterator write_text(std::string_view text, fmt::format_context& context);

// Formats a type by its to_string. It takes no width or other format specification, since fmt's
// code for those would be compiled into every file.
template <typename T>
struct ToStringFormatter {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    return write_text(to_string(value), context);
  }
};

}  // namespace upslope

template <>
struct fmt::formatter<upslope::Dim> : upslope::ToStringFormatter<upslope::Dim> {};
template <>
struct fmt::formatter<upslope::Shape> : upslope::ToStringFormatter<upslope::Shape> {};
template <>
struct fmt::formatter<upslope::Ints> : upslope::ToStringFormatter<upslope::Ints> {};
template <>
struct fmt::formatter<upslope::DType> : upslope::ToStringFormatter<upslope::DType> {};
