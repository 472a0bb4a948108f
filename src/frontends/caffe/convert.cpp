#include "frontends/caffe/convert.h"

#include <algorithm>
#include <climits>

#include "core/text.h"
#include "frontends/caffe/layers.h"
#include "io/file_kind.h"
#include "upslope/ops.h"
#include "weights.pb.h"

namespace upslope {
namespace caffe {
namespace {

using Weights = std::map<std::string, std::vector<Tensor>>;

// Blocks that do not affect what a layer computes.
constexpr std::string_view kIgnoredBlocks[] = {"param", "include", "exclude", "loss_param"};

Weights read_weights(const SharedBytes& file) {
  upslope_caffe::Net net;
  if (file.bytes.size() > INT_MAX) fail("the file is over the limit of 2 GiB");
  if (!net.ParseFromArray(file.bytes.data(), static_cast<int>(file.bytes.size())) ||
      net.layers_size() + net.old_layers_size() == 0) {
    fail_wrong_kind(file, "a whole .caffemodel");
  }
  Weights weights;
  const auto add = [&](const auto& layer) {
    for (const upslope_caffe::Blob& blob : layer.blobs()) {
      std::vector<float> values(blob.data().begin(), blob.data().end());
      for (const double value : blob.double_data()) values.push_back(static_cast<float>(value));
      weights[layer.name()].push_back(tensor(values));
    }
  };
  std::ranges::for_each(net.layers(), add);
  std::ranges::for_each(net.old_layers(), add);
  return weights;
}

bool is_train_phase(const Fields& fields) {
  return fields.has("phase") && fields.choice("phase", {"TRAIN", "TEST"}) == 0;
}

// Whether an include or exclude rule matches the TEST phase, at the level and stages in `state`.
bool rule_matches(const Fields& rule, const Fields& state) {
  const std::vector<std::string> stages = state.texts("stage");
  const auto is_on = [&](const std::string& name) { return std::ranges::count(stages, name) > 0; };
  const int64_t level = state.integer("level", 0);
  return !is_train_phase(rule) && rule.integer("min_level", level) <= level &&
         level <= rule.integer("max_level", level) &&
         std::ranges::all_of(rule.texts("stage"), is_on) &&
         std::ranges::none_of(rule.texts("not_stage"), is_on);
}

bool is_included(const Fields& layer, const Fields& state) {
  const auto any_matches = [&](std::string_view rules) {
    return std::ranges::any_of(layer.all(rules), [&](const TextField* rule) {
      return rule_matches(Fields(rule->fields), state);
    });
  };
  return !any_matches("exclude") && (!layer.has("include") || any_matches("include"));
}

// Appends ONNX nodes to the graph, one layer at a time.
class NetWriter {
 public:
  NetWriter(onnx::proto::GraphProto& graph, Weights weights)
      : graph_(graph), add_(graph), weights_(std::move(weights)) {}

  // The sizes come from `shapes`, or else from the older `input_dims`, which has four for each
  // input.
  void add_inputs(const std::vector<std::string>& names,
                  const std::vector<const TextField*>& shapes, const Ints& input_dims) {
    for (size_t i = 0; i < names.size(); ++i) {
      Ints sizes;
      if (!shapes.empty()) {
        sizes = Fields(shapes[std::min(i, shapes.size() - 1)]->fields).integers("dim");
      } else if (input_dims.size() == 4 * names.size()) {
        sizes.append(input_dims.begin() + 4 * i, input_dims.begin() + 4 * i + 4);
      } else {
        fail("the input '{}' has no shape", names[i]);
      }
      check_sizes(sizes);
      onnx::describe(*graph_.add_input(), names[i], {DType::float32, to_shape(sizes)});
      blobs_[names[i]] = {names[i], std::ssize(sizes)};
    }
  }

