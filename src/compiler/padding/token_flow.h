// Follows what would be wrong in a graph if its matmuls left out some tokens.
//
// A value is partial if it is right only at the tokens that were computed. Its axis 0 is the batch,
// and another is the length. The flow starts at the matmuls of [batch, length, ...], and passes
// through the nodes that keep the tokens apart. It must end in nodes that read only some tokens:
// attention's keys under a mask, a slice of positions, or a product with a mask.
#pragma once

#include "compiler/rewriter.h"

namespace upslope {

class TokenFlow {
 public:
  explicit TokenFlow(const Graph& graph);

  // Why no token can be left out, if that is so. The graph's outputs are not judged.
  const std::string& obstacle() const { return obstacle_; }
  Dim batch() const { return batch_; }
  Dim length() const { return length_; }
  // Nothing if the value is not partial.
  std::optional<int64_t> length_axis(ValueId value) const { return axes_[value]; }

  // For a node that can run on packed rows, the inputs that it needs whole. Otherwise null.
  const Ints* whole_inputs(const Node& node) const;

  // These add nodes to the graph that `values` belong to, and return bool [batch, length]. They
  // read no partial value, nor any that is computed from one.
  Tensor seen_tokens(const NewValues& values) const;    // by attention
  Tensor needed_tokens(const NewValues& values) const;  // by any node

 private:
  // A product with a mask. `keeps` computes where that is not zero, and reads no partial input.
  struct Masking {
    std::vector<ValueId> inputs;
    ProgramPtr keeps;
    DType compute;
    int64_t axis;
  };

  // What one attention's masks say of each token, as bool [batch, length].
  struct Sight {
    Tensor seen;      // as a key
    Tensor is_blind;  // as a query: every key is hidden from it
  };

  Sight sight_of(const Node& attention, const NewValues& values) const;
  const Shape& shape_of(ValueId value) const { return graph_.values[value].type.shape; }
  // Whether the value follows the inputs, and has this rank and a part for each text.
  bool is_mask(ValueId value, int64_t rank) const;

  // Each returns whether the node is of its kind, and if so records it. The value is its first
  // partial input.
  bool follow(const Node& node);
  bool follow_attention(const Node& node);
  bool follow_view(const Node& node, ValueId input);
  bool follow_masking(const Node& node, ValueId first);
  bool follow_rows(const Node& node, int64_t axis);

  // Nothing unless the node computes each token by itself.
  std::optional<SlicedCall> call_on_rows(const Node& node, int64_t axis) const;
  Tensor any_by_token(const Tensor& flags, int64_t axis) const;

  const Graph& graph_;
  std::string obstacle_;
  Dim batch_;
  Dim length_;
  std::vector<std::optional<int64_t>> axes_;
  std::vector<bool> follows_inputs_;
  std::vector<bool> follows_partial_;
  std::map<const Node*, Ints> packed_;
  std::vector<const Node*> attentions_;
  std::vector<const Node*> slices_;
  std::vector<Masking> maskings_;
};

}  // namespace upslope
