#include <climits>

#include "frontends/caffe/layers.h"

namespace upslope::caffe {

std::vector<const TextField*> Fields::all(std::string_view name) const {
  read_.emplace(name);
  std::vector<const TextField*> found;
  for (const TextField& field : fields_) {
    if (field.name == name) found.push_back(&field);
  }
  return found;
}

std::vector<std::string> Fields::texts(std::string_view name) const {
  std::vector<std::string> values;
  for (const TextField* field : all(name)) values.push_back(field->value);
  return values;
}

Ints Fields::integers(std::string_view name) const {
  Ints values;
  for (const TextField* field : all(name)) values.push_back(field->integer(INT_MIN, INT_MAX));
  return values;
}

std::string Fields::text(std::string_view name, const std::string& fallback) const {
  return has(name) ? all(name).back()->value : fallback;
}

int64_t Fields::integer(std::string_view name, int64_t fallback) const {
  return has(name) ? integers(name).back() : fallback;
}

float Fields::real(std::string_view name, float fallback) const {
  return has(name) ? static_cast<float>(all(name).back()->real()) : fallback;
}

bool Fields::flag(std::string_view name, bool fallback) const {
  return has(name) ? all(name).back()->flag() : fallback;
}

size_t Fields::choice(std::string_view name,
                      std::initializer_list<std::string_view> choices) const {
  const std::string value = text(name, "0");
  for (size_t index = 0; index < choices.size(); ++index) {
    if (value == choices.begin()[index] || value == std::to_string(index)) return index;
  }
  all(name).back()->refuse(fmt::format("'{}' is not supported, only: {}", value, join(choices)));
}

Fields Fields::block(std::string_view name) const {
  if (has(name) && !all(name).back()->is_block) all(name).back()->refuse("it must be a block");
  return has(name) ? Fields(all(name).back()->fields) : Fields({});
}

void Fields::refuse_unread() const {
  for (const TextField& field : fields_) {
    const bool is_ignored = field.name == "engine" || field.name.ends_with("filler");
    if (!is_ignored && !read_.contains(field.name)) field.refuse("this setting is not supported");
  }
}

}  // namespace upslope::caffe
