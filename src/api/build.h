// Takes an imported graph through the compiler, in the precision that the user asked for.
#pragma once

#include "api/calibration.h"
#include "ops/dispatch/custom.h"
#include "upslope/model.h"

namespace upslope {

// half_preview is fp16 that also rounds each layer's result, as a board would.
enum class Precision : uint8_t {
  fp32,
  fp16,
  half_preview,
  bf16,
  int8,
  dynamic_int8,
  int8_weights,
  int4
};
Precision precision_named(const std::string& name);

// The samples and settings that the options name or hold.
Calibration calibration_of(const CompileOptions& options);

struct Build {
  Graph graph;
  std::string report;  // the text that gives its error against fp32; empty without samples
};

// Simplifies the graph, calibrates it if the precision is int8, lowers its precision, and fuses it.
// compiler/precision/precision.h explains each precision.
Build build(Graph graph, Precision precision, const Calibration& calibration,
            const CustomOperators& custom);

}  // namespace upslope
