#include "atc/flags.h"

#include <algorithm>

#include "core/text.h"

namespace upslope::atc {
namespace {

constexpr size_t kMaxGears = 100;

// "name:1,3,-1,1~8". Names may have colons of their own.
InputShape parse_input_shape(const std::string& flag, std::string_view text) {
  const auto refuse = [&](std::string_view reason) {
    throw Refusal("E10002", fmt::format("Value [{}] for parameter [--{}] is invalid: {}\n"
                                        "Write it as \"name:1,3,224,224;other:-1,1~8\", in quotes.",
                                        text, flag, reason));
  };
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || colon == 0) refuse("it has no name and colon");
  std::string_view list = trim(text.substr(colon + 1));
  if (list.starts_with('[') && list.ends_with(']')) list = list.substr(1, list.size() - 2);

  InputShape shape{std::string(trim(text.substr(0, colon)))};
  bool has_range = false;
  for (const std::string_view item : split_list(list, ',')) {
    const size_t tilde = item.find('~');
    const bool is_range = tilde != std::string_view::npos;
    const auto low = parse_number<int64_t>(trim(item.substr(0, tilde)));
    const auto high = is_range ? parse_number<int64_t>(trim(item.substr(tilde + 1))) : low;
    if (!low || !high || *low < (is_range ? 0 : -1) || (*high < *low && *high != -1)) {
      refuse(fmt::format("'{}' is not a size, -1 or a range", item));
    }
    has_range |= is_range;
    shape.sizes.push_back(is_range ? -1 : *low);
    shape.ranges.lowest.push_back(std::max<int64_t>(*low, 0));
    shape.ranges.highest.push_back(*high);
  }
  if (!has_range) shape.ranges = {};
  return shape;
}

}  // namespace

void refuse_value(const Flags& flags, const std::string& name, std::string_view reason) {
  throw Refusal("E10001", fmt::format("Value [{}] for parameter [--{}] is invalid: {}",
                                      value_of(flags, name), name, reason));
}

std::string value_of(const Flags& flags, const std::string& name) {
  const auto found = flags.find(name);
  return found == flags.end() ? "" : found->second;
}

std::vector<std::string> list_of(const Flags& flags, const std::string& name) {
  const std::string text = value_of(flags, name);
  std::vector<std::string> items;
  for (const std::string_view item : split_list(text, ';')) {
    if (!item.empty()) items.emplace_back(item);
  }
  return items;
}

std::vector<InputShape> read_input_shapes(const Flags& flags) {
  std::vector<InputShape> shapes;
  for (const std::string flag : {"input_shape", "input_shape_range"}) {
    for (const std::string& item : list_of(flags, flag)) {
      InputShape shape = parse_input_shape(flag, item);
      if (std::ranges::count(shapes, shape.name, &InputShape::name) > 0) {
        refuse_value(flags, flag, fmt::format("'{}' is given two shapes", shape.name));
      }
      shapes.push_back(std::move(shape));
    }
  }
  return shapes;
}

GearValues read_gear_values(const Flags& flags) {
  const std::pair<const char*, GearKind> kinds[] = {{"dynamic_batch_size", GearKind::batch},
                                                    {"dynamic_image_size", GearKind::image_size},
                                                    {"dynamic_dims", GearKind::dims}};
  GearValues gears;
  for (const auto& [flag, kind] : kinds) {
    const std::string text = value_of(flags, flag);
    if (text.empty()) continue;
    if (gears.kind != GearKind::none)
      refuse_value(flags, flag, fmt::format("it cannot be used with --{}", gears.flag));
    gears = {kind, flag, {}};
    for (const std::string_view gear : split_list(text, kind == GearKind::batch ? ',' : ';')) {
      if (gear.empty()) continue;
      Ints values;
      for (const std::string_view item : split_list(gear, ',')) {
        values.push_back(parse_number<int64_t>(item).value_or(0));
        if (values.back() < 1)
          refuse_value(flags, flag, fmt::format("'{}' is not a positive size", item));
      }
      if (std::ranges::count(gears.values, values) > 0)
        refuse_value(flags, flag, fmt::format("the gear {} is given twice", gear));
      gears.values.push_back(values);
    }
    if (gears.values.size() < 2 || gears.values.size() > kMaxGears) {
      refuse_value(flags, flag, fmt::format("there must be 2 to {} gears", kMaxGears));
    }
  }
  return gears;
}

std::map<std::string, Ints> shapes_in_gear(const Flags& flags, const GearValues& gears,
                                           const Ints& values,
                                           const std::vector<InputShape>& shapes) {
  const auto refuse = [&](std::string_view reason) { refuse_value(flags, gears.flag, reason); };
  std::map<std::string, Ints> filled;
  size_t used = 0;
  for (const auto& [name, sizes, ranges] : shapes) {
    if (!ranges.lowest.empty()) refuse("gears cannot be used with ranges");
    const int64_t open = std::ranges::count(sizes, -1);
    if (open > 0 && gears.kind != GearKind::dims) used = 0;  // each input takes the whole gear
    if (open > 0 && gears.kind == GearKind::batch && (open > 1 || sizes[0] != -1)) {
      refuse(fmt::format("only the first size of '{}' may be -1", name));
    }
    if (open > 0 && gears.kind == GearKind::image_size && open != 2) {
      refuse(fmt::format("the height and width of '{}', and nothing else, must be -1", name));
    }
    for (int64_t& size : filled[name] = sizes) {
      if (size == -1 && ++used <= values.size()) size = values[used - 1];
    }
  }
  if (used != values.size()) {
    refuse(fmt::format("the gear {} has {} value(s), but --input_shape has -1 in {} place(s)",
                       values, values.size(), used));
  }
  return filled;
}

std::map<std::string, DType> read_output_types(const Flags& flags) {
  const std::map<std::string, DType> known = {{"fp32", DType::float32},
                                              {"fp16", DType::float16},
                                              {"uint8", DType::uint8},
                                              {"int8", DType::int8}};
  std::map<std::string, DType> types;
  for (const std::string& item : list_of(flags, "output_type")) {
    const size_t colon = item.rfind(':');
    const auto type = known.find(to_lower(trim(item.substr(colon + 1))));
    if (type == known.end())
      refuse_value(flags, "output_type", "the types are FP32, FP16, UINT8 and INT8");
    const std::string name = colon == std::string::npos ? "" : item.substr(0, colon);
    if (types.try_emplace(name, type->second).first->second != type->second)
      refuse_value(flags, "output_type", "an output is given two types");
  }
  return types;
}

}  // namespace upslope::atc
