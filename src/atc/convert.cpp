#include "atc/convert.h"

#include <algorithm>
#include <set>

#include "api/build.h"
#include "api/model.h"
#include "ascend/model_path.h"
#include "ascend/tensor_properties.h"
#include "atc/aipp_config.h"
#include "core/text.h"
#include "frontends/source.h"
#include "graph/builder.h"
#include "graph/om_file.h"
#include "io/op_file.h"
#include "upslope/ops.h"

namespace upslope::atc {
namespace {

// Calls `action` with the flag's value, and reports any Error from it as an invalid value of that
// flag.
template <typename Action>
auto with_flag(const Flags& flags, const std::string& name, const Action& action) {
  try {
    return action(value_of(flags, name));
  } catch (const Error& error) {
    refuse_value(flags, name, error.what());
  }
}

InputFormat read_input_format(const Flags& flags, ModelFormat format) {
  std::map<std::string, InputFormat> known = {{"", InputFormat::unknown},
                                              {"nchw", InputFormat::nchw},
                                              {"ncdhw", InputFormat::ncdhw},
                                              {"nd", InputFormat::nd}};
  if (is_tensorflow(format))
    known.insert({{"nhwc", InputFormat::nhwc}, {"ndhwc", InputFormat::nd}});
  const auto found = known.find(to_lower(value_of(flags, "input_format")));
  if (found == known.end()) {
    refuse_value(flags, "input_format",
                 "it is NCHW, NCDHW or ND, and for TensorFlow also NHWC or NDHWC. The flag only "
                 "labels the input, and transposes nothing");
  }
  return found->second;
}

Precision read_precision(const Flags& flags) {
  if (flags.contains("quant_type") || flags.contains("calib_config")) {
    if (flags.contains("quant_type") && to_lower(flags.at("quant_type")) != "infer_mode")
      refuse_value(flags, "quant_type", "it must be INFER_MODE");
    if (value_of(flags, "calib_config").empty())
      throw Refusal("E10001", "--quant_type needs --calib_config, which names the samples.");
    return Precision::int8;
  }
  return previews_half(flags) ? Precision::half_preview : Precision::fp32;
}

// Imports a model, changing its inputs and outputs as the flags ask, and compiles it.
class Converter {
 public:
  Converter(const Flags& flags, const ModelSource& source)
      : flags_(flags),
        source_(source),
        input_format_(read_input_format(flags, source.format())),
        shapes_(read_input_shapes(flags)),
        gears_(read_gear_values(flags)),
        fp16_inputs_(list_of(flags, "input_fp16_nodes")),
        output_types_(read_output_types(flags)) {
    for (InputShape& shape : shapes_) shape.name = source.plain_name(shape.name);
    for (std::string& name : fp16_inputs_) name = source.plain_name(name);
    if (value_of(flags, "insert_op_conf").empty()) return;
    aipp_ = with_flag(flags, "insert_op_conf", read_aipp_blocks);
    if (gears_.kind == GearKind::dims)
      refuse_value(flags, gears_.flag, "it cannot be used with AIPP");
  }

  Build compile() {
    const Precision precision = read_precision(flags_);
    const Calibration calibration = with_flag(flags_, "calib_config", read_calibration);
    ImportOptions options{.custom_operators = with_flag(flags_, "op_file", load_op_file),
                          .outputs = list_of(flags_, "out_nodes"),
                          .begin_attempt =
                              [this, half = fp16_inputs_] {
                                fp16_inputs_ = half;
                                inputs_.clear();
                                findings_.clear();
                              },
                          .adapt_input = std::bind_front(&Converter::adapt_input, this),
                          .adapt_output = std::bind_front(&Converter::adapt_output, this)};
    for (const InputShape& shape : shapes_) options.shapes[shape.name] = shape.sizes;
    Graph imported = source_.import(options);
    check_all_were_used();
    Build built = build(std::move(imported), precision, calibration, options.custom_operators);
    Graph& graph = built.graph;

    const BoardInterface interface = describe(graph);
    record_interface(interface, graph);
    Graph bound = graph;
    bind_custom_operators(bound, options.custom_operators);
    check_gears(Executable(std::move(bound), cpu_device(), 0), interface);
    for (const AippBlock& block : aipp_) {
      if (block.static_keys.empty()) continue;
      built.report += fmt::format(
          "Dynamic AIPP gets its parameters from the program, so these keys have no effect: {}\n",
          join(block.static_keys));
    }
    return built;
  }

  const std::vector<std::string>& findings() const { return findings_; }

 private:
  struct Input {
    Value declared;
    const AippBlock* aipp = nullptr;
  };

  bool has_image_size_gears(const Input& input) const {
    return gears_.kind == GearKind::image_size && !is_static(input.declared.type.shape);
  }

