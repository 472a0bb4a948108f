#include <algorithm>

#include "acl/mdl/models.h"

using namespace upslope;
using namespace upslope::acl;

namespace {

enum class Side : uint8_t { input, output };

const std::vector<Port>& ports_of(const aclmdlDesc* desc, Side side) {
  return side == Side::input ? signature_in(desc).inputs : signature_in(desc).outputs;
}

const Port& port_of(const aclmdlDesc* desc, Side side, size_t index) {
  const std::vector<Port>& ports = ports_of(desc, side);
  if (index < ports.size()) return ports[index];
  refuse(ACL_ERROR_INVALID_PARAM, "the model has {} {}(s), and so no index {}", ports.size(),
         side == Side::input ? "input" : "output", static_cast<int64_t>(index));
}

// On a board an ONNX output is named "node:index:tensor", so that form is accepted too.
size_t index_of(const aclmdlDesc* desc, Side side, const char* name) {
  const std::string wanted = &required(name, "name");
  const std::vector<Port>& ports = ports_of(desc, side);
  auto found = std::ranges::find(ports, wanted, &Port::name);
  if (found == ports.end() && side == Side::output) {
    found = std::ranges::find_if(
        ports, [&](const Port& port) { return wanted.ends_with(":" + port.name); });
  }
  if (found != ports.end()) return found - ports.begin();
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back("'" + port.name + "'");
  // Programs look for AscendCL's own inputs to find out whether the model has them.
  throw Failure(ACL_ERROR_INVALID_PARAM,
                fmt::format("'{}' is not among the model's {}: {}", wanted,
                            side == Side::input ? "inputs" : "outputs", join(names)),
                /*is_expected=*/wanted.starts_with("ascend_"));
}

}  // namespace

const Signature& acl::signature_in(const aclmdlDesc* desc) {
  const Signature* signature = get<ModelDesc>(desc)->signature.get();
  if (signature == nullptr)
    refuse(ACL_ERROR_INVALID_PARAM, "the description is empty; fill it with aclmdlGetDesc first");
  return *signature;
}

void acl::export_dims(const std::string& name, const Ints& dims, aclmdlIODims* result) {
  if (dims.size() > ACL_MAX_DIM_CNT)
    refuse(ACL_ERROR_STORAGE_OVER_LIMIT, "there are {} dims, and aclmdlIODims holds {}",
           dims.size(), ACL_MAX_DIM_CNT);
  required(result, "dims") = {.dimCount = dims.size()};
  name.copy(result->name, ACL_MAX_TENSOR_NAME_LEN - 1);
  std::ranges::copy(dims, result->dims);
}

aclmdlDesc* aclmdlCreateDesc() {
  return value_of<aclmdlDesc*>(__func__, nullptr,
                               [] { return static_cast<aclmdlDesc*>(make<ModelDesc>()->handle); });
}

aclError aclmdlDestroyDesc(aclmdlDesc* desc) {
  return status_of(__func__, [&] { remove_object(*get<ModelDesc>(desc)); });
}

aclError aclmdlGetDesc(aclmdlDesc* desc, uint32_t id) {
  return status_of(__func__, [&] { get<ModelDesc>(desc)->signature = model_of(id)->signature; });
}

// Defines the queries that exist for both inputs and outputs. `Put` is Input or Output.
#define UPSLOPE_DEFINE_QUERIES(Put, side)                                                         \
  size_t aclmdlGetNum##Put##s(aclmdlDesc* desc) {                                                 \
    return value_of<size_t>(__func__, 0, [&] { return ports_of(desc, side).size(); });            \
  }                                                                                               \
  size_t aclmdlGet##Put##SizeByIndex(aclmdlDesc* desc, size_t index) {                            \
    return value_of<size_t>(__func__, 0, [&] { return port_of(desc, side, index).bytes; });       \
  }                                                                                               \
  const char* aclmdlGet##Put##NameByIndex(const aclmdlDesc* desc, size_t index) {                 \
    return value_of(__func__, "", [&] { return port_of(desc, side, index).name.c_str(); });       \
  }                                                                                               \
  aclError aclmdlGet##Put##IndexByName(const aclmdlDesc* desc, const char* name, size_t* index) { \
    return status_of(__func__, [&] { required(index, "index") = index_of(desc, side, name); });   \
  }                                                                                               \
  aclDataType aclmdlGet##Put##DataType(const aclmdlDesc* desc, size_t index) {                    \
    return value_of(__func__, ACL_DT_UNDEFINED, [&] { return port_of(desc, side, index).type; }); \
  }                                                                                               \
  aclFormat aclmdlGet##Put##Format(const aclmdlDesc* desc, size_t index) {                        \
    return value_of(__func__, ACL_FORMAT_UNDEFINED,                                               \
                    [&] { return port_of(desc, side, index).format; });                           \
  }
UPSLOPE_DEFINE_QUERIES(Input, Side::input)
UPSLOPE_DEFINE_QUERIES(Output, Side::output)

aclError aclmdlGetInputDims(const aclmdlDesc* desc, size_t index, aclmdlIODims* result) {
  return status_of(__func__, [&] {
    const Port& port = port_of(desc, Side::input, index);
    const std::vector<BoardInput>& inputs = signature_in(desc).board.inputs;
    Ints dims = port.dims;
    // For NV12 this reports the image's height and 3 channels. The V2 form reports the stored
    // shape.
    if (index < inputs.size() && inputs[index].format == InputFormat::nv12 && dims.size() == 4) {
      dims = {dims[0], dims[1] < 0 ? -1 : dims[1] / 3 * 2, dims[2], 3};
    }
    export_dims(port.name, dims, result);
  });
}

aclError aclmdlGetInputDimsV2(const aclmdlDesc* desc, size_t index, aclmdlIODims* result) {
  return status_of(__func__, [&] {
    const Port& port = port_of(desc, Side::input, index);
    export_dims(port.name, port.dims, result);
  });
}

aclError aclmdlGetOutputDims(const aclmdlDesc* desc, size_t index, aclmdlIODims* result) {
  return status_of(__func__, [&] {
    const Port& port = port_of(desc, Side::output, index);
    export_dims(port.name, port.dims, result);
  });
}

aclError aclmdlGetCurOutputDims(const aclmdlDesc* desc, size_t index, aclmdlIODims* result) {
  return status_of(__func__, [&] {
    const Port& port = port_of(desc, Side::output, index);
    export_dims(port.name, signature_in(desc).current_outputs[index], result);
  });
}

aclError aclmdlCreateAndGetOpDesc(uint32_t, uint32_t, uint32_t, char*, size_t, aclTensorDesc**,
                                  size_t*, aclTensorDesc**, size_t*) {
  return status_of(__func__, [] {
    refuse(ACL_ERROR_API_NOT_SUPPORT,
           "it describes a hardware fault in an NPU, and Upslope uses no NPU");
  });
}
