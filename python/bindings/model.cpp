#include "bindings/model.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "api/model.h"
#include "api/profile.h"
#include "bindings/arrays.h"
#include "core/file.h"
#include "core/locks.h"
#include "core/text.h"
#include "frontends/converters.h"
#include "frontends/onnx/import/import.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

using namespace nb::literals;

// Lets other threads run, and Ctrl-C end the work.
struct LongCall {
  // Of the run on this thread, if it has one. Another thread sets it to stop the run.
  static inline thread_local char* stop_flag = nullptr;

  static void check() {
    if (stop_flag != nullptr && std::atomic_ref(*stop_flag).load() != 0)
      fail("the run was stopped, because RunOptions.terminate is set");
    if (is_main_thread()) check_signals();
  }

  InterruptScope interrupt{is_main_thread() || stop_flag != nullptr ? check : nullptr};
  nb::gil_scoped_release released;
};

template <typename Visit>
void for_each_input(nb::handle mapping, const char* what, const Visit& visit) {
  if (!nb::hasattr(mapping, "items")) {
    throw nb::type_error(
        fmt::format("{} must be a dict keyed by input name, not {}", what, type_name_of(mapping))
            .c_str());
  }
  for (const nb::handle item : mapping.attr("items")()) {
    const std::string name = nb::str(nb::object(item[0])).c_str();
    with_context([&] { return "input '" + name + "'"; }, [&] { visit(name, nb::object(item[1])); });
  }
}

nb::str compile_model(const Path& model, const Path& output, nb::handle shapes,
                      const std::string& precision, nb::handle calibration, bool optimize,
                      const std::optional<Path>& op_file, const std::optional<Path>& weight,
                      bool shows_log, bool zero_padding) {
  CompileOptions options{.precision = precision,
                         .optimize = optimize,
                         .op_file = op_file.value_or(""),
                         .weight = weight.value_or(""),
                         .shows_log = shows_log,
                         .zero_padding = zero_padding};
  set_calibration(options, calibration);
  if (!shapes.is_none()) {
    for_each_input(shapes, "shapes", [&](const std::string& name, nb::handle shape) {
      std::vector<std::optional<int64_t>> sizes;
      if (!nb::try_cast(shape, sizes)) {
        fail("the shape {} is not a sequence of integers", nb::repr(shape).c_str());
      }
      Ints& wanted = options.shapes[name];
      for (const auto& size : sizes) wanted.push_back(size.value_or(-1));
    });
  }
  const std::string report = [&] {
    const LongCall call;
    return printable_lines(compile(model, output, options));
  }();
  return to_python_text(report);
}

void construct_model(nb::pointer_and_handle<Model> self, const Path& path,
                     const std::string& device, std::optional<int> threads,
                     const std::optional<Path>& op_file) {
  if (threads && *threads < 1) fail("the number of threads must be at least 1, not {}", *threads);
  const Model model = [&] {
    const LongCall call;
    return Model(path, device, threads.value_or(0), op_file.value_or(""));
  }();
  using std::filesystem::absolute;
  const nb::tuple source = nb::make_tuple(absolute(path), device, threads,
                                          op_file ? nb::cast(absolute(*op_file)) : nb::none());
  self.h.attr("_source") = source;
  new (self.p) Model(model);
}

// Another process opens the file anew, and so shares its mapped weights.
nb::tuple reduce_model(nb::handle self) {
  if (!nb::hasattr(self, "_source")) fail("a model that was opened from bytes cannot be pickled");
  const auto source = nb::cast<nb::tuple>(self.attr("_source"));
  const nb::object open =
      nb::module_::import_("functools").attr("partial")(self.type(), "op_file"_a = source[3]);
  return nb::make_tuple(open, nb::make_tuple(source[0], source[1], source[2]));
}

Feed borrow_feed(nb::handle mapping, const char* what) {
  Feed feed;
  for_each_input(mapping, what, [&](const std::string& name, nb::handle array) {
    feed[name] = borrow_array(array);
  });
  return feed;
}

