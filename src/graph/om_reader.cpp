// Turns a mapped .om file into a graph. The file is untrusted: the checksums catch damage, the
// FlatBuffers verifier checks the offsets, and OmReader checks that the graph is well formed. The
// operators' shape rules check types and attributes later, when a plan is made.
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
// Many entries of a FlatBuffer may point at one string or list, so a small file could expand into a
// huge graph. The graph in memory may take this many bytes, plus a multiple of its section's size.
constexpr size_t kBaseMemoryBudget = size_t{64} << 20;
constexpr size_t kMemoryBudgetPerByte = 64;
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
  if (header.version < kOmFirstVersion || header.version > kOmNewestVersion) {
    fail("the file has format version {}, and this release reads versions {} to {}; update Upslope",
         header.version, kOmFirstVersion, kOmNewestVersion);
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

// Whether a composite's kernel may stand in for its stored body. An attribute that this release
// does not know could change the result, and then only the body is sure to be right.
bool knows_attribute(const Op& composite, const om::Attr& attr) {
  if (attr.kind() > om::AttrKind::MAX) return false;
  // Without a shape rule there is no kernel: the body runs anyway.
  if (composite.shape_rule == nullptr) return true;
  const std::string name = attr.name()->str();
  return !name.empty() && std::ranges::count(composite.attributes, name) > 0;
}

class OmReader {
 public:
  OmReader(const om::Model& model, size_t graph_bytes, SharedBytes weights)
      : model_(model),
        weights_(std::move(weights)),
        bytes_left_(kBaseMemoryBudget + kMemoryBudgetPerByte * graph_bytes) {}

  std::vector<Graph> read() {
    check_features();
    read_blobs();
    for (const om::Expression* stored : *model_.expressions()) {
      const auto op = static_cast<DimOp>(stored->op());
      expressions_.push_back(
          op == DimOp::name ? Dim::named(text_of(stored->name()))
                            : combine(op, dim_from(stored->left()), dim_from(stored->right())));
    }
    std::vector<Graph> variants;
    variants.push_back(graph_from(*model_.graph(), {}));
    variants[0].metadata = entries_from(model_.metadata());
    variants[0].origin = entries_from(model_.origin());
    if (model_.variants() == nullptr) return variants;
    for (const om::Graph* stored : *model_.variants()) variants.push_back(graph_from(*stored, {}));
    return variants;
  }

 private:
  // Where a graph lies in the model.
  struct Nesting {
    int depth = 0;
    bool is_in_composite = false;
  };

  // Takes from the memory budget.
  void spend(size_t bytes) {
    require(bytes <= bytes_left_, "its graph repeats itself too often to fit in memory");
    bytes_left_ -= bytes;
  }

  // This comes first: whatever else is unknown in such a file, the feature is the cause.
  void check_features() {
    if (model_.required_features() == nullptr) return;
    std::vector<std::string> missing;
    for (const flatbuffers::String* stored : *model_.required_features()) {
      const std::string feature = text_of(stored);
      if (std::ranges::count(kOmFeatures, feature) == 0) missing.push_back("'" + feature + "'");
    }
    if (missing.empty()) return;
    fail("the file needs the feature{} {}, which this release does not have; update Upslope",
         missing.size() > 1 ? "s" : "", join(missing));
  }

  template <typename T>
  const flatbuffers::Vector<T>& list_of(const flatbuffers::Vector<T>* list) {
    require(list != nullptr, "a list is missing");
    // The verifier checks the alignment of a list's length, but not that of its elements.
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

  // Verifies every blob. All the constants that use one then share its Storage, so that a device
  // gets one copy of it.
  void read_blobs() {
    const size_t size = weights_.bytes.size();
    uint64_t end = 0;
    for (const om::Blob* blob : list_of(model_.blobs())) {
      require(blob->offset() % kOmAlignment == 0 && end <= blob->offset() &&
                  blob->offset() <= size && blob->bytes() <= size - blob->offset(),
              "a weight lies outside it");
      end = blob->offset() + blob->bytes();
      blobs_.push_back(std::make_shared<Storage>(weights_.bytes.data() + blob->offset(),
                                                 blob->bytes(), weights_.owner));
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
    Value value{.name = text_of(stored.name()),
                .type = {dtype_from(stored.dtype()), shape_from(stored.shape())}};
    check_rank(value.type.shape.size());
    if (stored.blob() < 0) return value;
    require(static_cast<size_t>(stored.blob()) < blobs_.size(), "a weight is missing");
    const std::shared_ptr<Storage>& blob = blobs_[stored.blob()];
    Layout layout = contiguous_layout(value.type.dtype, to_sizes(value.type.shape));
    require(layout.bytes() == blob->bytes(), "a weight's size does not match its shape");
    value.constant = tensor_over(blob, std::move(layout));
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
      case om::AttrKind::Float:
        return stored.real();
      case om::AttrKind::Text:
        return text_of(stored.text());
      case om::AttrKind::DType:
        return dtype_from(stored.integer());
      case om::AttrKind::Sizes:
        return shape_from(stored.sizes());
      case om::AttrKind::Program:
        return program_from(stored.program());
    }
    fail("the attribute '{}' is of a kind unknown to this release; update Upslope",
         stored.name()->str());
  }

  // Composites may share a body. That takes no more memory, but each may be planned, so each is
  // charged a part of its cost.
  std::shared_ptr<const Graph> shared_body(const om::Graph& stored, Nesting nesting) {
    constexpr size_t kRepeatsForOne = 64;
    auto& [body, cost] = bodies_[{&stored, nesting.depth}];
    spend(cost / kRepeatsForOne);
    if (body) return body;
    const size_t before = bytes_left_;
    body = std::make_shared<Graph>(graph_from(stored, nesting));
    cost = before - bytes_left_;
    return body;
  }

  void read_bodies(const om::Node& stored, Nesting nesting, Node& node) {
    const bool is_if = node.op == &kIfOp;
    require((stored.else_body() != nullptr) == is_if, "an else-branch is missing or misplaced");
    require(!nesting.is_in_composite || !is_control_flow(node), "a composite holds control flow");
    if (stored.body() == nullptr) {
      if (node.op == nullptr) {
        fail("the operator '{}' is unknown to this release; update Upslope", node.op_name);
      }
      require(node.op->body == nullptr && !is_control_flow(node), "a node has no body");
      return;
    }
    const Nesting inner{.depth = nesting.depth + 1, .is_in_composite = !is_control_flow(node)};
    node.body = inner.is_in_composite && !nesting.is_in_composite
                    ? shared_body(*stored.body(), inner)
                    : std::make_shared<Graph>(graph_from(*stored.body(), inner));
    if (is_if) node.else_body = std::make_shared<Graph>(graph_from(*stored.else_body(), inner));
    for (const Graph* body : node.bodies()) {
      // A branch does not take the condition.
      require(body->inputs.size() + (is_if ? 1 : 0) == node.inputs.size() &&
                  body->outputs.size() == node.outputs.size(),
              "a body does not fit its node");
    }
  }

  Node node_from(const om::Node& stored, Nesting nesting) {
    if (nesting.depth == 0) check_node_count(++node_count_);
    Node node{.op_name = text_of(stored.op()),
              .op = find_op(stored.op()->str()),
              .name = text_of(stored.name()),
              .inputs = ids_from(stored.inputs()),
              .outputs = ids_from(stored.outputs())};
    require(node.outputs.empty() == (node.op == &kReadSizesOp || node.op == &kCheckOp),
            "a node has no outputs");
    read_bodies(stored, nesting, node);
    if (node.op == nullptr) return node;
    if (stored.attrs()->size() > kMaxAttributes) {
      fail("{} has {} attributes, over the limit of {}", node.describe(), stored.attrs()->size(),
           kMaxAttributes);
    }
    const auto& attrs = list_of(stored.attrs());
    for (const om::Attr* attr : attrs) {
      if (node.op->body == nullptr || knows_attribute(*node.op, *attr)) continue;
      node.op = nullptr;
      return node;
    }
    for (const om::Attr* attr : attrs) node.attrs.set(text_of(attr->name()), attr_from(*attr));
    return node;
  }

  Graph graph_from(const om::Graph& stored, Nesting nesting) {
    if (nesting.depth > kMaxStoredNesting)
      fail("its graphs are nested over the limit of {} deep", kMaxStoredNesting);
    spend(sizeof(Graph) + stored.values()->size() * sizeof(Value) +
          stored.nodes()->size() * sizeof(Node));
    Graph graph;
    graph.nodes.reserve(stored.nodes()->size());
    std::vector<bool> is_defined;
    for (const om::Value* value : *stored.values()) {
      graph.values.push_back(value_from(*value));
      is_defined.push_back(graph.values.back().constant.defined());
    }
    const auto use = [&](ValueId id) {
      require(static_cast<size_t>(id) < is_defined.size() && is_defined[id],
              "a value is used before it is defined");
    };
    const auto define = [&](ValueId id) {
      require(static_cast<size_t>(id) < is_defined.size() && !is_defined[id],
              "a value is defined twice");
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
  std::vector<std::shared_ptr<Storage>> blobs_;
  // By where they are stored and their depth, each with what it took from the budget.
  std::map<std::pair<const om::Graph*, int>, std::pair<std::shared_ptr<const Graph>, size_t>>
      bodies_;
  size_t bytes_left_;
  int64_t node_count_ = 0;
  std::vector<Dim> expressions_;
};

}  // namespace

bool is_huawei_om(const SharedBytes& file) { return file.text().starts_with(kHuaweiMagic); }

bool looks_like_om(const SharedBytes& file) {
  return !file.bytes.empty() && (has_our_magic(file.text()) || is_huawei_om(file));
}

Graph read_om(const SharedBytes& file) { return std::move(read_om_variants(file)[0]); }

std::vector<Graph> read_om_variants(const SharedBytes& file) {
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
