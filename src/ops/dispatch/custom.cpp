#include "ops/dispatch/custom.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>

#include "core/dtype.h"

namespace upslope {
namespace {

// The C interface has no named sizes, so each one is passed to `infer` as a large negative number.
// They are far apart, so arithmetic on one is unlikely to give another.
constexpr int64_t kFirstOpenSize = -1'000'000'007;
constexpr int64_t kOpenSizeGap = 1'000'003;

// The node's own attributes are stored as bytes, under their kind and then their name.
constexpr std::string_view kIntegers = "integers:";
constexpr std::string_view kFloats = "reals:";
constexpr std::string_view kText = "text:";

// The attribute that holds the loaded operator, as the bytes of a pointer. bind_custom_operator()
// always overwrites it, so a file cannot supply one.
constexpr std::string_view kBinding = "binding";

template <typename T>
std::string to_bytes(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

class Attributes {
 public:
  explicit Attributes(const Attrs& attrs) {
    for (const auto& [key, value] : attrs) {
      const size_t colon = key.find(':');
      if (colon == std::string::npos) continue;
      const std::string& bytes = attrs.get<std::string>(key);
      UpslopeAttribute entry{texts_.emplace_back(key.substr(colon + 1)).c_str(), bytes.size()};
      if (key.starts_with(kIntegers)) {
        entry.integers = keep(integers_, bytes, entry.count);
      } else if (key.starts_with(kFloats)) {
        entry.reals = keep(floats_, bytes, entry.count);
      } else {
        entry.text = texts_.emplace_back(bytes).c_str();
      }
      entries_.push_back(entry);
    }
  }
  Attributes(const Attributes&) = delete;
  Attributes& operator=(const Attributes&) = delete;

  UpslopeCall call(std::span<const UpslopeTensor> inputs, std::span<UpslopeTensor> outputs) const {
    return {inputs.size(),  inputs.data(),   outputs.size(),
            outputs.data(), entries_.size(), entries_.data()};
  }

 private:
  template <typename T>
  static const T* keep(std::deque<std::vector<T>>& lists, const std::string& bytes, size_t& count) {
    count = bytes.size() / sizeof(T);
    T* values = lists.emplace_back(count + 1).data();  // not null, even if there are none
    std::memcpy(values, bytes.data(), count * sizeof(T));
    return values;
  }

  std::deque<std::string> texts_;
  std::deque<std::vector<int64_t>> integers_;
  std::deque<std::vector<float>> floats_;
  std::vector<UpslopeAttribute> entries_;
};

using CTensors = SmallVector<UpslopeTensor, 4>;

// `open` lists the named sizes that have been given a number so far; new ones are added to it.
UpslopeTensor to_c(const TensorType& type, Shape& open) {
  if (type.rank() > UPSLOPE_MOST_AXES) fail("a tensor has over {} axes", UPSLOPE_MOST_AXES);
  UpslopeTensor tensor{onnx_code(type.dtype), static_cast<int32_t>(type.rank())};
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    const Dim size = type.shape[axis];
    if (!size.is_number() && std::ranges::count(open, size) == 0) open.push_back(size);
    tensor.shape[axis] =
        size.is_number()
            ? size.number()
            : kFirstOpenSize - kOpenSizeGap * (std::ranges::find(open, size) - open.begin());
  }
  return tensor;
}

TensorType from_c(const UpslopeTensor& tensor, const Shape& open) {
  const std::optional<DType> dtype = dtype_with_onnx_code(tensor.dtype);
  if (!dtype || tensor.rank < 0 || tensor.rank > UPSLOPE_MOST_AXES) {
    fail("infer gave an output the type {} and the rank {}", tensor.dtype, tensor.rank);
  }
  TensorType type{*dtype, {}};
  for (const int64_t size : std::span(tensor.shape, tensor.rank)) {
    const int64_t gap = size < 0 ? kFirstOpenSize - size : 0;
    const bool is_open =
        gap >= 0 && gap % kOpenSizeGap == 0 && gap / kOpenSizeGap < std::ssize(open);
    if (size < 0 && !is_open) {
      fail(
          "infer gave a negative size that is not an input's; if it computes on open sizes, fix "
          "the model's input shapes");
    }
    type.shape.push_back(size < 0 ? open[gap / kOpenSizeGap] : Dim(size));
  }
  return type;
}

TensorTypes infer(const UpslopeOperator& op, std::span<const TensorType> inputs,
                  size_t output_count, const Attributes& attributes) {
  Shape open;
  CTensors given;
  for (const TensorType& input : inputs) given.push_back(to_c(input, open));
  CTensors made(output_count, given.empty() ? UpslopeTensor{UPSLOPE_FLOAT32} : given[0]);
  const UpslopeCall call = attributes.call(given, made);
  if (const char* message = op.infer != nullptr ? op.infer(&call) : nullptr) fail("{}", message);
  TensorTypes types;
  for (const UpslopeTensor& output : made) types.push_back(from_c(output, open));
  return types;
}

std::string label(const Attrs& attrs) { return attrs.get<std::string>("operator"); }

TensorTypes recorded_types(std::span<const TensorType>, const Attrs& attrs) {
  TensorTypes types;
  do {
    types.push_back({attrs.get<DType>(fmt::format("dtype{}", types.size())),
                     attrs.get<Shape>(fmt::format("shape{}", types.size()))});
  } while (attrs.has(fmt::format("dtype{}", types.size())));
  return types;
}

class CustomKernel final : public Kernel {
 public:
  CustomKernel(const Operands& operands, const Attrs& attrs)
      : name_(label(attrs)), attributes_(attrs) {
    std::memcpy(static_cast<void*>(&op_), attrs.get<std::string>(kBinding).data(), sizeof(void*));
    Shape none;
    TensorTypes types;
    for (const Layout& input : operands.inputs) {
      types.push_back(input.type());
      inputs_.push_back(to_c(input.type(), none));
    }
    // The library may have changed since the model was compiled.
    const TensorTypes inferred =
        with_context([&] { return name_; },
                     [&] { return infer(*op_, types, operands.outputs.size(), attributes_); });
    for (size_t i = 0; i < inferred.size(); ++i) {
      const TensorType recorded = operands.outputs[i].type();
      if (inferred[i] != recorded) {
        fail(
            "{}: output {} is now {} {}, but was compiled as {} {}; compile the model again, with "
            "fixed shapes",
            name_, i, inferred[i].dtype, inferred[i].shape, recorded.dtype, recorded.shape);
      }
      outputs_.push_back(to_c(recorded, none));
    }
  }