// For a Model or a Session.
template <typename Runner>
nb::list run_on_arrays(Runner& runner, nb::handle feed) {
  const Feed inputs = borrow_feed(feed, "inputs");
  std::vector<Tensor> outputs;
  {
    const LongCall call;
    outputs = runner.run(inputs);
  }
  nb::list arrays;
  for (const Tensor& output : outputs) arrays.append(to_numpy(output));
  return arrays;
}

std::vector<Tensor> run_on_device(const Model& model, nb::handle feed) {
  const Feed inputs = borrow_feed(feed, "inputs");
  const LongCall call;
  return model.run_on_device(inputs);
}

Session start_session(const Model& model, std::optional<std::map<std::string, std::string>> state,
                      bool last_position, bool float16_cache) {
  const LongCall call;
  return model.session(
      {.state = std::move(state), .last_position = last_position, .float16_cache = float16_cache});
}

using Sizes = std::map<std::string, int64_t>;

Model open_session(nb::handle source, const std::string& device, int threads, const Sizes& sizes,
                   const Sizes& denoted_sizes, nb::handle weights,
                   const std::optional<Path>& data_folder) {
  OpenOptions options{.device = device,
                      .threads = threads,
                      .import = {.sizes = sizes, .denoted_sizes = denoted_sizes},
                      .uses_cache = true,
                      .data_folder = data_folder.value_or("")};
  for (const auto& [name, weight] : borrow_feed(weights, "weights"))
    options.import.weights[name] = clone(weight);
  if (!nb::isinstance<nb::bytes>(source)) {
    const auto path = nb::cast<Path>(source);
    const LongCall call;
    return open_model(path, options);
  }
  const Tensor bytes = borrow_array(source);
  const LongCall call;
  return open_model(SharedBytes{bytes_of(bytes), bytes.impl().storage}, options);
}

Feed borrow_targets(const nb::dict& arrays) {
  Feed targets;
  for (const auto& [key, array] : arrays) {
    const std::string name = nb::str(key).c_str();
    const Tensor target = borrow_array(array);
    nb::ndarray<nb::c_contig> writable;
    if (!nb::try_cast(array, writable, /*convert=*/false) ||
        (target.numel() > 0 && writable.data() != address_of(target).host()))
      fail("the buffer for output '{}' must be writable, contiguous and aligned to its elements",
           name);
    targets[name] = target;
  }
  return targets;
}

// The run fails soon after another thread sets the flag's first byte.
nb::dict run_session(const Model& model, nb::handle feed, std::optional<nb::bytearray> flag,
                     const std::optional<nb::dict>& buffers, std::optional<nb::list> events) {
  if (flag && flag->size() == 0) fail("the flag is empty");
  struct Restore {
    char* outer;
    ~Restore() { LongCall::stop_flag = outer; }
  } const restore{
      std::exchange(LongCall::stop_flag, flag ? static_cast<char*>(flag->data()) : nullptr)};
  const Feed inputs = borrow_feed(feed, "inputs");
  const Feed targets = buffers ? borrow_targets(*buffers) : Feed();
  StepTimeline timeline;
  const auto add_event = [&](const Step& step, double seconds) { timeline.add(step, seconds); };
  const StepObserver observer = add_event;
  Variants::Result result;
  {
    const LongCall call;
    result = model.variants().run(inputs, events ? &observer : nullptr, targets);
  }
  for (const auto& [layer, start] : timeline.events) {
    events->append(nb::make_tuple(to_python_text(layer.name), to_python_text(layer.op),
                                  std::vector(layer.output_sizes.begin(), layer.output_sizes.end()),
                                  start, layer.seconds));
  }
  nb::dict outputs;
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    const std::string& name = result.variant->graph().outputs[i].name;
    const nb::str key = to_python_text(name);
    outputs[key] =
        targets.contains(name) ? nb::object((*buffers)[key]) : to_numpy(result.outputs[i]);
  }
  return outputs;
}

