#include "ascend/board_interface.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace upslope {
namespace {

using Json = nlohmann::json;

const std::string kSocKey = "soc_version";
const std::string kInterfaceKey = "upslope.atc";

Json list_of(const Ints& values) { return std::vector(values.begin(), values.end()); }

Ints ints_of(const Json& list) {
  const auto values = list.get<std::vector<int64_t>>();
  return {values.begin(), values.end()};
}

bool fits(const BoardInterface& interface, const Graph& graph) {
  const auto has_every_input = [&](const Gear& gear) {
    const size_t values = interface.gear_kind == GearKind::batch ? 1 : 2;
    return gear.shapes.size() == graph.inputs.size() &&
           (interface.gear_kind == GearKind::dims || gear.values.size() == values);
  };
  const auto has_every_axis = [&](const BoardInput& input, ValueId id) {
    return input.lowest.size() == input.highest.size() &&
           (input.lowest.empty() || input.lowest.size() == graph.values[id].type.shape.size());
  };
  return std::ranges::equal(interface.inputs, graph.inputs, has_every_axis) &&
         std::ranges::all_of(interface.gears, has_every_input) &&
         interface.gear_kind <= GearKind::dims &&
         interface.gears.empty() == (interface.gear_kind == GearKind::none);
}

}  // namespace

void record_interface(const BoardInterface& interface, Graph& graph) {
  Json document = {
      {"gear_kind", interface.gear_kind}, {"gears", Json::array()}, {"inputs", Json::array()}};
  for (const auto& [format, lowest, highest] : interface.inputs) {
    document["inputs"].push_back(
        {{"format", format}, {"lowest", list_of(lowest)}, {"highest", list_of(highest)}});
  }
  for (const Gear& gear : interface.gears) {
    Json shapes = Json::array();
    for (const Ints& shape : gear.shapes) shapes.push_back(list_of(shape));
    document["gears"].push_back({{"values", list_of(gear.values)}, {"shapes", shapes}});
  }
  graph.metadata[kSocKey] = interface.soc_version;
  graph.metadata[kInterfaceKey] = document.dump();
}

BoardInterface read_interface(const Graph& graph) {
  BoardInterface interface;
  const auto stored = graph.metadata.find(kInterfaceKey);
  if (stored == graph.metadata.end())
    return {.inputs = std::vector<BoardInput>(graph.inputs.size())};
  try {
    const Json document = Json::parse(stored->second);
    interface.soc_version = graph.metadata.at(kSocKey);
    interface.gear_kind = document.at("gear_kind").get<GearKind>();
    for (const Json& input : document.at("inputs")) {
      interface.inputs.push_back({input.at("format").get<InputFormat>(),
                                  ints_of(input.at("lowest")), ints_of(input.at("highest"))});
    }
    for (const Json& gear : document.at("gears")) {
      interface.gears.push_back({ints_of(gear.at("values")), {}});
      for (const Json& shape : gear.at("shapes"))
        interface.gears.back().shapes.push_back(ints_of(shape));
    }
    if (fits(interface, graph)) return interface;
  } catch (const std::exception& error) {
    fail("the metadata '{}' is malformed ({}); compile the model again", kInterfaceKey,
         error.what());
  }
  fail("the metadata '{}' does not fit the model; compile it again", kInterfaceKey);
}

}  // namespace upslope
