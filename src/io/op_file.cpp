#include "io/op_file.h"

#include "core/text.h"
#include "io/json.h"
#include "io/text_file.h"

namespace upslope {
namespace {

constexpr std::string_view kExample =
    R"([{"name": "Swish", "domain": "com.example", "library": "libswish.so"}])";

void add_operator(const nlohmann::json& entry, const Path& folder, CustomOperators& operators) {
  if (!entry.is_object()) fail("it is not an object; the file should read like {}", kExample);
  std::map<std::string, std::string> fields = {
      {"name", ""}, {"domain", ""}, {"library", ""}, {"symbol", ""}};
  for (const auto& [key, value] : entry.items()) {
    if (!fields.contains(key)) fail("the key '{}' is not name, domain, library or symbol", key);
    if (!value.is_string()) fail("\"{}\" must be a string", key);
    fields[key] = trim(value.get_ref<const std::string&>());
  }
  const std::string& name = fields["name"];
  if (name.empty() || fields["library"].empty()) fail(R"(it needs a "name" and a "library")");
  const std::string key = full_name(fields["domain"], name);
  const UpslopeOperator* op = load_custom_operator(
      folder / fields["library"], fields["symbol"].empty() ? name : fields["symbol"]);
  if (!operators.emplace(key, op).second) fail("'{}' is listed twice", key);
}

}  // namespace

CustomOperators load_op_file(const Path& path) {
  if (path.empty()) return {};
  return about_file(path, [&] {
    const nlohmann::json list = parse_json(decode_text(map_file(path)));
    if (!list.is_array()) fail("expected a list, such as {}", kExample);
    const Path folder = std::filesystem::absolute(path).parent_path();
    CustomOperators operators;
    for (size_t index = 0; index < list.size(); ++index) {
      with_context([&] { return fmt::format("operator {}", index + 1); },
                   [&] { add_operator(list[index], folder, operators); });
    }
    return operators;
  });
}

}  // namespace upslope