  void run(const Launch& launch) const override {
    CTensors inputs = inputs_;
    CTensors outputs = outputs_;
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].data = launch.inputs[i].host();
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].data = launch.outputs[i].host();
    const UpslopeCall call = attributes_.call(inputs, outputs);
    if (const char* message = op_->run(&call)) fail("{}: {}", name_, message);
  }

 private:
  std::string name_;
  Attributes attributes_;
  const UpslopeOperator* op_ = nullptr;
  CTensors inputs_;
  CTensors outputs_;
};

KernelPtr make_kernel(const Operands& operands, const Attrs& attrs) {
  return std::make_unique<CustomKernel>(operands, attrs);
}

}  // namespace

const Op kCustomOp{
    .name = "custom",
    .min_inputs = 0,
    .max_inputs = SIZE_MAX,
    .shape_rule = recorded_types,
    .kernel = make_kernel,
    .label = label,
    .needs_contiguous_inputs = true,
    .can_fold = false,  // it is bound only when the model is opened
};
static const OpRegistration kRegistration{&kCustomOp};

const UpslopeOperator* load_custom_operator(const Path& library, const std::string& symbol) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail("cannot load its library: {}", dlerror());
  void* found = dlsym(handle, symbol.c_str());
  if (found == nullptr) {
    fail("{} exports no '{}'; define it with UPSLOPE_EXPORT, or set \"symbol\"", library.string(),
         symbol);
  }
  const auto* op = static_cast<const UpslopeOperator*>(found);
  if (op->version != UPSLOPE_OPERATOR_VERSION || op->run == nullptr) {
    fail("'{}' is not an UpslopeOperator of version {} with a run function", symbol,
         UPSLOPE_OPERATOR_VERSION);
  }
  return op;
}

void set_custom_attribute(Attrs& attrs, const std::string& name,
                          std::span<const int64_t> integers) {
  attrs.set(std::string(kIntegers) + name, to_bytes(integers));
}

void set_custom_attribute(Attrs& attrs, const std::string& name, std::span<const float> reals) {
  attrs.set(std::string(kFloats) + name, to_bytes(reals));
}

void set_custom_text(Attrs& attrs, const std::string& name, const std::string& text) {
  attrs.set(std::string(kText) + name, text);
}

std::map<std::string, CustomAttribute> own_attributes(const Attrs& attrs) {
  const Attributes parsed(attrs);
  const UpslopeCall call = parsed.call({}, {});
  std::map<std::string, CustomAttribute> values;
  for (const UpslopeAttribute& entry : std::span(call.attributes, call.attribute_count)) {
    if (entry.integers != nullptr)
      values[entry.name] = Ints(entry.integers, entry.integers + entry.count);
    if (entry.reals != nullptr)
      values[entry.name] = std::vector(entry.reals, entry.reals + entry.count);
    if (entry.text != nullptr) values[entry.name] = entry.text;
  }
  return values;
}

Attrs describe_custom_call(const std::string& name, const UpslopeOperator& op, TensorSpan inputs,
                           size_t output_count, Attrs attrs) {
  TensorTypes types;
  for (const Tensor& input : inputs) types.push_back(type_of(input));
  const TensorTypes outputs = infer(op, types, output_count, Attributes(attrs));
  attrs.set("operator", name);
  for (size_t i = 0; i < outputs.size(); ++i) {
    attrs.set(fmt::format("dtype{}", i), outputs[i].dtype);
    attrs.set(fmt::format("shape{}", i), outputs[i].shape);
  }
  return attrs;
}

void bind_custom_operator(Attrs& attrs, const CustomOperators& operators) {
  const auto found = operators.find(label(attrs));
  if (found == operators.end()) {
    fail(
        "the model needs the custom operator '{}'; list it in an op file, and give that as "
        "op_file, --op-file or acl.op_file",
        label(attrs));
  }
  attrs.set(kBinding, to_bytes(std::span(&found->second, 1)));
}

}  // namespace upslope
