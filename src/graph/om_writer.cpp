// Serializes a graph as a FlatBuffer, and its constants as blobs in the weights section.
#include <algorithm>
#include <unordered_map>

#include "graph/om_file.h"
#include "graph/om_header.h"
#include "om_generated.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

namespace om = upslope_om;
using flatbuffers::Offset;

size_t padded(size_t bytes) { return round_up(static_cast<int64_t>(bytes), kOmAlignment); }

// A table's children are added in separate statements. C++ leaves the order of a call's arguments
// open, and that order would decide the file's bytes.
class OmWriter {
 public:
  explicit OmWriter(std::span<const Graph> variants) {
    const Graph& graph = variants[0];
    const auto root = add_graph(graph);
    const auto add_variant = [&](const Graph& variant) { return add_graph(variant); };
    const auto others = variants.size() == 1 ? 0 : add_each(variants.subspan(1), add_variant);
    const auto add_entry = [&](const auto& entry) {
      const auto key = add_text(entry.first);
      return om::CreateEntry(buffer_, key, add_text(entry.second));
    };
    const auto metadata = add_each(graph.metadata, add_entry);
    const auto origin = add_each(graph.origin, add_entry);
    const auto expressions = add_each(expressions_, [&](const DimParts& parts) {
      return om::CreateExpression(buffer_, static_cast<uint8_t>(parts.op), add_text(parts.name),
                                  code_of(parts.left), code_of(parts.right));
    });
    const auto blobs = buffer_.CreateVectorOfStructs(blobs_);
    const auto add_feature = [&](const std::string& name) { return add_text(name); };
    const auto features = features_.empty() ? 0 : add_each(features_, add_feature);
    buffer_.Finish(
        om::CreateModel(buffer_, root, expressions, blobs, metadata, origin, features, others));
  }

  void write(const Path& path) const {
    std::vector<std::byte> graph(padded(buffer_.GetSize()));
    std::memcpy(graph.data(), buffer_.GetBufferPointer(), buffer_.GetSize());
    OmHeader header{.version = features_.empty() ? kOmFirstVersion : kOmNewestVersion,
                    .file_bytes = sizeof(OmHeader) + graph.size() + weights_bytes_,
                    .graph_bytes = graph.size(),
                    .graph_checksum = om_checksum(graph),
                    .weights_bytes = weights_bytes_};
    header.header_checksum = checksum_of(header);

    AtomicFile file(path);
    file.write(std::as_bytes(std::span(&header, 1)));
    file.write(graph);
    const std::array<std::byte, kOmAlignment> zeros{};
    for (const Tensor& weight : weights_) {
      const std::span<const std::byte> bytes = bytes_of(weight);
      file.write(bytes);
      file.write(std::span(zeros).first(padded(bytes.size()) - bytes.size()));
    }
    file.commit();
  }

 private:
  template <typename Items, typename Add>
  using Added = std::invoke_result_t<Add, const typename Items::value_type&>;

  template <typename Items, typename Add>
  Offset<flatbuffers::Vector<Added<Items, Add>>> add_each(const Items& items, const Add& add) {
    std::vector<Added<Items, Add>> added;
    added.reserve(std::ranges::size(items));
    for (const auto& item : items) added.push_back(add(item));
    return buffer_.CreateVector(added);
  }

  Offset<flatbuffers::String> add_text(const std::string& text) {
    return buffer_.CreateSharedString(text);
  }

  // The size as the file stores it. Expressions are numbered in the order of their first use, each
  // after its operands.
  int64_t code_of(Dim dim) {
    if (dim.is_number()) return dim.number();
    if (const auto known = codes_.find(DimCode::of(dim)); known != codes_.end()) {
      return known->second;
    }
    const DimParts parts = parts_of(dim);
    code_of(parts.left);
    code_of(parts.right);
    expressions_.push_back(parts);
    return codes_[DimCode::of(dim)] = kOmFirstExpression + (std::ssize(expressions_) - 1);
  }

  Offset<flatbuffers::Vector<int64_t>> add_sizes(const Shape& shape) {
    return add_each(shape, [&](Dim dim) { return code_of(dim); });
  }

  // Returns the index of the constant's blob. Constants with equal bytes share one, in any body.
  int add_blob(const Tensor& constant) {
    const Tensor weight = contiguous(constant);
    const std::span<const std::byte> bytes = bytes_of(weight);
    const uint64_t checksum = om_checksum(bytes);
    const auto [entry, is_new] = blob_of_checksum_.try_emplace(checksum, blobs_.size());
    if (!is_new && std::ranges::equal(bytes, bytes_of(weights_[entry->second]))) {
      return entry->second;
    }
    blobs_.emplace_back(weights_bytes_, bytes.size(), checksum);
    weights_.push_back(weight);
    weights_bytes_ += padded(bytes.size());
    return static_cast<int>(blobs_.size() - 1);
  }

