#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/error.h"
#include "core/interrupt.h"

namespace upslope {

using Path = std::filesystem::path;

// Read-only bytes, and whatever keeps them alive.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;

  std::string_view text() const {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
};

// Maps a regular file, and reads anything else (a pipe) to its end. The errors do not name the
// path: callers add it with about_file.
SharedBytes map_file(const Path& path);

// Runs `action`, and puts the path in front of any Error.
template <typename Action>
decltype(auto) about_file(const Path& path, Action&& action) {
  return with_context([&] { return path.string(); }, action);
}

// A file that appears under its name whole or not at all. Until commit() it is an unnamed file
// (O_TMPFILE) if the file system has those, so that even a killed process leaves nothing behind.
class AtomicFile {
 public:
  explicit AtomicFile(const Path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();

 private:
  [[noreturn]] void fail_to_write() const;

  std::optional<HeldSignals> held_;  // while the temporary has a name
  Path path_;
  Path temporary_;
  bool has_name_ = false;
  bool is_device_ = false;
  int descriptor_ = -1;
};

// Upslope's folder in the user's cache, which may not exist yet. Empty if there is no home.
Path cache_folder();

}  // namespace upslope
