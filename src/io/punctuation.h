// The full-width and typographic characters that input methods and word processors put in place of
// ASCII. They look almost the same, so a message has to name them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace upslope {

struct FullWidth {
  std::string_view mark;  // within the text that was searched
  char32_t code = 0;
  char ascii = 0;

  // Names the character, and the one to type.
  std::string describe() const;
};

std::vector<FullWidth> find_full_width(std::string_view text);

// For text that can only be ASCII.
void refuse_full_width(std::string_view text);

// An ideographic space does not end an argument, so a flag after one would be lost in a value.
void refuse_hidden_flags(std::span<char* const> arguments);

// A line to add to a command's error if full-width punctuation may be its cause; else nothing.
std::string blame_full_width(std::span<char* const> arguments, std::string_view error);

}  // namespace upslope
