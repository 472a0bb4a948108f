// Translates Caffe's layers to ONNX nodes. In Caffe's terms a blob is a tensor, a layer's bottoms
// are its inputs, and its tops are its outputs.
#pragma once

#include <set>

#include "frontends/onnx/export/writer.h"
#include "io/prototxt.h"

namespace upslope::caffe {

// The fields of one prototxt block. It remembers which names were asked for; see refuse_unread().
class Fields {
 public:
  explicit Fields(std::span<const TextField> fields) : fields_(fields) {}

  std::vector<const TextField*> all(std::string_view name) const;
  bool has(std::string_view name) const { return !all(name).empty(); }
  std::vector<std::string> texts(std::string_view name) const;
  Ints integers(std::string_view name) const;

  // If a field is repeated, these take its last value.
  std::string text(std::string_view name, const std::string& fallback = "") const;
  int64_t integer(std::string_view name, int64_t fallback) const;
  float real(std::string_view name, float fallback) const;
  bool flag(std::string_view name, bool fallback) const;
  // An enum's index in `choices`. The file may give its name or its number; the default is 0.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  Fields block(std::string_view name) const;

  // Accepts a field that does not affect inference.
  void ignore(std::string_view name) const { read_.emplace(name); }
  // Throws if any field was neither read nor ignored, since it might change the result.
  void refuse_unread() const;

 private:
  std::span<const TextField> fields_;
  mutable std::set<std::string, std::less<>> read_;
};

struct Blob {
  onnx::Name name;
  int64_t rank = 0;
};

// What the translation of one layer works from.
struct Layer {
  onnx::Writer& add;
  Fields parameters;
  std::vector<Blob> bottoms;
  size_t top_count;
  std::vector<Tensor> weights;  // flattened; the layer gives them their shapes
  bool is_training = false;
};

struct LayerKind {
  std::string_view parameters;               // the name of its block, such as "pooling_param"
  std::vector<Blob> (*write)(const Layer&);  // adds the nodes, and returns the tops
  size_t max_bottoms = 1;
};

// Takes "InnerProduct" or the old "INNER_PRODUCT". Null if the type is not supported.
const LayerKind* find_layer_kind(std::string_view type);

}  // namespace upslope::caffe