  Tensor adapt_input(GraphBuilder& builder, const Value& value) {
    if (!is_static(value.type.shape) &&
        std::ranges::count(shapes_, value.name, &InputShape::name) == 0) {
      throw Refusal(
          "E10001",
          fmt::format(
              "The input '{0}' has open sizes, {1}, so --input_shape is required.\n"
              "Give --input_shape=\"{0}:{2}\", with numbers for the sizes that you want fixed.",
              value.name, value.type.shape, join(acl::sizes_or_open(value.type.shape), ",")));
    }
    const auto block = std::ranges::find_if(aipp_, [&](const AippBlock& each) {
      return each.input_name.empty() ? each.input == std::ssize(inputs_)
                                     : each.input_name == value.name;
    });
    inputs_.push_back({value, block == aipp_.end() ? nullptr : &*block});
    const bool is_half = std::erase(fp16_inputs_, value.name) > 0;
    if (is_half && (block != aipp_.end() || !is_floating(value.type.dtype))) {
      refuse_value(flags_, "input_fp16_nodes", fmt::format("'{}' takes integers", value.name));
    }
    if (block == aipp_.end()) {
      return cast(builder.add_input(
                      value.name, {is_half ? DType::float16 : value.type.dtype, value.type.shape}),
                  value.type.dtype);
    }
    return with_flag(flags_, "insert_op_conf",
                     [&](const std::string&) { return add_aipp_input(builder, inputs_.back()); });
  }

  Tensor add_aipp_input(GraphBuilder& builder, const Input& input) {
    const auto& [name, type, constant] = input.declared;
    aipp_height_axis(type.shape);  // refuses an input that is not images
    if (input.aipp->is_dynamic) return builder.add_input(name, type);

    const AippConfig& config = input.aipp->config;
    const bool has_size_gears = has_image_size_gears(input);
    const Shape images = aipp_input_shape(config, type.shape, has_size_gears);
    Tensor result = apply_aipp(config, builder.add_input(name, {DType::uint8, images}), type);
    std::ranges::move(aipp_findings(config, result.shape()), std::back_inserter(findings_));
    if (has_size_gears && config.source[0] + config.source[1] > 0) {
      findings_.emplace_back(
          "with --dynamic_image_size, Huawei's atc needs src_image_size_w and _h to be 0");
    }
    if (gears_.kind == GearKind::none && !is_static(type.shape))
      findings_.emplace_back("Huawei's atc needs fixed sizes or gears for static AIPP's input");
    return result;
  }

  Tensor adapt_output(const std::string& name, const std::string& alias, const Tensor& value) {
    for (const std::string& key : {alias, name, name + ":0", std::string()}) {
      const auto type = output_types_.find(key);
      if (type == output_types_.end()) continue;
      typed_outputs_.insert(key);
      // A type that is given for all outputs applies only to floating ones, not to indices or
      // masks.
      return key.empty() && !is_floating(value.dtype()) ? value : cast(value, type->second);
    }
    return value;
  }

  void check_all_were_used() const {
    if (!fp16_inputs_.empty())
      throw UnknownName(
          fmt::format("--input_fp16_nodes: the model has no input '{}'", fp16_inputs_[0]));
    for (const auto& [name, type] : output_types_) {
      if (!name.empty() && !typed_outputs_.contains(name))
        throw UnknownName(fmt::format("--output_type: the model has no output '{}'", name));
    }
    for (const AippBlock& block : aipp_) {
      if (std::ranges::count(inputs_, &block, &Input::aipp) > 0) continue;
      refuse_value(
          flags_, "insert_op_conf",
          "an aipp_op is for an input that the model does not have, or two are for the same input");
    }
  }

  Gear gear_of(const Ints& values, const Graph& graph) const {
    const std::map<std::string, Ints> filled = shapes_in_gear(flags_, gears_, values, shapes_);
    Gear gear{gears_.kind == GearKind::dims ? Ints{} : values, {}};
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const Input& input = inputs_[index];
      Shape shape = graph.values[graph.inputs[index]].type.shape;
      if (!is_static(shape)) {
        shape = to_shape(filled.at(input.declared.name));
        if (input.aipp != nullptr && !input.aipp->is_dynamic)
          shape = aipp_input_shape(input.aipp->config, shape, has_image_size_gears(input));
      }
      const Ints& sizes = gear.shapes.emplace_back(to_sizes(shape));
      if (gears_.kind == GearKind::dims) gear.values.append(sizes.begin(), sizes.end());
    }
    return gear;
  }

