#include "ops/dispatch/attrs.h"

#include <algorithm>

#include "core/error.h"

namespace upslope {

void Attrs::set(std::string_view name, AttrValue value) {
  Attr* existing = std::ranges::find(attrs_, name, &Attr::name);
  if (existing == attrs_.end()) return attrs_.push_back({std::string(name), std::move(value)});
  existing->value = std::move(value);
}

bool Attrs::has_named_sizes() const {
  return std::ranges::any_of(attrs_, [](const Attr& attr) {
    const auto* shape = std::get_if<Shape>(&attr.value);
    return shape != nullptr && !is_static(*shape);
  });
}

Attrs Attrs::bound(DimBindings& bindings) const {
  Attrs result = *this;
  for (Attr& attr : result.attrs_) {
    if (auto* shape = std::get_if<Shape>(&attr.value)) *shape = bindings.apply(*shape);
  }
  return result;
}

void Attrs::fail_to_find(std::string_view name) {
  fail("the attribute '{}' is missing or of the wrong kind", name);
}

}  // namespace upslope
