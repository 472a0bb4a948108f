#include "io/python_literal.h"

#include <algorithm>

namespace upslope {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";

bool is_quote(char c) { return c == '\'' || c == '"'; }

// Appends the string literal that starts at `at`, and returns the position after it. An unclosed
// string is left unclosed, for the JSON parser to report.
size_t append_string(std::string_view text, size_t at, std::string& json) {
  const char quote = text[at++];
  json += '"';
  for (; at < text.size() && text[at] != '\n'; ++at) {
    if (text[at] == quote) {
      json += '"';
      return at + 1;
    }
    if (text[at] == '\\' && at + 1 < text.size()) {
      const char escaped = text[++at];
      json += escaped == '\'' ? "'" : escaped == 'x' ? "\\u00" : std::string{'\\', escaped};
    } else {
      json += text[at] == '"' ? "\\\"" : text[at] == '\t' ? "\\t" : std::string{text[at]};
    }
  }
  return at;
}

// Python joins adjacent string literals, and pprint relies on that to split long strings.
size_t append_or_join_string(std::string_view text, size_t at, std::string& json) {
  const size_t last = json.find_last_not_of(kSpaces);
  if (last == std::string::npos || json[last] != '"') return append_string(text, at, json);
  const std::string gap = json.substr(last + 1);
  json.resize(last);
  const size_t end = append_string(text, at, json);
  json.erase(last, 1).append(gap);
  return end;
}

void remove_trailing_comma(std::string& json) {
  const size_t last = json.find_last_not_of(kSpaces);
  if (last != std::string::npos && json[last] == ',') json[last] = ' ';
}

}  // namespace

std::string python_literal_as_json(std::string_view text) {
  std::string json;
  for (size_t at = 0; at < text.size();) {
    const char c = text[at];
    if (c == 'u' && at + 1 < text.size() && is_quote(text[at + 1])) {
      at = append_or_join_string(text, at + 1, json);
    } else if (is_quote(c)) {
      at = append_or_join_string(text, at, json);
    } else if (c == '#') {
      at = text.find_first_of("\r\n", at);
    } else if (c >= '0' && c <= '9') {
      const size_t end = std::min(text.find_first_not_of("0123456789", at), text.size());
      json.append(1, '"').append(text.substr(at, end - at)).append(1, '"');
      at = end;
    } else {
      if (c == '}' || c == ']' || c == ')') remove_trailing_comma(json);
      json += c == '(' ? '[' : c == ')' ? ']' : c;
      ++at;
    }
  }
  return json;
}

}  // namespace upslope
