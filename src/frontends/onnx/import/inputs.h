// The types of a model's inputs: what it declares, with the user's options and a run's feed
// applied.
#pragma once

#include "frontends/onnx/import/import.h"
#include "frontends/onnx/tensors.h"

namespace upslope::onnx {

struct Input {
  std::string name;
  int32_t element_type = 0;
  bool is_sequence = false;
  // One tensor; or the items of a sequence; or none, for an optional that is not fed.
  std::vector<Value> tensors;
};

struct InputRules {
  const FeedTypes* feed = nullptr;
  // If false, every open axis gets a name of its own.
  bool trusts_names = true;
  // The named sizes that are replaced by the feed's numbers.
  Shape fixed_names;
};

std::vector<Input> read_inputs(const proto::GraphProto& graph, const ImportOptions& options,
                               const InputRules& rules);

// The initializers' names. An input with one has that value unless it is fed.
std::set<std::string_view> weight_names(const proto::GraphProto& graph);

// Whether only a feed can tell the rank of some input, or the length of a sequence.
bool needs_feed(const proto::GraphProto& graph, const ImportOptions& options);

// Whether two axes have the same named size.
bool share_a_name(const std::vector<Input>& inputs);

// The name of the tensor that stands for a part of a sequence, such as "x[0]".
std::string part_name(const std::string& sequence, const std::string& part);

// What an optional or a sequence holds.
const proto::TypeProto& innermost_type(const proto::TypeProto& type);

// A size that is not a number gets the file's name for it, or one of its own.
Shape declared_shape(const proto::ValueInfoProto& value);

}  // namespace upslope::onnx