void replace_file(const Path& path, const nb::typed<nb::iterable, nb::bytes>& pieces) {
  AtomicFile file(path);
  for (const nb::handle piece : pieces) {
    const auto bytes = nb::cast<nb::bytes>(piece);
    const std::span content(static_cast<const std::byte*>(bytes.data()), bytes.size());
    const LongCall call;
    file.write(content);
  }
  const LongCall call;
  file.commit();
}

nb::object dtype_of_info(const TensorInfo& info) {
  nb::object name = to_python_text(to_string(info.dtype));
  if (info.dtype == DType::bfloat16) return name;
  return nb::module_::import_("numpy").attr("dtype")(name);
}

nb::tuple shape_of_info(const TensorInfo& info) {
  nb::list sizes;
  for (const Dim dim : info.shape) {
    sizes.append(dim.is_number() ? nb::cast(dim.number()) : to_python_text(to_string(dim)));
  }
  return nb::tuple(sizes);
}

nb::dict to_dict(const Metadata& metadata) {
  nb::dict entries;
  for (const auto& [key, value] : metadata) entries[to_python_text(key)] = to_python_text(value);
  return entries;
}

}  // namespace

void set_calibration(CompileOptions& options, nb::handle calibration) {
  if (calibration.is_none() || nb::try_cast(calibration, options.calibration)) return;
  for (const nb::handle feed : calibration) {
    auto& sample = options.samples.emplace_back();
    // A generator may fill the same array again.
    for_each_input(feed, "a sample", [&](const std::string& name, nb::handle array) {
      sample[name] = clone(mirror_on(cpu_device(), borrow_array(array)));
    });
  }
}

// The thread that forks is the child's main one.
bool is_main_thread() {
  thread_local int asked_at_fork = -1;
  thread_local bool is_main = false;
  if (std::exchange(asked_at_fork, fork_count()) != fork_count())
    is_main = syscall(SYS_gettid) == getpid();  // glibc 2.28 has no gettid
  return is_main;
}

