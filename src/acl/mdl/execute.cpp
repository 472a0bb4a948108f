// aclmdlExecute and aclmdlExecuteAsync. prepare() checks the datasets and makes a Job, which is run
// at once or put on a stream.
#include <algorithm>

#include "acl/check/hazards.h"
#include "acl/dump/dump.h"
#include "acl/mdl/dataset.h"
#include "acl/mdl/dynamic_aipp.h"
#include "acl/mdl/models.h"
#include "acl/rt/context.h"
#include "acl/rt/operands.h"

using namespace upslope;
using namespace upslope::acl;

namespace {

std::shared_ptr<Dataset> dataset_for(const aclmdlDataset* handle, const std::vector<Port>& ports,
                                     std::string_view side) {
  auto dataset = get<Dataset>(handle);
  if (dataset->entries.size() == ports.size()) return dataset;
  const bool has_extra_input = !ports.empty() && ports.back().name.starts_with("ascend_");
  refuse(ACL_ERROR_INVALID_PARAM,
         "the model has {0} {1}(s), but the {1} dataset has {2} buffer(s){3}", ports.size(), side,
         dataset->entries.size(),
         has_extra_input ? fmt::format("; it needs one for '{}' too", ports.back().name) : "");
}

// The shape of an input that has no tensor description, with the batch size that fills its buffer.
Ints infer_batch_size(const Port& port, size_t bytes) {
  Ints dims = port.dims;
  dims[0] = 1;
  const size_t sample = byte_count(port.type, dims);
  if (port.dims[0] != -1 || sample == 0) {
    refuse(ACL_ERROR_INVALID_PARAM,
           "input '{}' is {}; give its shape with aclmdlSetDatasetTensorDesc", port.name,
           port.dims);
  }
  if (bytes == 0 || bytes % sample != 0) {
    refuse(ACL_ERROR_INVALID_PARAM,
           "input '{}' has {} bytes, which is not a whole number of samples of {} bytes, {}{}",
           port.name, bytes, sample, dims, size_hint(bytes, sample));
  }
  report(fmt::format(
      "input '{}' has an open batch size, so a board needs aclmdlSetDatasetTensorDesc, or gears",
      port.name));
  dims[0] = static_cast<int64_t>(bytes / sample);
  return dims;
}

// An input's shape in this run, checked against the ranges that it was compiled for.
Ints shape_of(const Port& port, const BoardInput& ranges, const Dataset::Entry& entry) {
  const auto desc = find<TensorDesc>(entry.desc);
  if (!desc && std::ranges::count(port.dims, -1) == 0) return port.dims;
  const Ints dims =
      desc ? desc->properties.dims : infer_batch_size(port, get<DataBuffer>(entry.buffer)->size);
  if (std::ranges::any_of(dims, [](int64_t size) { return size < 0; })) {
    refuse(ACL_ERROR_INVALID_PARAM, "the tensor description of input '{}' has the open shape {}",
           port.name, dims);
  }
  for (size_t axis = 0; axis < std::min(dims.size(), ranges.lowest.size()); ++axis) {
    if (dims[axis] >= ranges.lowest[axis] &&
        (dims[axis] <= ranges.highest[axis] || ranges.highest[axis] < 0))
      continue;
    refuse(ACL_ERROR_INVALID_PARAM, "input '{}' is {}, but axis {} was compiled for {}~{}",
           port.name, dims, axis, ranges.lowest[axis], ranges.highest[axis]);
  }
  return dims;
}

SmallVector<Ints, 3> input_shapes(const Signature& signature, const Dataset& dataset,
                                  const AippSteps& aipp) {
  if (!signature.board.gears.empty()) {
    const Gear& gear = signature.gear_for(dataset.gear);
    return {gear.shapes.begin(), gear.shapes.end()};
  }
  SmallVector<Ints, 3> shapes;
  for (size_t i = 0; i < signature.board.inputs.size(); ++i) {
    if (aipp.contains(i)) {
      shapes.push_back(to_sizes(aipp.at(i).type.shape));
      continue;
    }
    const Port& port = signature.inputs[i];
    shapes.push_back(signature.has_open_sizes
                         ? shape_of(port, signature.board.inputs[i], dataset.entries.at(i))
                         : port.dims);
  }
  return shapes;
}

// The part of a buffer that a tensor of these dims takes. Throws if the model cannot use it.
Region region_of(const DataBuffer& buffer, const Port& port, const Ints& dims, int device_id,
                 std::string_view side) {
  try {
    Region region = locate_operand(buffer.address, buffer.size, port.type, dims, device_id);
    if (!region.is_aligned_for_board()) {
      report(fmt::format("{} '{}': on a board, its address must be a multiple of 64", side,
                         port.name));
    }
    return region;
  } catch (const Failure& failure) {
    refuse(failure.code, "{} '{}': {}", side, port.name, failure.what());
  }
}

// Finds the region of each output, and records its shape in the dataset. With `allocates`, a buffer
// that has no address gets new memory, which the program must free.
Regions place_outputs(LoadedModel& model, Dataset& dataset, std::span<const Layout> layouts,
                      bool allocates) {
  Signature& signature = *model.signature;
  Regions regions;
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Port& port = signature.outputs[i];
    const Layout& layout = layouts[i];
    const auto buffer = get<DataBuffer>(dataset.entries.at(i).buffer);
    if (allocates && buffer->address == nullptr && layout.bytes() > 0) {
      buffer->address = allocate(layout.bytes(), model.device_id);
      buffer->size = layout.bytes();
    }
    const Region region = region_of(*buffer, port, layout.sizes, model.device_id, "output");
    if (std::ranges::any_of(regions, [&](const Region& other) { return other.overlaps(region); })) {
      refuse(ACL_ERROR_INVALID_PARAM, "output '{}' shares memory with an earlier one", port.name);
    }
    regions.push_back(region);
    signature.current_outputs[i] = layout.sizes;
    dataset.entries[i].describe(
        {.name = port.name, .type = port.type, .format = port.format, .dims = layout.sizes});
  }
  return regions;
}

