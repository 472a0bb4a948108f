#include "api/model.h"

#include "api/build.h"
#include "api/onnx_source.h"
#include "ascend/model_path.h"
#include "compiler/padding/padding.h"
#include "core/threads.h"
#include "frontends/source.h"
#include "graph/om_file.h"
#include "io/op_file.h"
#include "serving/om_model.h"

namespace upslope {
namespace {

Device& device_for(const OpenOptions& options) {
  check_thread_cap(options.threads);
  return find_device(options.device);
}

Model open_file(const SharedBytes& file, const Path& path, Device& device,
                const OpenOptions& options) {
  const ThreadLimit limit(options.threads);
  const ImportOptions& import = options.import;
  if (is_om(file, path)) {
    if (!import.sizes.empty() || !import.denoted_sizes.empty() || !import.weights.empty())
      fail("the sizes and weights of an .om file cannot be replaced; open its ONNX file instead");
    return open_om(file, device, options.threads, import.custom_operators);
  }
  if (format_of(file, path) != ModelFormat::onnx)
    fail("only .om and ONNX files can be opened; compile this one first");
  const auto source = std::make_shared<OnnxSource>(
      file, path, options.data_folder.empty() ? path.parent_path() : options.data_folder, import,
      options.uses_cache ? CompileCache::open() : std::nullopt);
  std::vector<Graph> graphs;
  graphs.push_back(source->compile_first());
  return Model(std::make_shared<Variants>(std::move(graphs), device, options.threads,
                                          std::bind_front(&OnnxSource::compile_for, source)));
}

}  // namespace

Model open_model(const Path& path, const OpenOptions& options) {
  Device& device = device_for(options);
  const Path file = file_to_load(path);
  return about_file(file, [&] { return open_file(map_file(file), file, device, options); });
}

Model open_model(const SharedBytes& file, const OpenOptions& options) {
  return open_file(looks_like_om(file) ? aligned_copy(file.bytes) : file, {}, device_for(options),
                   options);
}

Model open_bytes(std::span<const std::byte> bytes, int threads) {
  return open_file(aligned_copy(bytes), {}, cpu_device(), {.threads = threads});
}

std::string compile(const Path& model, const Path& output, const CompileOptions& options) {
  const Precision precision = precision_named(options.precision);
  if (!options.optimize && precision != Precision::fp32)
    fail("{} needs the compiler's passes; leave them on", options.precision);
  if (!options.optimize && options.zero_padding)
    fail("zeroing the padding needs the compiler's passes; leave them on");
  check_output_path(model, output);
  const Calibration calibration = calibration_of(options);
  const ImportOptions import{options.shapes, load_op_file(options.op_file)};
  std::vector<Graph> variants;
  std::string report;
  about_file(model, [&] {
    variants = ModelSource(model, options.weight, options.shows_log).import_variants(import);
    if (variants.size() > 1 && calibration.has_samples())
      fail(
          "its ranks depend on its sizes, so samples cannot calibrate it; fix the sizes with "
          "--shape or shapes=");
    for (size_t i = 0; options.optimize && i < variants.size(); ++i) {
      Build built = build(std::move(variants[i]), precision, calibration, import.custom_operators);
      variants[i] = options.zero_padding ? zero_padding(built.graph) : std::move(built.graph);
      report += built.report;
    }
  });
  write_om(variants, output);
  return report;
}

void check_output_path(const Path& model, const Path& output) {
  std::error_code ignored;
  if (std::filesystem::equivalent(model, output, ignored)) {
    fail("{}: the output would replace the model; give it another name", output.string());
  }
  if (const Path ours = our_file_for(output); ours != output) {
    fail(
        "{}: this is Huawei's file, which a board needs; write to {}, which is loaded in its place",
        output.string(), ours.string());
  }
}

Model::Model(const Path& path, const std::string& device, int threads, const Path& op_file)
    : Model(open_model(path, {.device = device,
                              .threads = threads,
                              .import = {.custom_operators = load_op_file(op_file)}})) {}

}  // namespace upslope