void check_signals() {
  const nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_model(nb::module_& module) {
  module.def("_compile", compile_model, "model"_a, "output"_a, "shapes"_a.none(), "precision"_a,
             "calibration"_a.none(), "optimize"_a, "op_file"_a.none(), "weight"_a.none(),
             "shows_log"_a, "zero_padding"_a,
             nb::sig("def _compile(model: object, output: object, *options: object) -> str"));
  module.def("_set_converter_python", set_converter_python);

  nb::class_<TensorInfo>(module, "TensorInfo", "An input or output of a Model.")
      .def_prop_ro(
          "name", [](const TensorInfo& info) { return to_python_text(info.name); },
          "The name that the model gives it.")
      .def_prop_ro(
          "dtype", dtype_of_info, nb::sig("def dtype(self) -> numpy.dtype[typing.Any]"),
          "The type of its elements, as NumPy's. bfloat16, which NumPy lacks, is given by name.")
      .def_prop_ro(
          "shape", shape_of_info, nb::sig("def shape(self) -> tuple[int | str, ...]"),
          "The size of each axis. One that is not fixed is a string: its name, or a formula over "
          "the names in the inputs.")
      .def("__repr__", [](const TensorInfo& info) {
        return to_python_text(
            printable(fmt::format("TensorInfo('{}', {}, {})", info.name, info.dtype, info.shape)));
      });

  nb::class_<Session>(module, "Session",
                      "The state of one conversation or stream; see `Model.session`.\n\n"
                      "One thread may use it at a time. Sessions of one model share its weights, "
                      "and run in parallel.")
      .def("run", run_on_arrays<Session>, "inputs"_a,
           nb::sig("def run(self, inputs: collections.abc.Mapping[str, numpy.typing.ArrayLike]) -> "
                   "list[numpy.typing.NDArray[typing.Any]]"),
           "Runs the model, and returns its outputs other than the state.\n\n"
           "The state's inputs may be left out. They start as zeros, and a cache starts empty; one "
           "that is given replaces what the session holds. If the run fails or is interrupted, the "
           "state is as it was.")
      .def("reset", &Session::reset, "Forgets the state, so that the next run starts afresh.");

  nb::class_<Model>(module, "Model", "A loaded model. Any number of threads may run it at once.",
                    nb::is_weak_referenceable(), nb::dynamic_attr())
      .def("__reduce__", reduce_model, nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"))
      .def("__init__", construct_model, "path"_a, "device"_a = "cpu", "threads"_a = nb::none(),
           nb::kw_only(), "op_file"_a = nb::none(),
           nb::sig("def __init__(self, path: str | os.PathLike[str], device: str = 'cpu', "
                   "threads: int | None = None, *, op_file: str | os.PathLike[str] | None = None) "
                   "-> None"),
           "Opens an .om file, or compiles an ONNX file in memory. `threads` caps each run.")
      .def_prop_ro("inputs", &Model::inputs, "A `TensorInfo` for each input.")
      .def_prop_ro("outputs", &Model::outputs,
                   "A `TensorInfo` for each output, in the order in which `run` returns them.")
      .def_prop_ro(
          "metadata", [](const Model& model) { return to_dict(model.metadata()); },
          nb::sig("def metadata(self) -> dict[str, str]"),
          "The keys and values that the model's author stored in it, such as ONNX's "
          "metadata_props.")
      .def("run", run_on_arrays<const Model>, "inputs"_a,
           nb::sig("def run(self, inputs: collections.abc.Mapping[str, numpy.typing.ArrayLike]) -> "
                   "list[numpy.typing.NDArray[typing.Any]]"),
           "Runs the model on a dict of arrays, keyed by input name.\n\n"
           "Returns the outputs in the order of `outputs`. It releases the GIL while it computes.")
      .def("run_on_device", run_on_device, "inputs"_a,
           nb::sig("def run_on_device(self, inputs: collections.abc.Mapping[str, typing.Any]) -> "
                   "list[Tensor]"),
           "The same as `run`, but returns tensors on the model's device.\n\n"
           "On a GPU it may return before the work is done, as an operator does. Inputs that are "
           "on the device already are read in place: tensors, or other libraries' CUDA arrays.")
      .def("session", start_session, "state"_a = nb::none(), nb::kw_only(),
           "last_position"_a = false, "float16_cache"_a = false,
           "Starts a `Session`, which owns the state that the model hands from one run to the "
           "next.\n\n"
           "- `state`: maps each such output to the input that it feeds. By default, each "
           "`present.*` "
           "feeds its `past_key_values.*`.\n"
           "- `last_position`: keeps only the last position of each output of `[batch, length, "
           "width]`, "
           "such as a decoder's logits, and does not compute the others.\n"
           "- `float16_cache`: rounds a key-value cache to float16, which halves its memory and "
           "the time to read it.");

  module.def("_open_bytes", [](const nb::bytes& bytes, int threads) {
    const std::span content(static_cast<const std::byte*>(bytes.data()), bytes.size());
    const LongCall call;
    return open_bytes(content, threads);
  });
  module.def("_open_session", open_session, "source"_a, "device"_a, "threads"_a, "sizes"_a,
             "denoted_sizes"_a, "weights"_a, "data_folder"_a.none());
  module.def("_run", run_session, "model"_a, "feed"_a, "stop_flag"_a.none(), "targets"_a.none(),
             "events"_a.none(),
             nb::sig("def _run(model: Model, feed: object, stop_flag: bytearray | None, targets: "
                     "object, events: object) -> "
                     "dict[str, numpy.typing.NDArray[typing.Any]]"));
  module.def("_replace_file", replace_file);
  module.def("_origin_of",
             [](const Model& model) { return to_dict(model.executable().graph().origin); });
  module.def("_onnx_operators", onnx_operators);
}

}  // namespace upslope::python
