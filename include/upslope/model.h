/// @file
/// Compiling models to .om files, and running them.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "upslope/tensor.h"

namespace upslope {

class Executable;
class Variants;

/// The settings of `compile`.
struct CompileOptions {
  /// Replaces the shapes of the named inputs. -1 stands for any size.
  std::map<std::string, Ints> shapes;
  /// "fp32", "fp16", "bf16", "int8", "int8-dynamic", "int8-weights" or "int4".
  std::string precision = "fp32";
  /// False turns the compiler's passes off, which only "fp32" allows.
  bool optimize = true;
  /// A JSON list of the model's custom operators; see upslope/custom_op.h.
  std::filesystem::path op_file;
  /// A Caffe model's .caffemodel file.
  std::filesystem::path weight;
  /// Lets another framework's converter print to standard error.
  bool shows_log = false;
  /// Sample inputs, which "int8" needs: a folder of images, .npy or .npz files, or a JSON file of
  /// settings.
  std::filesystem::path calibration;
  /// Sample inputs in memory, each keyed by input name. They add to those of `calibration`.
  std::vector<std::map<std::string, Tensor>> samples;
  /// For a transformer with an attention mask: its outputs are zero at the tokens that the mask
  /// hides, and so those need not be computed.
  bool zero_padding = false;
};

/// Compiles an ONNX, TensorFlow, PyTorch, Caffe or MindSpore model to the .om file `output`.
///
/// With samples, it returns a report of the error against fp32. On failure it throws `Error`, and
/// leaves an earlier file at `output` as it was.
std::string compile(const std::filesystem::path& model, const std::filesystem::path& output,
                    const CompileOptions& options = {});

/// An input or output of a `Model`.
struct TensorInfo {
  /// Its name in the original model.
  std::string name;
  /// The type of its elements.
  DType dtype = DType::float32;
  /// Its shape. A size that is not fixed is a name, or an expression over the inputs' names.
  Shape shape;
};

/// The settings of `Model::session`.
struct SessionOptions {
  /// Maps each output that is state to the input that it feeds on the next run. By default, each
  /// "present.*" feeds its "past_key_values.*".
  std::optional<std::map<std::string, std::string>> state;
  /// Keeps only the last position of each output of [batch, length, width], such as a decoder's
  /// logits, and does not compute the others.
  bool last_position = false;
  /// Rounds a key-value cache to float16, which halves its memory and the time to read it.
  bool float16_cache = false;
};

/// Owns the state that a model hands from one run to the next, such as a decoder's cache.
///
/// One thread may use it at a time. Sessions of one model share its weights, and run in parallel.
class Session {
 public:
  /// Runs the model, and returns its outputs other than the state, in their order.
  ///
  /// The state's inputs may be left out. They start as zeros, and a cache starts empty; one that is
  /// given replaces what the session holds. If this throws, the state is as it was.
  std::vector<Tensor> run(const std::map<std::string, Tensor>& inputs);
  /// Forgets the state, so that the next run starts afresh.
  void reset();

  // Internal to Upslope.
  Session(std::shared_ptr<const Variants> model, const SessionOptions& options);
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// A loaded model. Any number of threads may run it at once, and copies share it.
///
/// ```cpp
/// const Model model("model.om");
/// const std::vector<Tensor> outputs = model.run({{"input", zeros({1, 3, 224, 224})}});
/// ```
class Model {
 public:
  /// Opens an .om file, or compiles an ONNX file in memory. Throws `Error` if it cannot.
  ///
  /// `device` is "cpu", "cuda" or "opencl", with an optional number as in "cuda:1". `threads` caps
  /// the threads of each run; 0 sets no cap. `op_file` is a JSON list of the model's custom
  /// operators.
  explicit Model(const std::filesystem::path& path, const std::string& device = "cpu",
                 int threads = 0, const std::filesystem::path& op_file = {});

  /// The name, type and shape of each input that `run` needs.
  std::vector<TensorInfo> inputs() const;
  /// The name, type and shape of each output, in the order in which `run` returns them. Where ranks
  /// or the lengths of sequences depend on the inputs, this describes only one case.
  std::vector<TensorInfo> outputs() const;
  /// The key-value pairs of the original ONNX file's metadata.
  const std::map<std::string, std::string>& metadata() const;

  /// Runs the model on inputs keyed by name, and returns its outputs, on the CPU.
  ///
  /// Inputs are never converted: a wrong name, type or shape throws `Error`. The first run with new
  /// input shapes also makes a plan for them, and so takes longer.
  std::vector<Tensor> run(const std::map<std::string, Tensor>& inputs) const;
  /// The same as `run`, but leaves the outputs on the model's device.
  ///
  /// On a GPU it may return before the work is done, as an operator does. Inputs that are on the
  /// device already are read in place.
  std::vector<Tensor> run_on_device(const std::map<std::string, Tensor>& inputs) const;
  /// Starts a `Session`, which keeps the model alive.
  Session session(const SessionOptions& options = {}) const;

  // Internal to Upslope.
  explicit Model(std::shared_ptr<const Variants> variants) : variants_(std::move(variants)) {}
  const Variants& variants() const { return *variants_; }
  const Executable& executable() const;

 private:
  std::shared_ptr<const Variants> variants_;
};

/// The release of Upslope, such as "0.1.0".
std::string version();

}  // namespace upslope
