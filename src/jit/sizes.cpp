#include "jit/sizes.h"

#include <algorithm>

namespace upslope::jit {

bool SizeGuard::holds(DimBindings& sizes) const {
  const int64_t value = sizes.apply(gap).number();
  return (tests_zero ? value == 0 : value > 0) == outcome;
}

std::string SizeGuard::describe() const {
  return fmt::format("{} {} 0", gap, tests_zero ? (outcome ? "==" : "!=") : (outcome ? ">" : "<="));
}

Dim SymbolicSizes::name_input_size(int64_t example) {
  if (example < 2) return example;
  const auto [entry, is_new] = names_.try_emplace(example);
  if (is_new) {
    entry->second = Dim::named(fmt::format("s{}", names_.size() - 1));
    examples_.bind(entry->second, example);
    keep_general({entry->second});
  }
  return entry->second;
}

Dim SymbolicSizes::name_data_size(int64_t example) {
  data_names_.push_back(Dim::named(fmt::format("?{}", data_names_.size() + 1)));
  examples_.bind(data_names_.back(), example);
  return data_names_.back();
}

bool SymbolicSizes::depends_on_data(Dim size) const {
  return !size.is_number() && std::ranges::any_of(names_in(size), [&](Dim name) {
    return std::ranges::count(data_names_, name) > 0;
  });
}

bool SymbolicSizes::depends_on_data(const Attrs& attrs) const {
  return !data_names_.empty() && std::ranges::any_of(attrs, [&](const Attr& attr) {
    const auto* sizes = std::get_if<Shape>(&attr.value);
    return sizes != nullptr &&
           std::ranges::any_of(*sizes, [&](Dim size) { return depends_on_data(size); });
  });
}

Dim SymbolicSizes::resolved(Dim size) {
  if (size.is_number() || depends_on_data(size)) return size;
  const DimParts parts = parts_of(size);
  if (parts.op == DimOp::name) return fixed_.apply(size);
  const Dim left = resolved(parts.left);
  const Dim right = resolved(parts.right);
  if (parts.op != DimOp::min && parts.op != DimOp::max) return combine(parts.op, left, right);
  return test(left - right, /*tests_zero=*/false) == (parts.op == DimOp::max) ? left : right;
}

Attrs SymbolicSizes::resolved(const Attrs& attrs) {
  Attrs result = attrs;
  for (const auto& [name, value] : attrs) {
    if (const auto* sizes = std::get_if<Shape>(&value)) {
      Shape shape;
      for (const Dim size : *sizes) shape.push_back(resolved(size));
      result.set(name, shape);
    }
  }
  return result;
}

void SymbolicSizes::refuse_if_from_data(Dim size) {
  if (depends_on_data(size)) refusal_.raise("it needs, as a number, a size that depends on data");
}

int64_t SymbolicSizes::fix(Dim size) {
  refuse_if_from_data(size);
  for (const Dim name : names_in(fixed_.apply(size))) {
    test(name - example_of(name), /*tests_zero=*/true);
    fixed_.bind(name, example_of(name));
  }
  return example_of(size);
}

void SymbolicSizes::fix_all() {
  for (const auto& [example, name] : names_) fix(name);
}

bool SymbolicSizes::test(Dim gap, bool tests_zero) {
  gap = fixed_.apply(gap);
  const int64_t value = example_of(gap);
  const SizeGuard guard{gap, tests_zero, tests_zero ? value == 0 : value > 0};
  const bool is_certain = gap.is_number() || surely_not_negative(gap - 1) ||
                          (!tests_zero && surely_not_negative(0 - gap));
  if (is_certain) return guard.outcome;
  refuse_if_from_data(gap);
  if (std::ranges::count(guards_, guard) == 0) guards_.push_back(guard);
  return guard.outcome;
}

void SymbolicSizes::keep_general(const Shape& shape) {
  for (const Dim size : shape) {
    if (size.is_number() || !general_.insert(DimCode::of(size)).second || depends_on_data(size))
      continue;
    if (!test(size - 1, /*tests_zero=*/false)) fix(size);
  }
}

}  // namespace upslope::jit
