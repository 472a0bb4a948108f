#pragma once

#include <vector>

#include "acl/mdl/tensor_desc.h"

namespace upslope::acl {

struct DataBuffer : Object {
  static constexpr Kind kKind = Kind::data_buffer;
  void* address = nullptr;
  size_t size = 0;
};

struct Dataset : Object {
  static constexpr Kind kKind = Kind::dataset;

  struct Entry {
    aclDataBuffer* buffer = nullptr;
    aclTensorDesc* desc = nullptr;  // the dataset's own

    void describe(TensorFacts facts);
  };

  // Refuses an index out of range.
  Entry& at(size_t index);

  std::vector<Entry> entries;
  std::optional<Ints> gear;  // its values
};

}  // namespace upslope::acl
