#include <algorithm>
#include <cstring>

#include "core/dtype.h"
#include "core/limits.h"
#include "core/threads.h"
#include "graph/om_file.h"
#include "graph/om_header.h"
#include "om_generated.h"
#include "ops/control.h"

namespace upslope {
namespace {

namespace om = upslope_om;

constexpr std::string_view kHuaweiMagic = "IMOD";
// Entries may share a text or a list, so what they come to is not bounded by the file's size.
constexpr size_t kOmMostSharing = size_t{64} << 20;
constexpr size_t kMaxAttributes = 1024;

void require(bool condition, std::string_view problem) {
  if (!condition) fail("the file is damaged ({}); copy it again, or compile it again", problem);
}

bool has_our_magic(std::string_view text) {
  return text.starts_with(
      std::string_view(kOmMagic.data(), kOmMagic.size()).substr(0, text.size()));
}

OmHeader read_header(const SharedBytes& file) {
  if (file.bytes.empty()) fail("the file is empty");
  if (is_huawei_om(file)) {
    fail(
        "this is Huawei's own .om format, which is closed and runs only on their boards; "
        "compile the original model with this atc or `upslope compile`");
  }
  if (!has_our_magic(file.text())) fail("this is not an .om file; make one with `upslope compile`");
  const auto check_length = [&](uint64_t expected) {
    if (file.bytes.size() >= expected) return;
    fail("the file is truncated: it has {} bytes and needs {}; copy it again, or compile it again",
         file.bytes.size(), expected);
  };
  OmHeader header;
  check_length(sizeof(header));
  std::memcpy(&header, file.bytes.data(), sizeof(header));
  require(header.header_checksum == checksum_of(header), "the header fails its checksum");
  if (header.version != kOmVersion) {
    fail("the file has format version {}, and this release reads version {}; update Upslope",
         header.version, kOmVersion);
  }
  check_length(header.file_bytes);
  const uint64_t room = file.bytes.size() - sizeof(header);
  require(header.file_bytes == file.bytes.size(), "there are bytes after its end");
  require(header.graph_bytes % kOmAlignment == 0 && header.graph_bytes <= room &&
              header.graph_bytes < FLATBUFFERS_MAX_BUFFER_SIZE &&
              header.weights_bytes % kOmAlignment == 0 &&
              header.weights_bytes <= room - header.graph_bytes,
          "its sections do not fit in it");
  return header;
}

DType dtype_from(int64_t number) {
  if (number < 0 || number >= kDTypeCount) {
    fail("the element type {} is unknown to this release; update Upslope", number);
  }
  return static_cast<DType>(number);
}

class OmReader {
 public:
  OmReader(const om::Model& model, size_t graph_bytes, SharedBytes weights)
      : model_(model),
        weights_(std::move(weights)),
        bytes_left_(kOmMostSharing + 64 * graph_bytes) {}

  Graph read() {
    verify_weights();
    for (const om::Expression* stored : *model_.expressions()) {
      const auto op = static_cast<DimOp>(stored->op());
      expressions_.push_back(
          op == DimOp::name ? Dim::named(text_of(stored->name()))
                            : combine(op, dim_from(stored->left()), dim_from(stored->right())));
    }
    Graph graph = graph_from(*model_.graph(), 0);
    graph.metadata = entries_from(model_.metadata());
    graph.origin = entries_from(model_.origin());
    return graph;
  }

 private:
  void spend(size_t bytes) {
    require(bytes <= bytes_left_, "its graph repeats itself beyond measure");
    bytes_left_ -= bytes;
  }

  template <typename T>
  const flatbuffers::Vector<T>& list_of(const flatbuffers::Vector<T>* list) {
    require(list != nullptr, "a list is missing");
    // The verifier checks only that the length in front is aligned.
    constexpr size_t kStep = std::is_pointer_v<T> ? alignof(int64_t) : sizeof(T);
    require(list->size() == 0 || reinterpret_cast<uintptr_t>(list->Data()) % kStep == 0,
            "a list is misaligned");
    spend(list->size() * sizeof(int64_t));
    return *list;
  }

