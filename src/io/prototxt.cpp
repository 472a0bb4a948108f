#include "io/prototxt.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "io/punctuation.h"
#include "io/text_file.h"

namespace upslope {
namespace {

constexpr int kMaxDepth = 32;
constexpr std::string_view kPunctuation = "{}[]:,;";

struct Token {
  std::string_view text;
  int line = 0;
  bool is_quoted = false;

  bool is_word() const {
    return is_quoted || (!text.empty() && kPunctuation.find(text[0]) == std::string_view::npos);
  }
};

void check_unquoted(std::string_view text, int line) {
  with_context([&] { return fmt::format("line {}", line); }, [&] { refuse_full_width(text); });
}

// The last token is empty, and marks the end of the file.
std::vector<Token> split_tokens(std::string_view text) {
  std::vector<Token> tokens;
  int line = 0;
  for (std::string_view rest : split_lines(text)) {
    ++line;
    for (rest = trim(rest); !rest.empty() && rest[0] != '#'; rest = trim(rest)) {
      const bool is_quoted = rest[0] == '"' || rest[0] == '\'';
      // A word ends at punctuation or a space, a no-break space too. Punctuation is one character.
      const size_t end =
          is_quoted
              ? rest.find(rest[0], 1)
              : std::clamp<size_t>(std::min(rest.find_first_of("{}[]:,; \t#"), rest.find("\u00A0")),
                                   1, rest.size());
      if (!is_quoted || end == std::string_view::npos) check_unquoted(rest.substr(0, end), line);
      if (end == std::string_view::npos) fail("line {}: a quote is not closed", line);
      tokens.push_back(
          {is_quoted ? rest.substr(1, end - 1) : rest.substr(0, end), line, is_quoted});
      rest.remove_prefix(is_quoted ? end + 1 : end);
    }
  }
  tokens.push_back({"", line});
  return tokens;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(split_tokens(text)) {}

  // Parses up to the block's closing brace or, at depth 0, the end of the file.
  std::vector<TextField> fields(int depth) {
    if (depth > kMaxDepth)
      fail("line {}: blocks are nested over {} deep", tokens_[next_].line, kMaxDepth);
    std::vector<TextField> result;
    while (!take(depth == 0 ? "" : "}")) {
      const Token name = word(depth == 0 ? "a name" : "a name or '}'");
      TextField field{.name = std::string(name.text), .line = name.line};
      const bool has_colon = take(":");
      field.is_block = take("{");
      if (field.is_block) {
        field.fields = fields(depth + 1);
        result.push_back(std::move(field));
      } else if (!has_colon) {
        fail("line {}: expected ':' after '{}'", name.line, name.text);
      } else {
        const bool is_list = take("[");
        do {
          if (is_list && take("]")) break;
          field.value = word("a value").text;
          result.push_back(field);
          take(",");
        } while (is_list);
      }
      if (!take(",")) take(";");
    }
    return result;
  }

 private:
  // Consumes the next token if it is `mark`.
  bool take(std::string_view mark) {
    const bool matches = !tokens_[next_].is_quoted && tokens_[next_].text == mark;
    if (matches) ++next_;
    return matches;
  }

  Token word(std::string_view wanted) {
    const Token& token = tokens_[next_++];
    if (token.is_word()) return token;
    fail("line {}: expected {}, but found {}", token.line, wanted,
         token.text.empty() ? "the end of the file" : fmt::format("'{}'", token.text));
  }

  std::vector<Token> tokens_;
  size_t next_ = 0;
};

}  // namespace

int64_t TextField::integer(int64_t lowest, int64_t highest) const {
  const double number = real();
  if (number != std::floor(number) || number < static_cast<double>(lowest) ||
      number > static_cast<double>(highest)) {
    refuse(fmt::format("'{}' is not a whole number from {} to {}", value, lowest, highest));
  }
  return static_cast<int64_t>(number);
}

double TextField::real() const {
  std::string_view digits = value;
  if (digits.starts_with('+')) digits.remove_prefix(1);
  if (digits.ends_with('f')) digits.remove_suffix(1);
  const std::optional<double> number = parse_number<double>(digits);
  if (!number || !std::isfinite(*number)) refuse(fmt::format("'{}' is not a number", value));
  return *number;
}

bool TextField::flag() const {
  const std::string word = to_lower(value);
  if (word != "true" && word != "1" && word != "false" && word != "0") {
    refuse(fmt::format("'{}' is not true or false", value));
  }
  return word == "true" || word == "1";
}

void TextField::refuse(std::string_view reason) const {
  fail("line {}: {}: {}", line, name, reason);
}

std::vector<TextField> parse_prototxt(const SharedBytes& file) {
  // Only UTF-16 is decoded. Other files are taken as bytes, since their comments are often in GBK
  // or another local encoding.
  const bool is_utf16 = file.text().find('\0') != std::string_view::npos;
  std::string text = is_utf16 ? decode_text(file) : std::string(file.text());
  while (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return Parser(text).fields(0);
}

}  // namespace upslope
