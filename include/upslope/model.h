#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "upslope/tensor.h"

namespace upslope {

class Executable;

struct CompileOptions {
  // Replaces the shapes of these inputs; -1 stands for any size.
  std::map<std::string, Ints> shapes;
  // Or "fp16", "bf16", "int8" or "int8-dynamic".
  std::string precision = "fp32";
  // False turns the compiler's passes off.
  bool optimize = true;
  // A JSON list of custom operators; see upslope/custom_op.h.
  std::filesystem::path op_file;
  // A Caffe model's .caffemodel.
  std::filesystem::path weight;
  // Lets another framework's converter print to standard error.
  bool shows_log = false;
  // The samples that int8 needs: a folder of images, .npy or .npz files, or a JSON file of
  // settings.
  std::filesystem::path calibration;
  // More of them, by input name.
  std::vector<std::map<std::string, Tensor>> samples;
};

// Compiles an ONNX, TensorFlow, PyTorch, Caffe or MindSpore model to an .om file. If it fails, an
// earlier file at `output` stays whole. With samples, it returns a report of the error against
// fp32.
std::string compile(const std::filesystem::path& model, const std::filesystem::path& output,
                    const CompileOptions& options = {});

struct TensorInfo {
  std::string name;
  DType dtype = DType::float32;
  Shape shape;
};

// A loaded model. Any number of threads may run it at once, and copies share it.
class Model {
 public:
  // Opens an .om file, or compiles an ONNX file in memory. `threads` caps each run; with 0, a run
  // may use every CPU that the process may. `op_file` lists the model's custom operators.
  explicit Model(const std::filesystem::path& path, const std::string& device = "cpu",
                 int threads = 0, const std::filesystem::path& op_file = {});

  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;
  const std::map<std::string, std::string>& metadata() const;

  // Returns the outputs in the order of outputs().
  std::vector<Tensor> run(const std::map<std::string, Tensor>& inputs) const;

  // Internal to Upslope.
  explicit Model(std::shared_ptr<const Executable> executable)
      : executable_(std::move(executable)) {}
  const Executable& executable() const { return *executable_; }

 private:
  std::shared_ptr<const Executable> executable_;
};

// The release of Upslope, such as "0.1.0".
std::string version();

}  // namespace upslope
