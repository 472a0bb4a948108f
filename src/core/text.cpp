#include "core/text.h"

#include <algorithm>
#include <bit>

namespace upslope {
namespace {

// The length in bytes of the first character. It is 0 for invalid UTF-8, for a control character,
// and for one that changes the direction of text.
size_t printable_length(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) return first >= ' ' && first != 0x7F ? 1 : 0;
  const size_t length = std::countl_one(first);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = first & (0x7F >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3F);
  }
  constexpr char32_t kLowest[] = {0xA0, 0x800, 0x10000};
  const auto is_in = [&](char32_t low, char32_t high) { return low <= code && code <= high; };
  const bool is_barred = is_in(0xD800, 0xDFFF) || is_in(0x2028, 0x202E) || is_in(0x2066, 0x2069);
  return is_in(kLowest[length - 2], 0x10FFFF) && !is_barred ? length : 0;
}

}  // namespace

std::vector<std::string_view> split_list(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  if (trim(text).empty()) return parts;
  for (size_t start = 0, end = 0; end < text.size(); start = end + 1) {
    end = std::min(text.find(separator, start), text.size());
    parts.push_back(trim(text.substr(start, end - start)));
  }
  return parts;
}

std::string printable(std::string_view text, std::string_view substitute) {
  std::string result;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (length > 0) result += text.substr(0, length);
    if (length == 0)
      result += substitute.empty() ? fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]))
                                   : std::string(substitute);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string printable_lines(std::string_view text, std::string_view separator) {
  std::vector<std::string> lines;
  for (const std::string_view line : split_lines(text)) lines.push_back(printable(line));
  return join(lines, separator) + (text.ends_with('\n') ? "\n" : "");
}

std::string format_bytes(size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGTPE";
  while (amount >= 1024) {
    amount /= 1024;
    prefixes.remove_prefix(1);
  }
  return fmt::format("{:.1f} {}iB", amount, prefixes[0]);
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return lower;
}

std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    lines.push_back(text.substr(0, end));
    // Text that passed through Windows twice ends its lines in CR CR LF.
    const size_t after_returns = std::min(text.find_first_not_of('\r', end), text.size());
    text.remove_prefix(text.substr(after_returns).starts_with('\n')
                           ? after_returns + 1
                           : std::min(end + 1, text.size()));
  }
  return lines;
}

std::string_view trim(std::string_view text) {
  for (size_t size = 0; size != text.size();) {
    size = text.size();
    for (const std::string_view space : {" ", "\t", "\r", "\n", "\x1A", "\xC2\xA0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

}  // namespace upslope