  std::string text_of(const flatbuffers::String* text) {
    if (text == nullptr) return "";
    spend(text->size());
    return text->str();
  }

  std::vector<ValueId> ids_from(const flatbuffers::Vector<int32_t>* ids) {
    return {list_of(ids).begin(), ids->end()};
  }

  Metadata entries_from(const flatbuffers::Vector<flatbuffers::Offset<om::Entry>>* stored) {
    Metadata entries;
    if (stored == nullptr) return entries;
    for (const om::Entry* entry : *stored) entries[text_of(entry->key())] = text_of(entry->value());
    return entries;
  }

  void verify_weights() {
    const size_t size = weights_.bytes.size();
    uint64_t end = 0;
    for (const om::Blob* blob : list_of(model_.blobs())) {
      require(blob->offset() % kOmAlignment == 0 && end <= blob->offset() &&
                  blob->offset() <= size && blob->bytes() <= size - blob->offset(),
              "a weight lies outside it");
      end = blob->offset() + blob->bytes();
    }
    parallel_for(model_.blobs()->size(), [&](int64_t index, int) {
      const om::Blob& blob = *model_.blobs()->Get(index);
      const auto padding =
          weights_.bytes.subspan(blob.offset() + blob.bytes(), -blob.bytes() % kOmAlignment);
      require(om_checksum(weights_.bytes.subspan(blob.offset(), blob.bytes())) == blob.checksum() &&
                  std::ranges::count(padding, std::byte{0}) == std::ssize(padding),
              "a weight fails its checksum");
    });
  }

  Dim dim_from(int64_t code) const {
    if (DimCode::to_dim(code).is_number()) return code;
    require(code - kOmFirstExpression < std::ssize(expressions_), "a size is undefined");
    return expressions_[code - kOmFirstExpression];
  }

  Shape shape_from(const flatbuffers::Vector<int64_t>* codes) {
    Shape shape;
    for (const int64_t code : list_of(codes)) shape.push_back(dim_from(code));
    return shape;
  }

  Value value_from(const om::Value& stored) {
    Value value{
        text_of(stored.name()), {dtype_from(stored.dtype()), shape_from(stored.shape())}, {}};
    check_rank(value.type.shape.size());
    if (stored.blob() < 0) return value;
    require(static_cast<size_t>(stored.blob()) < model_.blobs()->size(), "a weight is missing");
    const om::Blob& blob = *model_.blobs()->Get(stored.blob());
    Layout layout = contiguous_layout(value.type.dtype, to_sizes(value.type.shape));
    require(layout.bytes() == blob.bytes(), "a weight's size does not match its shape");
    value.constant =
        borrow_tensor(weights_.bytes.data() + blob.offset(), std::move(layout), weights_.owner);
    return value;
  }

  ProgramPtr program_from(const om::Program* stored) {
    require(stored != nullptr, "a program is missing");
    std::vector<Instruction> instructions;
    for (const om::Instruction* step : list_of(stored->instructions())) {
      instructions.push_back({static_cast<ScalarOp>(step->op()),
                              {step->first(), step->second(), step->third()},
                              step->constant()});
    }
    return std::make_shared<Program>(stored->input_count(), text_of(stored->name()),
                                     std::move(instructions));
  }

  AttrValue attr_from(const om::Attr& stored) {
    switch (stored.kind()) {
      case om::AttrKind::Integer:
        return stored.integer();
      case om::AttrKind::Real:
        return stored.real();
      case om::AttrKind::Text:
        return text_of(stored.text());
      case om::AttrKind::Type:
        return dtype_from(stored.integer());
      case om::AttrKind::Sizes:
        return shape_from(stored.sizes());
      case om::AttrKind::Formula:
        return program_from(stored.program());
    }
    fail("the attribute '{}' is of a kind unknown to this release; update Upslope",
         stored.name()->str());
  }

