#include "core/file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>
#include <system_error>
#include <vector>

namespace upslope {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

SharedBytes read_to_end(int descriptor) {
  // /dev/zero has no end.
  constexpr size_t kMaxBytes = size_t{2} << 30;
  auto bytes = std::make_shared<std::vector<std::byte>>();
  std::array<std::byte, 1 << 16> chunk{};
  for (;;) {
    check_interrupt();
    const ssize_t count = read(descriptor, chunk.data(), chunk.size());
    if (count == 0) return {*bytes, bytes};
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot read it: {}", last_error());
    if (bytes->size() + count > kMaxBytes)
      fail("it streams more than the limit of 2 GiB; save it to a file first");
    bytes->insert(bytes->end(), chunk.begin(), chunk.begin() + count);
  }
}

// Follows symbolic links, even dangling ones, so that writing replaces the target and not the link.
Path resolve_links(const Path& path) {
  std::error_code error;
  if (!std::filesystem::is_symlink(path, error)) return path;
  if (std::filesystem::status(path, error).type() == std::filesystem::file_type::not_found) {
    const Path target = std::filesystem::read_symlink(path, error);
    return error ? path : resolve_links(path.parent_path() / target);
  }
  const Path resolved = std::filesystem::canonical(path, error);
  return error ? path : resolved;
}

// Gives the new file the owner, group, access list and mode of the one that it replaces, as far as
// this user and file system allow. What is refused leaves the new file more private, never less.
void copy_permissions(const Path& old_file, int descriptor) {
  struct stat old{};
  if (stat(old_file.c_str(), &old) != 0) return;
  const bool keeps_group = fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
                           fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::vector<char> list(XATTR_SIZE_MAX);
  const ssize_t size = getxattr(old_file.c_str(), kAccessList, list.data(), list.size());
  fremovexattr(descriptor, kAccessList);  // the folder's default
  const bool keeps_all =
      keeps_group && (size <= 0 || fsetxattr(descriptor, kAccessList, list.data(), size, 0) == 0);
  // Otherwise the group's bits would apply to other people, so they get only what everyone has.
  const mode_t group = keeps_all ? S_IRWXG : (old.st_mode & S_IRWXO) << 3;
  fchmod(descriptor, old.st_mode & (S_IRWXU | group | S_IRWXO));
}

}  // namespace

SharedBytes map_file(const Path& path) {
  int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 && errno == ENOENT) fail("no such file");
  if (descriptor < 0) fail("cannot open it: {}", last_error());
  const std::shared_ptr<int> closer(&descriptor, [](const int* opened) { close(*opened); });

  struct stat status{};
  if (fstat(descriptor, &status) != 0) fail("cannot read it: {}", last_error());
  if (S_ISDIR(status.st_mode)) fail("it is a folder, not a file");
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return read_to_end(descriptor);

  const auto size = static_cast<size_t>(status.st_size);
  void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (memory == MAP_FAILED && errno == ENOMEM) fail_out_of_memory("cannot map its {} bytes", size);
  if (memory == MAP_FAILED) fail("cannot map it into memory: {}", last_error());
  return {{static_cast<const std::byte*>(memory), size},
          std::shared_ptr<void>(memory, [size](void* mapped) { munmap(mapped, size); })};
}

AtomicFile::AtomicFile(const Path& path) : path_(resolve_links(path)) {
  std::error_code ignored;
  const auto status = std::filesystem::status(path_, ignored);
  if (is_directory(status)) fail("cannot write {}: it is a folder", path_.string());
  const Path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  if (!std::filesystem::exists(folder, ignored)) {
    fail("cannot write {}: there is no folder {}", path_.string(), folder.string());
  }
  temporary_ = folder / fmt::format(".upslope-{}-{:08x}.tmp", getpid(), std::random_device()());

  is_device_ = is_other(status);  // /dev/null must be written to, not replaced
  if (is_device_) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    const mode_t mode = exists(status) ? 0600 : 0666;  // until commit() copies the old one
    if (access("/proc/self/fd", X_OK) == 0) {
      descriptor_ = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    }
    if (descriptor_ < 0) {
      held_.emplace();
      descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
      has_name_ = true;
    }
  }
  if (descriptor_ < 0) fail_to_write();
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (has_name_) unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write();
    bytes = bytes.subspan(count);
  }
}

void AtomicFile::commit() {
  if (is_device_) return;
  copy_permissions(path_, descriptor_);
  if (fsync(descriptor_) != 0) fail_to_write();
  check_interrupt();
  if (!has_name_) {
    held_.emplace();
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      fail_to_write();
    }
    has_name_ = true;
  }
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail_to_write();
  has_name_ = false;
}

void AtomicFile::fail_to_write() const {
  const std::string cause = last_error();
  fail("cannot write {}: {}", path_.string(), cause);
}

Path cache_folder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache != '\0') return std::filesystem::absolute(cache) / "upslope";
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != '\0' ? Path(home) / ".cache" / "upslope" : Path();
}

}  // namespace upslope
