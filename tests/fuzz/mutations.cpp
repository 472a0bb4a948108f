#include "fuzz/mutations.h"

#include <cstring>
#include <limits>
#include <optional>
#include <random>
#include <vector>

#include "core/dtype.h"
#include "fuzz/targets.h"
#include "graph/om_file.h"
#include "upslope/ops.h"

namespace upslope::fuzz {
namespace {

using Random = std::minstd_rand;

// A small integer, or one next to a power of two.
int64_t odd_integer(Random& random) {
  if (random() % 3 != 0) return static_cast<int64_t>(random() % 10) - 3;
  const auto power =
      uint64_t{1} << std::array{4, 6, 8, 12, 16, 31, 32, 40, 61, 62, 63}[random() % 11];
  return static_cast<int64_t>((random() % 4 == 0 ? 0 - power : power) - random() % 2);
}

float odd_float(Random& random) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  return std::array{
      0.F, -1.F, 0.3F, 2.5F, 1e-30F, 1e9F, 1e19F, -1e30F, kInfinity, NAN}[random() % 10];
}

// Drops, repeats or swaps an entry.
template <typename List>
void rearrange(List& list, Random& random) {
  if (list.empty()) return;
  std::vector<typename List::value_type> items(list.begin(), list.end());
  const auto item = items.begin() + random() % items.size();
  const auto other = items[random() % items.size()];
  const auto choice = random() % 3;
  if (choice == 0) items.erase(item);
  if (choice == 1) items.insert(item, other);
  if (choice == 2) *item = other;
  list = List(items.begin(), items.end());
}

// Overwrites one aligned word with an odd number.
void scribble(std::span<char> bytes, Random& random) {
  const int64_t integer = odd_integer(random);
  const float real = odd_float(random);
  const size_t size = bytes.size() % 8 == 0 && random() % 3 != 0 ? 8 : 4;
  if (bytes.size() < size) return;
  const void* value = size == 4 && random() % 2 == 0 ? static_cast<const void*>(&real) : &integer;
  std::memcpy(&bytes[random() % (bytes.size() / size) * size], value, size);
}

// A field of a protobuf message, as it is on the wire.
struct Field {
  uint64_t tag = 0;
  uint64_t number = 0;
  std::string bytes;
};

std::optional<uint64_t> take_varint(std::string_view& text) {
  uint64_t number = 0;
  for (int shift = 0; shift < 64 && !text.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(text[0]);
    text.remove_prefix(1);
    number |= uint64_t{byte & 127U} << shift;
    if (byte < 128) return number;
  }
  return std::nullopt;
}

std::string varint(uint64_t number) {
  if (number < 128) return {static_cast<char>(number)};
  return static_cast<char>(number | 128) + varint(number >> 7);
}

// Returns no fields if the text is not a protobuf message.
std::vector<Field> split_fields(std::string_view text) {
  std::vector<Field> fields;
  while (!text.empty()) {
    const uint64_t tag = take_varint(text).value_or(0);
    const std::optional<uint64_t> number = tag % 8 == 5 ? 4 : take_varint(text);
    const uint64_t length = tag % 8 == 0 ? 0 : number.value_or(0);
    if (tag < 8 || (tag % 8 != 0 && tag % 8 != 2 && tag % 8 != 5) || !number ||
        length > text.size())
      return {};
    fields.push_back({tag, *number, std::string(text.substr(0, length))});
    text.remove_prefix(length);
  }
  return fields;
}

std::string mutate_message(std::string_view message, Random& random) {
  std::vector<Field> fields = split_fields(message);
  if (fields.empty()) {
    std::string bytes(message);
    scribble(bytes, random);
    return bytes;
  }
  // Takes the longer of two random fields, so that nested messages are changed more often.
  Field* const first = &fields[random() % fields.size()];
  Field* const second = &fields[random() % fields.size()];
  Field& field = first->bytes.size() > second->bytes.size() ? *first : *second;
  if (random() % 8 == 0) {
    rearrange(fields, random);
  } else if (field.tag % 8 == 0) {
    field.number = odd_integer(random);
  } else if (field.tag % 8 == 2) {
    field.bytes = mutate_message(field.bytes, random);
  } else {
    scribble(field.bytes, random);
  }
  std::string result;
  for (const auto& [tag, number, bytes] : fields)
    result +=
        varint(tag) + (tag % 8 == 5 ? "" : varint(tag % 8 == 0 ? number : bytes.size())) + bytes;
  return result;
}

void mutate(Shape& sizes, Random& random) {
  if (sizes.empty()) return sizes.push_back(odd_integer(random));
  if (random() % 4 == 0) return rearrange(sizes, random);
  sizes[random() % sizes.size()] = odd_integer(random);
}

void mutate(Value& value, Random& random) {
  if (random() % 3 == 0) value.type.dtype = static_cast<DType>(random() % kDTypeCount);
  if (random() % 3 != 0) mutate(value.type.shape, random);
  if (!value.constant.defined()) return;
  const Ints sizes = to_sizes(value.type.shape);
  const auto old = bytes_of(value.constant);
  std::string bytes(reinterpret_cast<const char*>(old.data()), old.size());
  bytes.resize(std::min<size_t>(contiguous_layout(value.type.dtype, sizes).bytes(), 1 << 14));
  scribble(bytes, random);
  value.constant = from_bytes(std::as_bytes(std::span(bytes)), sizes, value.type.dtype);
}

void mutate(Graph& graph, Random& random) {
  if (graph.values.empty()) return;
  if (graph.nodes.empty() || random() % 4 == 0)
    return mutate(graph.values[random() % graph.values.size()], random);
  Node& node = graph.nodes[random() % graph.nodes.size()];
  const auto choice = random() % 10;
  if (choice == 3) return rearrange(node.outputs, random);
  if (choice == 4) {
    node.op_name = graph.nodes[random() % graph.nodes.size()].op_name;
    return;
  }
  if (choice == 0) return rearrange(node.inputs, random);
  if (choice == 1)
    return node.inputs.push_back(static_cast<ValueId>(random() % graph.values.size()));
  if (choice == 2 && node.body) {
    auto& chosen = node.else_body && random() % 2 == 0 ? node.else_body : node.body;
    auto body = std::make_shared<Graph>(*chosen);
    mutate(*body, random);
    chosen = body;
    // Under an unknown name, a composite's changed body runs instead of its kernel.
    if (!is_control_flow(node) && random() % 2 == 0) node.op_name = "unknown";
    return;
  }
  if (node.attrs.begin() == node.attrs.end()) return;
  Attr attr = node.attrs.begin()[random() % (node.attrs.end() - node.attrs.begin())];
  if (auto* sizes = std::get_if<Shape>(&attr.value)) mutate(*sizes, random);
  if (auto* number = std::get_if<int64_t>(&attr.value)) *number = odd_integer(random);
  if (auto* real = std::get_if<double>(&attr.value)) *real = odd_float(random);
  if (auto* dtype = std::get_if<DType>(&attr.value))
    *dtype = static_cast<DType>(random() % kDTypeCount);
  node.attrs.set(attr.name, attr.value);
}

}  // namespace

std::string mutate_protobuf(std::string_view message, unsigned seed) {
  Random random(seed);
  return mutate_message(message, random);
}

std::string mutate_om(std::string_view file, unsigned seed) {
  Random random(seed);
  const Tensor copy = from_bytes(std::as_bytes(std::span(file)), {std::ssize(file)}, DType::uint8);
  Graph graph = read_om({bytes_of(copy), copy.impl().storage});
  mutate(graph, random);
  write_om(graph, scratch("mutant.om"));
  return std::string(map_file(scratch("mutant.om")).text());
}

}  // namespace upslope::fuzz