// None unless the model has key-value caches, and its outputs' sizes follow from these inputs'.
Layouts outputs_of_decoder(const Executable& model, const TensorTypes& inputs) {
  if (!model.has_caches()) return {};
  const Graph& graph = model.graph();
  DimBindings sizes = bind_sizes(graph, inputs);
  Layouts layouts;
  for (const GraphOutput& output : graph.outputs) {
    const TensorType& type = graph.values[output.value].type;
    const Shape shape = sizes.apply(type.shape);
    if (!is_static(shape)) return {};
    layouts.push_back(contiguous_layout(type.dtype, to_sizes(shape)));
  }
  return layouts;
}

// One run. It holds all that it needs, so the program may change or destroy its datasets meanwhile.
struct Job {
  std::shared_ptr<LoadedModel> model;
  std::shared_ptr<const Plan> plan;
  Regions inputs;
  Regions outputs;
  AippSteps aipp;
  Site site;
  bool allocates = false;
  std::optional<Path> dump_folder;
  TensorTypes types;
  // For a model with key-value caches. It needs no plan here, since its lengths change with each
  // run.
  Layouts output_layouts;
  // For a model whose output sizes depend on the data. It has no plan either, and its outputs are
  // placed after the run.
  const aclmdlDataset* output_dataset = nullptr;

  void operator()() {
    for (size_t i = 0; i < inputs.size(); ++i) {
      check_margins(inputs[i], "the model", site);
      if (!is_unwritten(inputs[i])) continue;
      report(fmt::format("the model runs on an input that was never written: '{}', in {}",
                         model->signature->inputs[i].name, inputs[i].allocation->describe()),
             site);
    }
    with_code(ACL_ERROR_RT_MODEL_EXECUTE, [&] {
      for (auto& [i, step] : aipp) inputs[i] = step(inputs[i], model->device_id);
      if (dump_folder || outputs.empty()) {
        run_on_copies();
      } else if (plan) {
        run_on_regions(model->executable, *plan, inputs, outputs);
      } else {
        run_on_regions(model->executable, inputs, types, outputs, output_layouts);
      }
    });
  }

  void run_on_copies() const {
    std::vector<Tensor> results;
    {
      const Unlocked unlocked;
      Tensors tensors;
      for (size_t i = 0; i < inputs.size(); ++i) {
        tensors.push_back(from_bytes(inputs[i].read(), to_sizes(types[i].shape), types[i].dtype));
      }
      results =
          dump_folder ? model->dump->run(tensors, *dump_folder) : model->executable.run(tensors);
    }
    Layouts layouts;
    for (const Tensor& result : results) layouts.push_back(layout_of(result));
    const Regions regions =
        outputs.empty() ? place_outputs(*model, *get<Dataset>(output_dataset), layouts, allocates)
                        : outputs;
    for (size_t i = 0; i < results.size(); ++i) regions[i].write(bytes_of(results[i]).data());
  }
};

