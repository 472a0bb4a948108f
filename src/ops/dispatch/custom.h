// Operators from users' shared libraries. A graph names one, but never its library: opening a
// model must not run code that the model chooses.
#pragma once

#include <map>

#include "core/file.h"
#include "ops/dispatch/call.h"
#include "upslope/custom_op.h"

namespace upslope {

// Attributes: operator; dtypeN and shapeN for each output; and the node's own, see below.
extern const Op kCustomOp;

// By full name, such as "com.example.Swish". Libraries stay loaded for the life of the process.
using CustomOperators = std::map<std::string, const UpslopeOperator*>;

const UpslopeOperator* load_custom_operator(const Path& library, const std::string& symbol);

// Each adds one of the node's own attributes.
void set_custom_attribute(Attrs& attrs, const std::string& name, std::span<const int64_t> integers);
void set_custom_attribute(Attrs& attrs, const std::string& name, std::span<const float> reals);
void set_custom_text(Attrs& attrs, const std::string& name, const std::string& text);

using CustomAttribute = std::variant<Ints, std::vector<float>, std::string>;
std::map<std::string, CustomAttribute> own_attributes(const Attrs& attrs);

// Asks the operator for its outputs' types, and returns all the attributes of its node.
Attrs describe_custom_call(const std::string& name, const UpslopeOperator& op, TensorSpan inputs,
                           size_t output_count, Attrs attrs);

// Lets the node run in this process. Throws if its operator is not among these.
void bind_custom_operator(Attrs& attrs, const CustomOperators& operators);

// The key of CustomOperators: "domain.Op", or "Op" in ONNX's own domain.
inline std::string full_name(const std::string& domain, const std::string& op) {
  return domain.empty() || domain == "ai.onnx" ? op : domain + "." + op;
}

}  // namespace upslope
