#pragma once

#include "api/compile_cache.h"
#include "frontends/onnx/import/import.h"
#include "serving/feed.h"

namespace upslope {

// A copy that is aligned as an .om file must be.
SharedBytes aligned_copy(std::span<const std::byte> bytes);

// The ONNX file of an open model, which compiles that model's variants (variants.h), one at a time.
class OnnxSource {
 public:
  // `path` is empty if the bytes are not a file's. External data is in `folder`.
  OnnxSource(const SharedBytes& file, const Path& path, const Path& folder, ImportOptions options,
             std::optional<CompileCache> cache);

  // Call it once, before the function below.
  Graph compile_first();
  Graph compile_for(const Feed& feed, const Choices& choices) const;

 private:
  // Enough to tell that a file is no longer what it was.
  struct Stamp {
    uint64_t inode = 0;
    int64_t bytes = 0;
    int64_t modified = 0;  // in nanoseconds

    bool operator==(const Stamp&) const = default;
  };
  static Stamp stamp_of(const Path& path);

  std::optional<Graph> load_cached(const std::string& key) const;
  Graph compile(const std::string& key, FunctionRef<Graph(const OnnxModel&)> import) const;
  void release_pages() const;
  void check_files_are_unchanged() const;

  SharedBytes file_;
  Path mapped_path_;  // empty unless `file_` is a mapping of it
  Stamp mapped_stamp_;
  Path folder_;
  std::map<Path, Stamp> external_stamps_;
  ImportOptions options_;
  std::string declarations_;
  std::optional<CompileCache> cache_;
  mutable int stored_count_ = 0;
  std::string key_;  // of the file's content and the options
};

}  // namespace upslope