  void add_layer(const TextField& block) {
    const Fields fields(block.fields);
    const std::string type = fields.text("type");
    const std::vector<std::string> tops = fields.texts("top");
    if (type == "Input") return add_inputs(tops, fields.block("input_param").all("shape"), {});
    const LayerKind* kind = find_layer_kind(type);
    if (kind == nullptr) {
      const std::string word = to_lower(type);
      const bool is_for_training =
          word.ends_with("data") || word.ends_with("loss") || word == "accuracy";
      fail("the type '{}' is not supported{}", type,
           is_for_training ? "; give the network's deploy .prototxt" : "");
    }
    for (const TextField& field : block.fields) {
      const bool is_ignored = std::ranges::count(kIgnoredBlocks, field.name) > 0;
      if (field.is_block && !is_ignored && field.name != kind->parameters)
        field.refuse("this layer has no such block");
    }
    Layer layer{.add = add_,
                .parameters = fields.block(kind->parameters),
                .top_count = tops.size(),
                .weights = weights_[fields.text("name")],
                .is_training = is_train_phase(fields)};
    for (const std::string& name : fields.texts("bottom")) {
      if (!blobs_.contains(name)) fail("no earlier layer makes its bottom '{}'", name);
      layer.bottoms.push_back(blobs_[name]);
      std::erase(unused_blobs_, name);
    }
    if (layer.bottoms.empty()) fail("it has no bottom");
    if (layer.bottoms.size() > kind->max_bottoms)
      fail("it takes at most {} bottom(s), not {}", kind->max_bottoms, layer.bottoms.size());

    const int first_node = graph_.node_size();
    const std::vector<Blob> results = kind->write(layer);
    layer.parameters.refuse_unread();
    if (results.size() != tops.size())
      fail("it makes {} top(s), not {}", results.size(), tops.size());
    // The layer's last node gets its exact name, so that --out_nodes can find it. The others get a
    // suffix, which error messages show.
    for (int index = first_node; index < graph_.node_size(); ++index) {
      onnx::proto::NodeProto& node = *graph_.mutable_node(index);
      const std::string part = node.has_doc_string() ? ": " + node.doc_string() : "/part";
      node.set_name(fields.text("name") + (index + 1 < graph_.node_size() ? part : ""));
    }
    for (size_t i = 0; i < tops.size(); ++i) {
      blobs_[tops[i]] = results[i];
      if (std::ranges::count(unused_blobs_, tops[i]) == 0) unused_blobs_.push_back(tops[i]);
    }
  }

  // Names each blob's tensor, and makes outputs of the blobs that no layer reads. If layers change
  // a blob in place, its name goes to the last value.
  void finish() {
    for (const auto& [name, blob] : blobs_) {
      const auto is_same = [&, &name = name](const auto& input) { return input.name() == name; };
      if (std::ranges::any_of(graph_.input(), is_same)) continue;
      add_("Identity", {blob.name});
      add_.last_node().set_output(0, name);
    }
    for (const std::string& name : unused_blobs_) {
      const bool is_input =
          std::ranges::count(graph_.input(), name, &onnx::proto::ValueInfoProto::name) > 0;
      graph_.add_output()->set_name(is_input ? blobs_[name].name : name);
    }
  }

 private:
  onnx::proto::GraphProto& graph_;
  onnx::Writer add_;
  Weights weights_;
  std::map<std::string, Blob> blobs_;
  std::vector<std::string> unused_blobs_;  // those that no layer has read so far
};

}  // namespace
}  // namespace caffe

std::string caffe_to_onnx(const SharedBytes& prototxt, const Path& weights) {
  using namespace caffe;
  const std::vector<TextField> text = parse_prototxt(prototxt);
  const Fields net(text);
  if (!net.has("layer") && !net.has("layers"))
    fail("the file lists no layers; give the network's deploy .prototxt");
  onnx::proto::ModelProto model;
  NetWriter writer(*model.mutable_graph(), weights.empty() ? Weights{} : about_file(weights, [&] {
    return read_weights(map_file(weights));
  }));
  writer.add_inputs(net.texts("input"), net.all("input_shape"), net.integers("input_dim"));
  for (const TextField& field : text) {
    const Fields layer(field.fields);
    if (field.name != "layer" && field.name != "layers") continue;
    if (!is_included(layer, net.block("state"))) continue;
    with_context(
        [&] { return fmt::format("layer '{}' at line {}", layer.text("name"), field.line); },
        [&] { writer.add_layer(field); });
  }
  writer.finish();
  return onnx::serialize(model);
}

}  // namespace upslope