  Node node_from(const om::Node& stored, int nesting) {
    if (nesting == 0) check_node_count(++nodes_);
    Node node{
        text_of(stored.op()),      find_op(stored.op()->str()), {},     text_of(stored.name()),
        ids_from(stored.inputs()), ids_from(stored.outputs()),  nullptr};
    require(node.outputs.empty() == (node.op == &kReadSizesOp), "a node has no outputs");
    if (stored.body() == nullptr) {
      if (node.op == nullptr) {
        fail("the operator '{}' is unknown to this release; update Upslope", node.op_name);
      }
      require(node.op->body == nullptr && node.op != &kLoopOp, "a composite has no body");
    } else {
      node.body = std::make_shared<Graph>(graph_from(*stored.body(), nesting + 1));
      require(node.body->inputs.size() == node.inputs.size() &&
                  node.body->outputs.size() == node.outputs.size(),
              "a body does not fit its node");
    }
    if (node.op == nullptr) return node;
    if (stored.attrs()->size() > kMaxAttributes) {
      fail("{} has {} attributes, over the limit of {}", node.describe(), stored.attrs()->size(),
           kMaxAttributes);
    }
    for (const om::Attr* attr : list_of(stored.attrs()))
      node.attrs.set(text_of(attr->name()), attr_from(*attr));
    return node;
  }

  Graph graph_from(const om::Graph& stored, int nesting) {
    if (nesting > kMaxStoredNesting)
      fail("its graphs are nested over the limit of {} deep", kMaxStoredNesting);
    spend(sizeof(Graph) + stored.values()->size() * sizeof(Value) +
          stored.nodes()->size() * sizeof(Node));
    Graph graph;
    std::vector<bool> is_defined;
    for (const om::Value* value : *stored.values()) {
      graph.values.push_back(value_from(*value));
      is_defined.push_back(graph.values.back().constant.defined());
    }
    const auto use = [&](ValueId id) {
      require(static_cast<size_t>(id) < is_defined.size() && is_defined[id],
              "a value is used before it is made");
    };
    const auto define = [&](ValueId id) {
      require(static_cast<size_t>(id) < is_defined.size() && !is_defined[id],
              "a value is made twice");
      is_defined[id] = true;
    };
    graph.inputs = ids_from(stored.inputs());
    std::ranges::for_each(graph.inputs, define);
    for (const om::Node* node : *stored.nodes()) {
      graph.nodes.push_back(node_from(*node, nesting));
      std::ranges::for_each(graph.nodes.back().inputs, use);
      std::ranges::for_each(graph.nodes.back().outputs, define);
    }
    for (const om::Output* output : list_of(stored.outputs())) {
      use(output->value());
      graph.outputs.push_back({text_of(output->name()), output->value()});
    }
    return graph;
  }

  const om::Model& model_;
  SharedBytes weights_;
  size_t bytes_left_;
  int64_t nodes_ = 0;
  std::vector<Dim> expressions_;
};

}  // namespace

bool is_huawei_om(const SharedBytes& file) { return file.text().starts_with(kHuaweiMagic); }

bool looks_like_om(const SharedBytes& file) {
  return !file.bytes.empty() && (has_our_magic(file.text()) || is_huawei_om(file));
}

Graph read_om(const SharedBytes& file) {
  const OmHeader header = read_header(file);
  const auto graph = file.bytes.subspan(sizeof(header), header.graph_bytes);
  require(om_checksum(graph) == header.graph_checksum, "the graph fails its checksum");

  constexpr int kMaxDepth = 8 * kMaxStoredNesting;
  constexpr int kMaxTables = 50'000'000;
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(graph.data()), graph.size(),
                                 kMaxDepth, kMaxTables);
  require(om::VerifyModelBuffer(verifier), "the graph is malformed");
  const auto weights = file.bytes.subspan(sizeof(header) + graph.size(), header.weights_bytes);
  return OmReader(*om::GetModel(graph.data()), graph.size(), {weights, file.owner}).read();
}

}  // namespace upslope
