// What atc records in a model's metadata for AscendCL.
#pragma once

#include "graph/graph.h"

namespace upslope {

// AscendCL's name for the input that it adds to a model with gears.
inline constexpr std::string_view kGearInputName = "ascend_mbatch_shape_data";

// Models store these numbers: only append.
enum class GearKind : uint8_t { none, batch, image_size, dims };
enum class InputFormat : uint8_t { unknown, nchw, nhwc, nd, ncdhw, nv12 };

// One of the sets of input shapes that a model was compiled for.
struct Gear {
  Ints values;  // as programs choose it: the batch, the height and width, or every input's sizes
  std::vector<Ints> shapes;
};

struct BoardInput {
  InputFormat format = InputFormat::unknown;
  // For each axis, if the input was given ranges. A highest size of -1 is no limit.
  Ints lowest;
  Ints highest;
};

struct BoardInterface {
  std::string soc_version;
  std::vector<BoardInput> inputs;
  GearKind gear_kind = GearKind::none;
  std::vector<Gear> gears;
};

void record_interface(const BoardInterface& interface, Graph& graph);
// For a model that atc did not compile, there are no formats, ranges or gears.
BoardInterface read_interface(const Graph& graph);

}  // namespace upslope