Job prepare(uint32_t id, const aclmdlDataset* input, aclmdlDataset* output, bool allocates) {
  const int device_id = current_context()->device_id;
  Job job{.model = model_of(id),
          .site = Site::of_caller(),
          .allocates = allocates,
          .output_dataset = output};
  const Signature& signature = *job.model->signature;
  if (job.model->device_id != device_id) {
    refuse(ACL_ERROR_RT_MODEL_CONTEXT,
           "the model was loaded on device {}, but this thread's context is on device {}",
           job.model->device_id, device_id);
  }
  if (!is_current(job.model->context)) {
    report(fmt::format("{}: on a board, a model must run in the context that loaded it",
                       current_function()));
  }
  const auto inputs = dataset_for(input, signature.inputs, "input");
  const auto outputs = dataset_for(output, signature.outputs, "output");
  job.aipp = aipp_steps(*job.model, *inputs);
  const SmallVector<Ints, 3> shapes = input_shapes(signature, *inputs, job.aipp);
  with_code(ACL_ERROR_INVALID_PARAM, [&] {
    const Unlocked unlocked;
    for (const Ints& shape : shapes) check_sizes(shape);
    job.types = input_types(job.model->executable, shapes);
    if (!job.model->dump) job.output_layouts = outputs_of_decoder(job.model->executable, job.types);
    if (job.output_layouts.empty()) job.plan = job.model->executable.plan_for(job.types);
  });

  for (size_t i = 0; i < shapes.size(); ++i) {
    const Ints dims = job.aipp.contains(i) ? job.aipp[i].source_dims() : shapes[i];
    job.inputs.push_back(region_of(*get<DataBuffer>(inputs->entries[i].buffer), signature.inputs[i],
                                   dims, device_id, "input"));
  }
  if (job.plan) job.outputs = place_outputs(*job.model, *outputs, job.plan->outputs, allocates);
  if (!job.output_layouts.empty())
    job.outputs = place_outputs(*job.model, *outputs, job.output_layouts, allocates);
  if (job.model->dump) job.dump_folder = job.model->dump->next_run();
  return job;
}

// A board has one workspace for each loaded model, so its runs must not overlap.
void check_order_of_runs(uint32_t id, const Position& run) {
  if (!is_checking()) return;
  const Position last = std::exchange(model_of(id)->last_run, run);
  if (!last.stream || last.is_acknowledged() || run.follows(last)) return;
  report(fmt::format(
      "aclmdlExecuteAsync: a board cannot run model {} on two streams at once; load it once for "
      "each stream, or wait for the first run",
      id));
}

}  // namespace

aclError aclmdlExecute(uint32_t id, const aclmdlDataset* input, aclmdlDataset* output) {
  return status_of(__func__, [&] {
    Job job = prepare(id, input, output, /*allocates=*/true);
    for (const Region& region : job.inputs) note_access(region, /*writes=*/false);
    for (const Region& region : job.outputs) note_access(region, /*writes=*/true);
    const struct Running {
      int& count;
      ~Running() { --count; }
    } running{++job.model->synchronous_runs};
    if (running.count > 1)
      report(
          "aclmdlExecute: a board cannot run one model on two threads at once; load it once for "
          "each thread");
    job();
  });
}

aclError aclmdlExecuteAsync(uint32_t id, const aclmdlDataset* input, aclmdlDataset* output,
                            aclrtStream handle) {
  return status_of(__func__, [&] {
    const auto stream = stream_of(handle);
    const Job job = prepare(id, input, output, /*allocates=*/false);
    const Position position = stream->enqueue(job);
    check_order_of_runs(id, position);
    for (const auto& [i, step] : job.aipp)
      note_stream_use(step.parameters, /*writes=*/false, position);
    for (const Region& region : job.inputs) note_stream_use(region, /*writes=*/false, position);
    for (const Region& region : job.outputs) note_stream_use(region, /*writes=*/true, position);
  });
}
