#include "fuzz/targets.h"

#include <unistd.h>

#include <cstring>
#include <fstream>

#include "acl/acl.h"
#include "api/build.h"
#include "api/model.h"
#include "api/report.h"
#include "atc/convert.h"
#include "cli/arguments.h"
#include "codecs/npz.h"
#include "core/limits.h"
#include "core/text.h"
#include "core/threads.h"
#include "frontends/source.h"
#include "graph/om_header.h"
#include "io/npy.h"
#include "om_generated.h"
#include "upslope/ops.h"

namespace upslope::fuzz {
namespace {

constexpr int64_t kMaxTensorBytes = 256 << 10;
constexpr std::string_view kNetwork = R"(
  input: "x" input_shape { dim: 1 dim: 3 dim: 8 dim: 8 }
  input: "z" input_shape { dim: 1 dim: 4 }
  layer { name: "pool" type: "Pooling" bottom: "x" top: "y" pooling_param { kernel_size: 2 } }
  layer { name: "soft" type: "Softmax" bottom: "z" top: "w" })";

// Stops a model that loops for ever, which is not a bug.
struct TimeIsUp : std::exception {};

Path as_file(const std::string& name, std::string_view content) {
  std::ofstream(scratch(name), std::ios::binary) << content;
  return scratch(name);
}

// Open sizes are 3, and the values are -2 to 4, so that some are indices out of range.
void exercise(const Model& model, size_t seed) {
  to_dot(model);
  std::map<std::string, Tensor> inputs;
  for (const TensorInfo& input : model.inputs()) {
    Shape shape = input.shape;
    for (Dim& size : shape) size = size.is_number() ? size : 3;
    const Tensor ramp = arange(product(shape));
    const Tensor values = seed % 2 == 0 ? remainder(ramp, 2) + 1 : remainder(ramp * 5, 7) - 2;
    inputs[input.name] = reshape(cast(values, input.dtype), shape);
  }
  model.run(inputs);
  summarize(model, {});
}

void compile_and_exercise(const ModelSource& source, size_t seed) {
  constexpr Precision kChoices[] = {Precision::fp32, Precision::fp32, Precision::fp16,
                                    Precision::bf16, Precision::dynamic_int8};
  std::vector<Graph> variants = source.import_variants({});
  for (Graph& graph : variants) {
    if (seed % 7 != 0) graph = build(std::move(graph), kChoices[seed % 5], {}, {}).graph;
  }
  exercise(Model(std::make_shared<Variants>(std::move(variants), cpu_device(), 1)), seed);
}

// Recomputes a mutated file's checksums, so that the checks behind them are reached.
void mend_checksums(std::span<std::byte> file) {
  OmHeader header;
  if (file.size() < sizeof(header)) return;
  std::memcpy(&header, file.data(), sizeof(header));
  const auto rest = file.subspan(sizeof(header));
  const auto graph = rest.first(std::min<size_t>(header.graph_bytes, rest.size()));
  const auto weights = rest.subspan(graph.size());
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(graph.data()), graph.size());
  if (upslope_om::VerifyModelBuffer(verifier)) {
    const auto& blobs = *upslope_om::GetModel(graph.data())->blobs();
    auto* stored = const_cast<uint8_t*>(blobs.Data());
    for (size_t left = blobs.size(); left > 0; --left, stored += sizeof(upslope_om::Blob)) {
      upslope_om::Blob blob;
      std::memcpy(&blob, stored, sizeof(blob));
      if (blob.offset() > weights.size() || blob.bytes() > weights.size() - blob.offset()) continue;
      blob = {blob.offset(), blob.bytes(),
              om_checksum(weights.subspan(blob.offset(), blob.bytes()))};
      std::memcpy(stored, &blob, sizeof(blob));
    }
  }
  header.file_bytes = file.size();
  header.graph_checksum = om_checksum(graph);
  header.header_checksum = checksum_of(header);
  std::memcpy(file.data(), &header, sizeof(header));
}

void destroy(aclmdlDataset* dataset) {
  for (size_t index = 0; index < aclmdlGetDatasetNumBuffers(dataset); ++index) {
    aclDataBuffer* const buffer = aclmdlGetDatasetBuffer(dataset, index);
    aclrtFree(aclGetDataBufferAddr(buffer));
    aclDestroyDataBuffer(buffer);
  }
  aclmdlDestroyDataset(dataset);
}

