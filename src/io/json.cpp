#include "io/json.h"

#include <algorithm>

#include "io/punctuation.h"

namespace upslope {
namespace {

// Throws a specific error if the parser stopped at `stop` because of full-width punctuation, which
// Chinese input methods produce. Such punctuation is legal inside strings, so only two places
// count: the character at `stop`, and an earlier quote on that line, which left a string unclosed.
void refuse_full_width_at(std::string_view text, size_t stop) {
  if (stop == 1 && text.starts_with('\xEF')) stop = 0;  // the parser expected a BOM
  const std::string_view before = text.substr(0, stop);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  std::vector<FullWidth> causes = find_full_width(text.substr(before.size(), 3));
  for (const FullWidth& each : find_full_width(line)) {
    if (each.ascii == '"' || (each.ascii == '\'' && text.substr(before.size(), 1) == "\n"))
      causes.push_back(each);
  }
  if (causes.empty()) return;
  fail("line {}: {}", std::ranges::count(before, '\n') + 1, causes[0].describe());
}

}  // namespace

nlohmann::json parse_json(std::string_view text) {
  try {
    return nlohmann::json::parse(text, nullptr, true, /*ignore_comments=*/true);
  } catch (const nlohmann::json::exception& error) {
    if (const auto* syntax = dynamic_cast<const nlohmann::json::parse_error*>(&error))
      refuse_full_width_at(text, syntax->byte - 1);
    const std::string_view cause = error.what();
    fail("the JSON is malformed: {}", cause.substr(cause.find(' ') + 1));
  }
}

}  // namespace upslope
