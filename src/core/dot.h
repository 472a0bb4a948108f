#pragma once

#include <string>
#include <string_view>

namespace upslope {

// Quotes and escapes any text as a string of Graphviz's DOT language.
inline std::string dot_quoted(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\' || letter == '\n') result += '\\';
    result += letter == '\n' ? 'n' : letter;
    if (letter == '&') result += "amp;";  // labels may hold HTML's entities
  }
  return result + '"';
}

}  // namespace upslope