// Buffers have the sizes that the description gives, as a program's would.
void exercise_through_acl(std::span<const std::byte> file) {
  aclInit(nullptr);
  aclrtSetDevice(0);
  uint32_t id = 0;
  if (aclmdlLoadFromMem(file.data(), file.size(), &id) == ACL_SUCCESS) {
    aclmdlDesc* const desc = aclmdlCreateDesc();
    aclmdlGetDesc(desc, id);
    const auto dataset = [&](auto count, auto size_of) {
      aclmdlDataset* const buffers = aclmdlCreateDataset();
      for (size_t index = 0; index < count(desc); ++index) {
        const size_t size = std::clamp<size_t>(size_of(desc, index), 1, kMaxTensorBytes);
        void* memory = nullptr;
        aclrtMalloc(&memory, size, ACL_MEM_MALLOC_NORMAL_ONLY);
        aclrtMemset(memory, size, 0, size);
        aclmdlAddDatasetBuffer(buffers, aclCreateDataBuffer(memory, size));
      }
      return buffers;
    };
    aclmdlDataset* const inputs = dataset(aclmdlGetNumInputs, aclmdlGetInputSizeByIndex);
    aclmdlDataset* const outputs = dataset(aclmdlGetNumOutputs, aclmdlGetOutputSizeByIndex);
    aclmdlExecute(id, inputs, outputs);
    destroy(inputs);
    destroy(outputs);
    aclmdlDestroyDesc(desc);
    aclmdlUnload(id);
  }
  aclrtResetDevice(0);
  aclFinalize();
}

void fuzz_om(std::string_view input) {
  std::string file(input);
  const auto bytes = std::as_writable_bytes(std::span(file));
  mend_checksums(bytes);
  const Model model = open_bytes(bytes, 1);
  exercise_through_acl(bytes);
  exercise(model, 0);
  exercise(model, 1);
}

void fuzz_onnx(std::string_view input) {
  // A file that starts otherwise could go to another framework's converter, which is not ours.
  if (!input.starts_with('\x08')) return;
  compile_and_exercise(ModelSource(as_file("m.onnx", input), {}, false), input.size());
}

// The .prototxt, a zero byte, and the .caffemodel.
void fuzz_caffe(std::string_view input) {
  const size_t end = std::min(input.find('\0'), input.size());
  const ModelSource source(as_file("m.prototxt", input.substr(0, end)),
                           end < input.size() ? as_file("m.caffemodel", input.substr(end + 1)) : "",
                           false);
  if (source.format() == ModelFormat::caffe) compile_and_exercise(source, input.size());
}

void fuzz_npy(std::string_view input) {
  const Path file = as_file("x.npy", input);
  if (!input.starts_with("PK")) return write_npy(read_npy(file), "/dev/null");
  for (const auto& [name, array] : read_npz(file)) cast(array, DType::float32);
}

void convert_and_exercise(atc::Flags flags) {
  flags["model"] = as_file("net.prototxt", kNetwork);
  flags["output"] = scratch("net");
  exercise(Model(atc::convert(flags).output), 0);
}

void fuzz_aipp(std::string_view input) {
  atc::Flags flags{{"insert_op_conf", as_file("aipp.cfg", input)}};
  if (input.size() % 4 == 0)
    flags.insert({{"input_shape", "x:1,3,-1,-1"}, {"dynamic_image_size", "4,4;8,6"}});
  convert_and_exercise(flags);
}

// A line for each flag. The first is the value of upslope's own --shape, if it is not empty.
void fuzz_flags(std::string_view input) {
  const std::vector<std::string_view> values = split_lines(input);
  if (!values.empty() && !values[0].empty()) {
    CompileOptions options;
    CLI::App app;
    cli::add_shape_option(app, options.shapes, "");
    try {
      app.parse(std::vector<std::string>{std::string(values[0]), "--shape"});
    } catch (const CLI::ParseError&) {
      return;
    }
    compile(as_file("net.prototxt", kNetwork), scratch("net.om"), options);
    return exercise(Model(scratch("net.om")), 0);
  }
  atc::Flags flags;
  size_t line = 0;
  for (const char* name :
       {"input_shape", "input_shape_range", "dynamic_batch_size", "dynamic_image_size",
        "dynamic_dims", "input_format", "out_nodes", "output_type", "input_fp16_nodes"}) {
    ++line;
    if (line < values.size() && !values[line].empty()) flags[name] = values[line];
  }
  convert_and_exercise(flags);
}

}  // namespace

Path scratch(const std::string& name) {
  static const struct Folder {
    Path path = std::filesystem::temp_directory_path() / fmt::format("upslope-fuzz-{}", getpid());
    Folder() { std::filesystem::create_directories(path); }
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
  } folder;
  return folder.path / name;
}

void run_target(const std::string& name, std::string_view input) {
  static const std::map<std::string, void (*)(std::string_view)> targets = {
      {"om", fuzz_om},   {"onnx", fuzz_onnx}, {"caffe", fuzz_caffe},
      {"npy", fuzz_npy}, {"aipp", fuzz_aipp}, {"flags", fuzz_flags}};
  const int64_t usual_limit = std::exchange(max_tensor_bytes, kMaxTensorBytes);
  const ThreadLimit limit(1);
  static int checks = 0;
  checks = 0;
  const InterruptScope deadline([] {
    if (++checks > 5) throw TimeIsUp();
  });
  try {
    targets.at(name)(input);
  } catch (const Error&) {     // NOLINT(bugprone-empty-catch): a refusal is a right answer
  } catch (const TimeIsUp&) {  // NOLINT(bugprone-empty-catch)
  }
  max_tensor_bytes = usual_limit;
}

}  // namespace upslope::fuzz
