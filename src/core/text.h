// Small helpers for strings.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace upslope {

// Lines may end in LF, CRLF or CR.
std::vector<std::string_view> split_lines(std::string_view text);

// Without the spaces at its ends, no-break ones included.
std::string_view trim(std::string_view text);

// The trimmed parts between the separators; none if the text is blank.
std::vector<std::string_view> split_list(std::string_view text, char separator);

// The text with control characters escaped, so that a name from a file cannot drive the terminal.
// If a `substitute` is given, it replaces each byte of those characters instead.
std::string printable(std::string_view text, std::string_view substitute = {});
std::string printable_lines(std::string_view text, std::string_view separator = "\n");

// "97.5 MiB".
std::string format_bytes(size_t bytes);

// Changes ASCII letters only.
std::string to_lower(std::string_view text);

// Nothing unless the whole text is a number of that type.
template <typename T>
std::optional<T> parse_number(std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

}  // namespace upslope
