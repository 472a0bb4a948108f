#pragma once

#include <set>

#include "frontends/onnx/export/writer.h"
#include "io/prototxt.h"

namespace upslope::caffe {

// The fields of one block, which knows which of them have been read.
class Fields {
 public:
  explicit Fields(std::span<const TextField> fields) : fields_(fields) {}

  std::vector<const TextField*> all(std::string_view name) const;
  bool has(std::string_view name) const { return !all(name).empty(); }
  std::vector<std::string> texts(std::string_view name) const;
  Ints integers(std::string_view name) const;

  // The last value counts.
  std::string text(std::string_view name, const std::string& fallback = "") const;
  int64_t integer(std::string_view name, int64_t fallback) const;
  float real(std::string_view name, float fallback) const;
  bool flag(std::string_view name, bool fallback) const;
  // The position of an enum's value, which is given by name or by that number.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  Fields block(std::string_view name) const;

  // A field that nothing has read might have changed the result.
  void refuse_unread() const;

 private:
  std::span<const TextField> fields_;
  mutable std::set<std::string, std::less<>> read_;
};

struct Blob {
  onnx::Name name;
  int64_t rank = 0;
};

struct Layer {
  onnx::Writer& add;
  Fields parameters;
  std::vector<Blob> bottoms;
  size_t top_count;
  std::vector<Tensor> weights;  // each is flat
  bool is_training = false;
};

struct LayerKind {
  std::string_view parameters;  // the name of its block
  std::vector<Blob> (*write)(const Layer&);
  size_t max_bottoms = 1;
};

// Takes "InnerProduct" or the old "INNER_PRODUCT". Null if there is none.
const LayerKind* find_layer_kind(std::string_view type);

}  // namespace upslope::caffe
