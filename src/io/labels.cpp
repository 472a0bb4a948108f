#include "io/labels.h"

#include <algorithm>

#include "core/text.h"
#include "io/json.h"
#include "io/punctuation.h"
#include "io/python_literal.h"
#include "io/text_file.h"

namespace upslope {
namespace {

using Json = nlohmann::json;

// Keras's class index has [WordNet id, name] for each class.
std::string label_from(const Json& entry, size_t index) {
  const Json& name = entry.is_array() && !entry.empty() ? entry.back() : entry;
  if (!name.is_string()) fail("the label of class {} is not text", index);
  return name.get<std::string>();
}

std::vector<std::string> from_json(std::string_view text) {
  const Json document = parse_json(text);
  const Json* table = &document;
  for (const char* key : {"label_names", "id2label"}) {
    if (document.contains(key)) table = &document[key];
  }
  if (table->is_object() && !table->contains("0")) {
    fail("the file has no labels: expected \"id2label\", a list, or keys from \"0\" up");
  }
  std::vector<std::string> labels;
  for (size_t index = 0; index < table->size(); ++index) {
    const std::string key = std::to_string(index);
    if (!table->is_array() && !table->contains(key)) fail("class {} has no label", index);
    labels.push_back(label_from(table->is_array() ? (*table)[index] : (*table)[key], index));
  }
  return labels;
}

std::vector<std::string> from_lines(std::string_view text) {
  std::vector<std::string> labels;
  for (const std::string_view line : split_lines(text)) {
    if (!trim(line).empty()) labels.emplace_back(trim(line));
  }
  return labels;
}

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return trim(text.substr(std::min(text.find_first_not_of(characters), text.size())));
}

// Skips the comments and the `names =` that a Python file may start with.
std::string_view python_value_in(std::string_view text) {
  while (text.starts_with('#'))
    text = trim(text.substr(std::min(text.find_first_of("\r\n"), text.size())));
  const std::string_view rest =
      without_leading(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
  return rest.starts_with('=') ? trim(rest.substr(1)) : text;
}

// A bracket alone does not decide it, since a plain label such as "[unknown]" may start with one.
bool is_dict_or_list(std::string_view text) {
  if (text.starts_with('{')) return true;
  if (!text.starts_with('[') && !text.starts_with('(')) return false;
  const std::string_view first = trim(text.substr(1));
  if (text.starts_with('(')) return first.find_first_of("\"'") == 0;
  return first.find_first_of("\"'[](#") == 0 || first.starts_with("u'");
}

// Whether the text starts like "0: 'tench',", as a dict that was copied without its braces does.
bool starts_with_entry(std::string_view text) {
  return text.starts_with("0:") && trim(text.substr(2)).find_first_of("\"'") == 0;
}

std::vector<std::string> from_text(std::string_view text, bool is_named_json) {
  if (text.starts_with("｛")) refuse_full_width(text);
  if (starts_with_entry(text))
    return from_json(python_literal_as_json(fmt::format("{{{}\n}}", text)));
  const std::string_view value = python_value_in(text);
  if (!is_dict_or_list(value)) return is_named_json ? from_json(text) : from_lines(text);
  if (Json::accept(value, /*ignore_comments=*/true)) return from_json(value);
  // Pad with blank lines, so that an error gives the line number in the file.
  const auto skipped = std::count(text.begin(), value.begin(), '\n');
  return from_json(std::string(skipped, '\n') + python_literal_as_json(value));
}

}  // namespace

std::vector<std::string> read_labels(const Path& path) {
  return about_file(path, [&] {
    const std::string content = decode_text(map_file(path));
    const std::string_view text = trim(content);
    const bool is_named_json = to_lower(path.extension().string()) == ".json";
    std::vector<std::string> labels = from_text(text, is_named_json);
    if (labels.empty()) fail("the file has no labels");
    return labels;
  });
}

}  // namespace upslope