  InputAipp describe_aipp(const Value& declared, const AippBlock& block) const {
    InputAipp aipp{.max_bytes = block.is_dynamic ? block.max_bytes : 0,
                   .dtype = declared.type.dtype,
                   .is_channels_last = aipp_height_axis(declared.type.shape) == 1};
    if (!block.is_dynamic) aipp.config = block.config;
    const Ints sizes = acl::sizes_or_open(declared.type.shape);
    for (const Ints& values : gears_.values) {
      aipp.shapes.push_back(
          is_static(declared.type.shape)
              ? sizes
              : shapes_in_gear(flags_, gears_, values, shapes_).at(declared.name));
    }
    if (aipp.shapes.empty()) aipp.shapes.push_back(sizes);
    return aipp;
  }

  BoardInterface describe(const Graph& graph) const {
    BoardInterface interface{.soc_version = value_of(flags_, "soc_version"),
                             .gear_kind = gears_.kind};
    for (const auto& [declared, aipp] : inputs_) {
      const auto shape = std::ranges::find(shapes_, declared.name, &InputShape::name);
      BoardInput input = shape == shapes_.end() ? BoardInput{} : shape->ranges;
      input.format = aipp == nullptr ? input_format_ : InputFormat::nhwc;
      if (aipp != nullptr) input.aipp = describe_aipp(declared, *aipp);
      if (aipp != nullptr && !aipp->is_dynamic) {
        if (!input.lowest.empty())
          refuse_value(flags_, "insert_op_conf", "static AIPP cannot be used with ranges");
        if (aipp->config.format == PixelFormat::yuv420sp) input.format = InputFormat::nv12;
      }
      interface.inputs.push_back(input);
    }
    for (const Ints& values : gears_.values) interface.gears.push_back(gear_of(values, graph));
    return interface;
  }

  // Plans the model in each gear, so that shapes which it cannot take are refused now.
  void check_gears(const Executable& model, const BoardInterface& interface) const {
    for (const Gear& gear : interface.gears) {
      TensorTypes types;
      for (const ValueId id : model.graph().inputs) {
        types.push_back({model.graph().values[id].type.dtype, to_shape(gear.shapes[types.size()])});
      }
      with_flag(flags_, gears_.flag, [&](const std::string&) {
        return with_context([&] { return fmt::format("in the gear {}", gear.values); },
                            [&] { return model.plan_for(types); });
      });
    }
  }

  const Flags& flags_;
  const ModelSource& source_;
  InputFormat input_format_;
  std::vector<InputShape> shapes_;
  GearValues gears_;
  std::vector<std::string> fp16_inputs_;  // adapt_input() removes each one that it finds
  std::map<std::string, DType> output_types_;
  std::set<std::string> typed_outputs_;
  std::vector<AippBlock> aipp_;
  std::vector<Input> inputs_;
  std::vector<std::string> findings_;
};

Refusal refusal_of(const UnsupportedOperators& error) {
  std::vector<std::string> lines;
  std::set<std::string> seen;
  for (const auto& [node, domain, op, opset] : error.uses) {
    const std::string type =
        fmt::format("{}::{}::{}", domain.empty() ? "ai.onnx" : domain, opset, op);
    if (seen.insert(type).second)
      lines.push_back(fmt::format("Node [{}] has the unsupported operator [{}].", node, type));
  }
  lines.emplace_back("Supply it with --op_file, or cut the model before it with --out_nodes.");
  return {"E19010", join(lines, "\n")};
}

}  // namespace

bool previews_half(const Flags& flags) {
  return to_lower(value_of(flags, "precision_mode")) == "force_fp16" ||
         to_lower(value_of(flags, "precision_mode_v2")) == "fp16";
}

Converted convert(const Flags& flags) {
  const Path model = value_of(flags, "model");
  try {
    Path output = with_flag(flags, "output", [&](const std::string& stem) {
      if (!Path(stem).has_filename()) fail("it must end in a file's name, to which .om is added");
      Path path = our_file_for(stem + ".om");
      check_output_path(model, path);
      return path;
    });
    const ModelSource source(model, value_of(flags, "weight"),
                             to_lower(value_of(flags, "log")) == "debug");
    Converter converter(flags, source);
    const Build built = converter.compile();
    with_flag(flags, "output", [&](const std::string&) {
      std::error_code reported_by_the_write;
      std::filesystem::create_directories(output.parent_path(), reported_by_the_write);
      write_om(built.graph, output);
    });
    return {.output = output,
            .format = source.format(),
            .report = built.report,
            .findings = converter.findings()};
  } catch (const Refusal&) {
    throw;
  } catch (const UnsupportedOperators& error) {
    throw refusal_of(error);
  } catch (const std::bad_alloc&) {
    throw Refusal("E19999", "out of memory");
  } catch (const UnknownName& error) {
    throw Refusal("E10016", error.what());
  } catch (const Error& error) {
    refuse_value(flags, "model", error.what());
  }
}

}  // namespace upslope::atc
