#include "io/labels.h"

#include "io/json.h"
#include "io/text.h"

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
    fail("the JSON has no labels: expected \"id2label\", a list, or keys from \"0\" up");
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

// A label may start with a bracket too, as "[unknown]" does.
bool is_json(std::string_view text) {
  if (text.starts_with('{')) return true;
  return text.starts_with('[') && trim(text.substr(1)).find_first_of("\"[]") == 0;
}

}  // namespace

std::vector<std::string> read_labels(const Path& path) {
  return about_file(path, [&] {
    const std::string content = decode_text(map_file(path));
    const std::string_view text = trim(content);
    const bool is_named_json = to_lower(path.extension().string()) == ".json";
    std::vector<std::string> labels =
        is_named_json || is_json(text) ? from_json(text) : from_lines(text);
    if (labels.empty()) fail("the file has no labels");
    return labels;
  });
}

}  // namespace upslope