  Offset<om::Program> add_program(const Program& program) {
    std::vector<om::Instruction> instructions;
    for (const auto& [op, operands, constant] : program.instructions()) {
      instructions.emplace_back(constant, operands[0], operands[1], operands[2],
                                static_cast<uint8_t>(op));
    }
    const auto name = add_text(program.name());
    return om::CreateProgram(buffer_, name, program.input_count(),
                             buffer_.CreateVectorOfStructs(instructions));
  }

  Offset<om::Attr> add_attr(const Attr& attr) {
    const auto* text = std::get_if<std::string>(&attr.value);
    const auto* shape = std::get_if<Shape>(&attr.value);
    const auto* program = std::get_if<ProgramPtr>(&attr.value);
    const auto name = add_text(attr.name);
    const auto stored_text = text != nullptr ? add_text(*text) : 0;
    const auto stored_sizes = shape != nullptr ? add_sizes(*shape) : 0;
    const auto stored_program = program != nullptr ? add_program(**program) : 0;
    int64_t integer = 0;
    if (const auto* value = std::get_if<int64_t>(&attr.value)) integer = *value;
    if (const auto* dtype = std::get_if<DType>(&attr.value)) integer = static_cast<int64_t>(*dtype);
    const auto* real = std::get_if<double>(&attr.value);
    return om::CreateAttr(buffer_, name, static_cast<om::AttrKind>(attr.value.index()), integer,
                          real != nullptr ? *real : 0, stored_text, stored_sizes, stored_program);
  }

  // A model's layers repeat the same few composites, so equal bodies are stored once. To compare
  // them, each is first written to a buffer of its own.
  Offset<om::Graph> add_composite_body(const Graph& body) {
    if (std::exchange(is_in_composite_, true)) return add_graph(body);
    flatbuffers::FlatBufferBuilder alone;
    buffer_.Swap(alone);
    add_graph(body);
    buffer_.Swap(alone);
    Offset<om::Graph>& stored = bodies_[std::string(
        reinterpret_cast<const char*>(alone.GetCurrentBufferPointer()), alone.GetSize())];
    if (stored.IsNull()) stored = add_graph(body);
    is_in_composite_ = false;
    return stored;
  }

  Offset<om::Node> add_node(const Node& node) {
    if (std::ranges::count(kOmFeatures, node.op_name) > 0) features_.insert(node.op_name);
    const auto op = add_text(node.op_name);
    const auto name = add_text(node.name);
    const auto attrs = add_each(std::span(node.attrs.begin(), node.attrs.end()),
                                [&](const Attr& attr) { return add_attr(attr); });
    const auto inputs = buffer_.CreateVector(node.inputs);
    const auto outputs = buffer_.CreateVector(node.outputs);
    const bool is_composite = node.body && !is_control_flow(node);
    const auto body = is_composite ? add_composite_body(*node.body)
                      : node.body  ? add_graph(*node.body)
                                   : 0;
    const auto else_body = node.else_body ? add_graph(*node.else_body) : 0;
    return om::CreateNode(buffer_, op, name, attrs, inputs, outputs, body, else_body);
  }

  Offset<om::Graph> add_graph(const Graph& graph) {
    const auto values = add_each(graph.values, [&](const Value& value) {
      const auto name = add_text(value.name);
      const auto shape = add_sizes(value.type.shape);
      return om::CreateValue(buffer_, name, static_cast<uint8_t>(value.type.dtype), shape,
                             value.constant.defined() ? add_blob(value.constant) : -1);
    });
    const auto nodes = add_each(graph.nodes, [&](const Node& node) { return add_node(node); });
    const auto inputs = buffer_.CreateVector(graph.inputs);
    const auto outputs = add_each(graph.outputs, [&](const GraphOutput& output) {
      return om::CreateOutput(buffer_, add_text(output.name), output.value);
    });
    return om::CreateGraph(buffer_, values, nodes, inputs, outputs);
  }

  flatbuffers::FlatBufferBuilder buffer_;
  std::vector<DimParts> expressions_;
  std::unordered_map<int64_t, int64_t> codes_;  // from this process's DimCode to the file's
  std::vector<om::Blob> blobs_;
  std::vector<Tensor> weights_;  // the data of each blob
  std::unordered_map<uint64_t, int> blob_of_checksum_;
  uint64_t weights_bytes_ = 0;
  std::unordered_map<std::string, Offset<om::Graph>> bodies_;  // of composites, by their bytes
  bool is_in_composite_ = false;
  std::set<std::string> features_;  // those that the file requires
};

}  // namespace

void write_om(const Graph& graph, const Path& path) { write_om({&graph, 1}, path); }

void write_om(std::span<const Graph> variants, const Path& path) { OmWriter(variants).write(path); }

}  // namespace upslope
