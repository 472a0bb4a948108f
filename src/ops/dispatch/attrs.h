#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "core/shape.h"
#include "kernels/program.h"

namespace upslope {

// A Shape serves for every list of integers. The order is part of the .om format.
using AttrValue = std::variant<int64_t, double, std::string, DType, Shape, ProgramPtr>;

struct Attr {
  std::string name;
  AttrValue value;

  bool operator==(const Attr&) const = default;
};

// An operator's arguments that are not tensors.
class Attrs {
 public:
  Attrs() = default;
  Attrs(std::initializer_list<Attr> attrs) : attrs_(attrs) {}

  const Attr* begin() const { return attrs_.begin(); }
  const Attr* end() const { return attrs_.end(); }

  void set(std::string_view name, AttrValue value);
  bool has(std::string_view name) const { return find(name) != nullptr; }

  // Throws if it is missing or of another kind.
  template <typename T>
  const T& get(std::string_view name) const {
    const T* value = std::get_if<T>(find(name));
    if (value == nullptr) fail_to_find(name);
    return *value;
  }
  int64_t integer(std::string_view name) const { return get<int64_t>(name); }
  Ints integers(std::string_view name) const { return to_sizes(get<Shape>(name)); }

  bool operator==(const Attrs&) const = default;
  bool has_named_sizes() const;
  Attrs bound(DimBindings& bindings) const;

 private:
  const AttrValue* find(std::string_view name) const {
    for (const Attr& attr : attrs_) {
      if (attr.name == name) return &attr.value;
    }
    return nullptr;
  }
  [[noreturn]] static void fail_to_find(std::string_view name);

  SmallVector<Attr, 6> attrs_;
};

}  // namespace upslope
