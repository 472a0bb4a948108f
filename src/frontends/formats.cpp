#include "frontends/formats.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>

#include "io/file_kind.h"

namespace upslope {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kFromTorch =
    "  torch.export.save(torch.export.export(model.eval(), (example,)), \"model.pt2\")";
constexpr std::string_view kFromKeras = "  keras.models.load_model(path).export(\"saved_model\")";
constexpr std::string_view kFromMindSpore =
    "  mindspore.export(net, example, file_name=\"model\", file_format=\"MINDIR\")";

// `first` (which may be empty) and `last` are the lines of Python to show.
[[noreturn]] void refuse(std::string_view what, std::string_view first, std::string_view last) {
  fail("this is {}. Export a model from it:\n{}{}{}", what, first, first.empty() ? "" : "\n", last);
}

bool has(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

[[noreturn]] void refuse_pickle(std::string_view start) {
  if (has(start, "_modules")) {
    refuse("a pickled PyTorch model, and loading one can run code",
           "  model = torch.load(path, weights_only=False)  # only if you trust it", kFromTorch);
  }
  refuse("a Python pickle, such as a PyTorch state dict or checkpoint: weights with no graph",
         "  model.load_state_dict(torch.load(path))", kFromTorch);
}

// The names of a zip archive's members are listed at its end.
ModelFormat format_of_archive(const SharedBytes& file) {
  constexpr size_t kSearchedBytes = size_t{4} << 20;
  const std::string_view text = file.text();
  const std::string_view end = text.substr(text.size() - std::min(text.size(), kSearchedBytes));
  if (has(end, "/archive_format") || has(end, "serialized_exported_program.json"))
    return ModelFormat::torch;
  if (has(end, "/constants.pkl")) {
    refuse("a TorchScript model", "  # in a PyTorch that still has torch.jit.load",
           "  torch.onnx.export(torch.jit.load(path), (example,), \"model.onnx\", dynamo=False)");
  }
  if (has(end, "/data.pkl")) refuse_pickle(text.substr(0, kSearchedBytes));
  if (has(end, "model.weights.h5")) refuse("a Keras file", "", kFromKeras);
  fail_wrong_kind(file, "a model");
}

// A TensorFlow GraphDef is a list of nodes (field 1, tag 0x0A). Each starts with a name (0x0A) and
// an operator (0x12).
bool is_graph_def(std::string_view text) {
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(text.data()),
                                            static_cast<int>(std::min<size_t>(text.size(), 4096)));
  uint32_t length = 0;
  return in.ReadTag() == 0x0A && in.ReadVarint32(&length) && in.ReadTag() == 0x0A &&
         in.ReadVarint32(&length) && in.Skip(static_cast<int>(length)) && in.ReadTag() == 0x12;
}

bool is_caffe_text(const SharedBytes& file, const Path& path) {
  if (path.extension() == ".prototxt") return true;
  const std::string_view start = file.text().substr(0, size_t{1} << 16);
  return describe_content(file) == "a text file" && has(start, "layer") && has(start, "bottom");
}

}  // namespace

ModelFormat format_of(const SharedBytes& file, const Path& path) {
  const std::string_view text = file.text();
  const std::string extension = path.extension().string();
  // Both protobufs start with a version in field 1: 1 in a SavedModel, the IR version in ONNX.
  if (text.starts_with("\x08\x01\x12") && !has(extension, "onnx")) return ModelFormat::saved_model;
  if (text.starts_with('\x08')) return ModelFormat::onnx;
  if (text.starts_with("PK\x03\x04")) return format_of_archive(file);
  if (text.starts_with('\x0A') && has(text.substr(0, 32), "\x12\x09MindSpore"))
    return ModelFormat::mindir;
  // Pickle protocols 2, 4 and 5.
  if (text.starts_with("\x80\x02") || text.starts_with("\x80\x04\x95") ||
      text.starts_with("\x80\x05\x95"))
    refuse_pickle(text.substr(0, size_t{1} << 20));
  if (text.starts_with("\x89HDF\r\n")) refuse("an HDF5 file, as Keras writes", "", kFromKeras);
  // An 8-byte length, then JSON.
  if (text.size() > 10 && text.substr(4).starts_with("\0\0\0\0{\""sv)) {
    refuse("a safetensors file: weights with no graph",
           "  model.load_state_dict(safetensors.torch.load_file(path))", kFromTorch);
  }
  if (extension == ".air") refuse("an AIR file, which only Huawei's atc reads", "", kFromMindSpore);
  if (extension == ".caffemodel")
    fail("these are Caffe weights; give the .prototxt as the model, and this file as --weight");
  // The eight bytes are the magic number that ends a checkpoint's .index file.
  if (text.starts_with("model_checkpoint_path") ||
      text.ends_with("\x57\xFB\x80\x8B\x24\x75\x47\xDB") || extension.starts_with(".data-") ||
      extension == ".meta") {
    refuse("part of a TensorFlow checkpoint", "  tf.train.Checkpoint(model).restore(path)",
           "  tf.saved_model.save(model, \"saved_model\")");
  }
  if (extension == ".ckpt") {
    refuse("a checkpoint, as MindSpore writes: weights with no graph",
           "  mindspore.load_checkpoint(path, net)", kFromMindSpore);
  }
  if (is_caffe_text(file, path)) return ModelFormat::caffe;
  return is_graph_def(text) ? ModelFormat::frozen_graph : ModelFormat::onnx;
}

}  // namespace upslope
