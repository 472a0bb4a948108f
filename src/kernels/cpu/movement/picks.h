// The loop nest of gather and scatter. index_loops.h has the terms.
//
// It runs over the axes of the picks. If no index changes along the innermost loop, that is a run
// of elements that move together. The loops outside it are cut into tiles. For each tile the
// indices become a table of offsets into the data, and then the runs move.
#pragma once

#include <span>

#include "kernels/cpu/movement/index_loops.h"
#include "kernels/kernel.h"

namespace upslope::cpu {

// Matters only if the data is written to, and several picks name the same place.
enum class PickOrder : uint8_t { any, forward, backward };

// Pairs each pick with the element of the data that the indices select.
class Picks {
 public:
  Picks(const Layout& data, std::span<const Layout> indices, const Layout& picks);

  // Throws if an index is out of range. With a null `loop`, that is all that it does.
  void move(MoveLoop loop, PickOrder order, Address data, std::span<const Address> indices,
            Address picks) const;

 private:
  Layout data_;
  // These have the sizes of the picks: the data where every index is 0, the picks, the indices.
  Layouts operands_;
};

}  // namespace upslope::cpu
