#include "io/punctuation.h"

#include <filesystem>
#include <map>

#include "core/error.h"

namespace upslope {
namespace {

// Zero if the character stands in for none.
char ascii_for(char32_t code) {
  constexpr char32_t kFullWidthShift = 0xFF01 - '!';
  if (code >= 0xFF01 && code <= 0xFF5E) return static_cast<char>(code - kFullWidthShift);
  static const std::map<char32_t, char> others = {
      {U'\u3000', ' '}, {U'、', ','}, {U'。', '.'}, {U'“', '"'},  {U'”', '"'},
      {U'「', '"'},     {U'」', '"'}, {U'‘', '\''}, {U'’', '\''}, {U'【', '['},
      {U'】', ']'},     {U'〜', '~'}, {U'–', '-'},  {U'—', '-'},  {U'−', '-'}};
  const auto found = others.find(code);
  return found == others.end() ? '\0' : found->second;
}

bool names_a_file(std::string_view argument) {
  std::error_code ignored;
  return std::filesystem::exists(argument, ignored) ||
         std::filesystem::exists(argument.substr(argument.rfind('=') + 1), ignored);
}

}  // namespace

std::string FullWidth::describe() const {
  return fmt::format("'{}' (U+{:04X}) is full-width or typographic punctuation; type the ASCII {}",
                     mark, static_cast<uint32_t>(code),
                     ascii == ' ' ? "space" : fmt::format("'{}'", ascii));
}

// All of them take three bytes in UTF-8.
std::vector<FullWidth> find_full_width(std::string_view text) {
  std::vector<FullWidth> found;
  for (size_t at = 0; at + 3 <= text.size(); ++at) {
    const std::string_view mark = text.substr(at, 3);
    if ((mark[0] & 0xF0) != 0xE0 || (mark[1] & 0xC0) != 0x80 || (mark[2] & 0xC0) != 0x80) continue;
    const char32_t code = (mark[0] & 0x0F) << 12 | (mark[1] & 0x3F) << 6 | (mark[2] & 0x3F);
    if (const char ascii = ascii_for(code)) found.push_back({mark, code, ascii});
  }
  return found;
}

void refuse_full_width(std::string_view text) {
  const std::vector<FullWidth> found = find_full_width(text);
  if (!found.empty()) fail("{}", found[0].describe());
}

void refuse_hidden_flags(std::span<char* const> arguments) {
  for (const std::string_view argument : arguments) {
    if (argument.find("\u3000--") != std::string_view::npos && !names_a_file(argument))
      fail("a flag is part of the argument before it");  // blame_full_width gives the cause
  }
}

// Names of files and tensors may rightly have such characters. So one is blamed only if the error
// quotes it, or if it can have hidden a flag.
std::string blame_full_width(std::span<char* const> arguments, std::string_view error) {
  for (const std::string_view argument : arguments) {
    if (names_a_file(argument)) continue;
    for (const FullWidth& each : find_full_width(argument)) {
      const bool hides_flag =
          each.ascii == '=' || (each.ascii == '-' && argument.starts_with(each.mark)) ||
          (each.ascii == ' ' && argument.find(std::string(each.mark) + '-') != argument.npos);
      if (hides_flag || error.find(each.mark) != std::string_view::npos)
        return fmt::format("\nIn {}, {}.", argument, each.describe());
    }
  }
  return "";
}

}  // namespace upslope
