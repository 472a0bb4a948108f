#include "api/onnx_source.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "compiler/passes.h"
#include "core/digest.h"
#include "core/host_memory.h"
#include "runtime/executable.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// In the origin of a cached graph, this and a file's name give the digest of that external data.
constexpr std::string_view kExternalPrefix = "external data:";
// There too, this holds OnnxModel::declarations(), so that a feed can be matched with a cached
// variant, or refused, without parsing the whole file.
constexpr const char* kDeclarations = "declarations";
// Each entry has all the weights, and data may call for any number of variants.
constexpr int kMaxCachedVariants = 8;
// A smaller file is copied, so that the user may overwrite it while the model is open.
constexpr size_t kMinMappedBytes = size_t{4} << 20;

// Each name comes with its length, so that no two lists read the same.
std::string key_part(const std::string& name, const std::string& value) {
  return fmt::format("{}:{}={};", name.size(), name, value);
}

std::string key_of(const TensorType& type) { return fmt::format("{}{}", type.dtype, type.shape); }

std::string key_of(const ImportOptions& options) {
  std::string key;
  for (const auto& [name, size] : options.sizes)
    key += key_part("size " + name, std::to_string(size));
  for (const auto& [name, size] : options.denoted_sizes)
    key += key_part("denoted " + name, std::to_string(size));
  for (const auto& [name, weight] : options.weights)
    key += key_part("weight " + name,
                    key_of(type_of(weight)) + digest_of(bytes_of(contiguous(weight))));
  return key;
}

}  // namespace

SharedBytes aligned_copy(std::span<const std::byte> bytes) {
  const Tensor copy = from_bytes(bytes, {std::ssize(bytes)}, DType::uint8);
  return {bytes_of(copy), copy.impl().storage};
}

OnnxSource::OnnxSource(const SharedBytes& file, const Path& path, const Path& folder,
                       ImportOptions options, std::optional<CompileCache> cache)
    : file_(file), options_(std::move(options)), cache_(std::move(cache)) {
  if (cache_) key_ = digest_of(file.bytes) + key_of(options_);
  std::error_code error;
  folder_ = std::filesystem::absolute(folder / ".", error).parent_path();
  if (!std::filesystem::is_regular_file(path, error)) return;
  if (file.bytes.size() < kMinMappedBytes) {
    file_ = aligned_copy(file.bytes);
    return;
  }
  mapped_path_ = std::filesystem::absolute(path, error);
  mapped_stamp_ = stamp_of(path);
}

// The mapping outlives the file's name, and takes no memory until another variant is needed.
void OnnxSource::release_pages() const {
  if (!mapped_path_.empty())
    madvise(const_cast<std::byte*>(file_.bytes.data()), file_.bytes.size(), MADV_DONTNEED);
}

OnnxSource::Stamp OnnxSource::stamp_of(const Path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return {};
  return {status.st_ino, status.st_size,
          status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

void OnnxSource::check_files_are_unchanged() const {
  const auto refuse = [](const Path& path) {
    fail(
        "these inputs need the model to be compiled again, but {} has changed since it was opened; "
        "open it again",
        path.string());
  };
  const Stamp now = stamp_of(mapped_path_);
  if (now.inode == mapped_stamp_.inode && now != mapped_stamp_) refuse(mapped_path_);
  for (const auto& [path, stamp] : external_stamps_) {
    if (stamp_of(path) != stamp) refuse(path);
  }
}

// The key cannot cover external data, since only the parsed model names its files.
std::optional<Graph> OnnxSource::load_cached(const std::string& key) const {
  std::optional<Graph> graph = cache_ ? cache_->load(key) : std::nullopt;
  if (!graph) return std::nullopt;
  for (const auto& [entry, digest] : graph->origin) {
    if (!entry.starts_with(kExternalPrefix)) continue;
    const Path path = folder_ / entry.substr(kExternalPrefix.size());
    std::error_code error;
    if (!std::filesystem::is_regular_file(path, error) || digest_of(map_file(path).bytes) != digest)
      return std::nullopt;
  }
  return graph;
}

Graph OnnxSource::compile(const std::string& key,
                          FunctionRef<Graph(const OnnxModel&)> import) const {
  Graph graph;
  {  // The parsed file is freed as soon as the passes have no more use for its weights.
    const OnnxModel model(file_, folder_, options_);
    release_pages();
    graph = import(model);
    for (const auto& [path, data] : model.external_files())
      graph.origin[std::string(kExternalPrefix) + path.lexically_relative(folder_).string()] =
          cache_ ? digest_of(data.bytes) : "";
  }
  graph = optimize(std::move(graph));
  if (cache_ && stored_count_++ < kMaxCachedVariants) {
    cache_->store(key, graph);
    // The mapped file holds only what runs need, and other processes share it.
    if (std::optional<Graph> mapped = cache_->load(key); mapped && mapped->origin == graph.origin)
      graph = *std::move(mapped);
    trim_host_memory();
  }
  bind_custom_operators(graph, options_.custom_operators);
  return graph;
}

Graph OnnxSource::compile_first() {
  std::optional<Graph> graph = load_cached(key_);
  if (!graph) {
    graph = compile(key_, [&](const OnnxModel& model) {
      for (const auto& [path, data] : model.external_files())
        external_stamps_[path] = stamp_of(path);
      Graph imported = model.import_or_outline();
      imported.origin[kDeclarations] = model.declarations();
      return imported;
    });
  }
  release_pages();
  declarations_ = graph->origin[kDeclarations];
  graph->origin.erase(kDeclarations);
  for (const auto& [entry, digest] : graph->origin) {
    if (!entry.starts_with(kExternalPrefix)) continue;
    const Path path = folder_ / entry.substr(kExternalPrefix.size());
    external_stamps_.try_emplace(path, stamp_of(path));
  }
  return *std::move(graph);
}

Graph OnnxSource::compile_for(const Feed& feed, const Choices& choices) const {
  FeedTypes types;
  for (const auto& [name, tensor] : feed) types[name] = type_of(tensor);

  // A feed that is simply wrong is refused before any work is spent on it.
  const Graph outline =
      OnnxModel({std::as_bytes(std::span(declarations_)), nullptr}, {}, options_).outline(types);
  TensorTypes ordered;
  for (const Tensor& input : in_graph_order(outline, feed)) ordered.push_back(type_of(input));
  bind_sizes(outline, ordered);

  std::string key = key_ + "variant";
  for (const ValueId id : outline.inputs)
    key += key_part("input " + outline.values[id].name, key_of(outline.values[id].type));
  for (const auto& [name, answer] : choices) key += key_part("choice " + name, answer ? "1" : "0");
  check_files_are_unchanged();
  // The import may have fixed sizes that the outline leaves open.
  if (std::optional<Graph> cached = load_cached(key); cached && takes(*cached, feed))
    return *std::move(cached);
  return compile(key, [&](const OnnxModel& model) { return model.import_for(types, choices); });
}

}  // namespace upslope
