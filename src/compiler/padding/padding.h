// A batch of texts is padded to one length, and a mask hides the pad tokens from attention. Outside
// attention, a transformer computes each token by itself. So where no output depends on a pad
// token, the other tokens can be packed into fewer rows, and only those computed.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace upslope {

// Makes each output that has a position for each token zero at the tokens that attention does not
// see. Throws if the model is not of that kind.
Graph zero_padding(const Graph& graph);

struct PackedGraphs {
  // From the model's inputs to the tokens that its outputs depend on, as bool [batch, length].
  Graph finder;
  // The model, with three more int64 inputs. The first two, of [1, rows], have the text and the
  // position of each row to compute. The third, of [batch, length], has each token's row; for a
  // token that is not needed, any row of the same text.
  Graph packed;
};

// Nothing unless a mask can leave some tokens unneeded.
std::optional<PackedGraphs> pack_tokens(const Graph& graph);

}  // namespace upslope
