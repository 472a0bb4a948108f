// The ONNX importer. It calls each node's lowering (onnx/lower) in topological order. A lowering
// calls ordinary operators, which the GraphBuilder records. If that fails on an assumption about
// ranks or sizes, it tries again with another.
#include "frontends/onnx/import/import.h"

#include <algorithm>
#include <exception>

#include "core/specialization.h"
#include "frontends/onnx/import/inputs.h"
#include "frontends/onnx/import/origin.h"
#include "frontends/onnx/import/parsed_model.h"
#include "frontends/onnx/import/scope.h"
#include "frontends/onnx/import/topology.h"
#include "frontends/onnx/lower/sequence.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/dispatch/fold_budget.h"

namespace upslope {
namespace onnx {
namespace {

// An error that no choice avoids would otherwise take an attempt for each combination of them.
constexpr int kMaxAttempts = 100;
constexpr size_t kMaxStoredVariants = 64;

Operand add_input(const Input& input, const ImportOptions& options, GraphBuilder& builder) {
  Outputs tensors;
  for (const Value& value : input.tensors) {
    tensors.push_back({.tensor = options.adapt_input ? options.adapt_input(builder, value)
                                                     : builder.add_input(value.name, value.type),
                       .narrow_type = narrow_type_of(input.element_type)});
  }
  if (input.is_sequence) return sequence_operand(dtype_from(input.element_type), tensors);
  return tensors.empty() ? Operand{.is_absent = true} : tensors[0];
}

void add_output(const ParsedModel& model, const std::string& name, const Operand& output,
                GraphBuilder& builder) {
  const auto add = [&](const std::string& own_name, const Tensor& value) {
    const auto& adapt = model.options.adapt_output;
    builder.add_output(
        own_name,
        adapt ? adapt(own_name, alias_of(model.source->graph(), own_name), value) : value);
  };
  if (output.tensor.defined()) add(name, output.data());
  if (!output.sequence) return;
  if (const auto& items = output.sequence->items) {
    for (size_t i = 0; i < items->size(); ++i)
      add(part_name(name, std::to_string(i)), (*items)[i].data());
  } else {
    add(part_name(name, "values"), output.sequence->packed->values);
    add(part_name(name, "shapes"), output.sequence->packed->shapes);
  }
}

Graph finish(const ParsedModel& model, GraphBuilder& builder) {
  Graph graph = builder.finish();
  for (const auto& entry : model.source->metadata_props())
    graph.metadata[entry.key()] = entry.value();
  graph.origin = origin_of(*model.source, graph);
  return graph;
}

Graph lower_model(const ParsedModel& model, const std::vector<Input>& inputs, Scope& scope,
                  GraphBuilder& builder) {
  if (model.options.begin_attempt) model.options.begin_attempt();
  const proto::GraphProto& graph = model.source->graph();
  const FoldBudget budget(0);  // weights are left for the compiler
  for (const Input& input : inputs)
    scope.define(input.name, add_input(input, model.options, builder));
  for (const auto& initializer : graph.initializer()) {
    const auto given = model.options.weights.find(initializer.name());
    if (given != model.options.weights.end() &&
        std::ranges::count(inputs, given->first, &Input::name) == 0)
      scope.define(given->first, {.tensor = given->second,
                                  .narrow_type = narrow_type_of(initializer.data_type())});
  }
  const Outputs outputs = scope.lower(graph);
  for (int i = 0; i < graph.output_size(); ++i)
    add_output(model, graph.output(i).name(), outputs[i], builder);
  return finish(model, builder);
}

DimBindings sizes_in(const FeedTypes* feed, const std::vector<Input>& inputs) {
  DimBindings sizes;
  for (const Input& input : inputs) {
    for (const auto& [name, type, constant] : input.tensors) {
      if (feed == nullptr || !feed->contains(name)) continue;
      const Shape& fed = feed->at(name).shape;
      for (size_t axis = 0; axis < std::min(fed.size(), type.shape.size()); ++axis) {
        if (!type.shape[axis].is_number()) sizes.bind(type.shape[axis], fed[axis]);
      }
    }
  }
  return sizes;
}

// Looks for answers with which the model can be lowered. After a failure it tries each guess the
// other way, the latest first, and goes on from the attempt that got furthest. If all fail, it
// throws that attempt's error.
Graph search(const ParsedModel& model, const std::vector<Input>& inputs, const Choices& given,
             const DimBindings& fed_sizes) {
  std::multimap<size_t, Choices, std::greater<>> waiting{{0, given}};  // by their parents' progress
  std::set<Choices> seen;
  std::exception_ptr error;
  size_t furthest = 0;
  for (int attempt = 0; !waiting.empty(); ++attempt) {
    if (attempt == kMaxAttempts) {
      with_context(
          [] {
            return fmt::format(
                "no ranks fit, within the limit of {} attempts; fix the sizes with --shape or "
                "shapes=",
                kMaxAttempts);
          },
          [&] { std::rethrow_exception(error); });
    }
    const Choices answers = std::move(waiting.extract(waiting.begin()).mapped());
    ImportState state{.opset = model.opset,
                      .tensors = model.tensors,
                      .custom = model.options.custom_operators,
                      .chooser = Chooser(answers, fed_sizes),
                      .node_numbers = model.node_numbers,
                      .lowerings_left = 10'000 + 16 * std::ssize(model.node_numbers)};
    GraphBuilder builder;
    Scope scope(state);
    try {
      return lower_model(model, inputs, scope, builder);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {
      if (state.lowerings_left < 0) throw;
      if (!error || scope.defined_count() > furthest) error = std::current_exception();
      furthest = std::max(furthest, scope.defined_count());
    }
    const ChoiceList& guesses = state.chooser.guesses();
    for (size_t back = 1; back <= std::min<size_t>(guesses.size(), kMaxAttempts); ++back) {
      const auto& [name, guess] = guesses[guesses.size() - back];
      Choices other = answers;
      other[name] = !guess;
      if (seen.insert(other).second) waiting.emplace(scope.defined_count(), std::move(other));
    }
  }
  std::rethrow_exception(error);
}

Graph import_with(const ParsedModel& model, InputRules rules, const Choices& choices) {
  const std::vector<Input> inputs = read_inputs(model.source->graph(), model.options, rules);
  try {
    return search(model, inputs, choices, sizes_in(rules.feed, inputs));
  } catch (const OutOfMemory&) {
    throw;
  } catch (const OpenSize& error) {
    const size_t fixed_before = rules.fixed_names.size();
    for (const Dim name : names_in(error.size)) {
      if (follows_from_inputs(name) && std::ranges::count(rules.fixed_names, name) == 0)
        rules.fixed_names.push_back(name);
    }
    if (rules.feed == nullptr || rules.fixed_names.size() == fixed_before ||
        fixed_before >= kMaxAttempts)
      throw;
    return import_with(model, rules, choices);
  } catch (const Error&) {
    // Exporters reuse a name for axes that the operators need to differ.
    if (!rules.trusts_names || !share_a_name(inputs)) throw;
    rules.trusts_names = false;
    const std::exception_ptr first_error = std::current_exception();
    try {
      return import_with(model, rules, choices);
    } catch (const Error&) {
      std::rethrow_exception(first_error);
    }
  }
}

// Adds a variant for each other answer to a choice of variants[index] that `given` leaves open, and
// so on from there.
void add_other_variants(const ParsedModel& model, size_t index, Choices given,
                        std::vector<Graph>& variants) {
  for (const auto& [name, answer] : choices_in(variants[index])) {
    if (given.contains(name)) continue;
    Choices other = given;
    other[name] = !answer;
    given[name] = answer;
    Graph variant;
    try {
      variant = import_with(model, {}, other);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {
      continue;  // a run that needs this answer fails its check
    }
    // It may work only because it has dropped the whole branch that holds the choice.
    if (std::ranges::count(choices_in(variant), name, &ChoiceList::value_type::first) == 0)
      continue;
    variants.push_back(std::move(variant));
    if (variants.size() > kMaxStoredVariants) {
      fail(
          "its ranks depend on its sizes in more than the limit of {} ways; fix some sizes with "
          "--shape or shapes=, or open the ONNX file itself",
          kMaxStoredVariants);
    }
    add_other_variants(model, variants.size() - 1, other, variants);
  }
}

}  // namespace
}  // namespace onnx

OnnxModel::OnnxModel(const SharedBytes& file, const Path& folder, const ImportOptions& options)
    : model_(std::make_shared<onnx::ParsedModel>(file, folder, options)) {}

Graph OnnxModel::import() const { return onnx::import_with(*model_, {}, {}); }

std::vector<Graph> OnnxModel::import_variants() const {
  std::vector<Graph> variants;
  variants.push_back(import());
  onnx::add_other_variants(*model_, 0, {}, variants);
  return variants;
}

Graph OnnxModel::import_for(const FeedTypes& feed, const Choices& choices) const {
  return onnx::import_with(*model_, {.feed = &feed}, choices);
}

Graph OnnxModel::import_or_outline() const {
  if (onnx::needs_feed(model_->source->graph(), model_->options)) return outline({});
  try {
    return import();
  } catch (const OpenSize& error) {
    if (!onnx::follows_from_inputs(error.size)) throw;
    return outline({});
  }
}

Graph OnnxModel::outline(const FeedTypes& feed) const {
  const onnx::proto::GraphProto& graph = model_->source->graph();
  GraphBuilder builder;
  for (const onnx::Input& input : onnx::read_inputs(graph, model_->options, {.feed = &feed}))
    onnx::add_input(input, {}, builder);
  // As a choice that is always wrong, it sends each run on to import_for().
  onnx::Chooser({}).choose(
      {.name = kOutlineChoice, .guess = true}, false,
      "the model needs the shapes of its inputs; compile it with --shape or shapes=");
  for (const auto& output : graph.output()) {
    const int32_t element_type = output.type().tensor_type().elem_type();
    if (output.type().has_sequence_type() || output.type().has_optional_type()) continue;
    builder.add_output(output.name(), repeated(0, onnx::declared_shape(output),
                                               element_type == 0 ? DType::float32
                                                                 : onnx::dtype_from(element_type)));
  }
  return onnx::finish(*model_, builder);
}

std::string OnnxModel::declarations() const { return onnx::declarations_of(*model_->source); }

std::map<Path, SharedBytes> OnnxModel::external_files() const { return model_->tensors.files(); }

}  // namespace upslope
