#include "ascend/usage.h"

#include <glob.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>

#include "core/file.h"
#include "core/text.h"

namespace upslope::acl {
namespace {

constexpr const char* kRecordName = "upslope-acl-usage";

// The file has one for each board. A forked child has its parent's file open too, hence the pid.
struct Entry {
  int64_t pid;
  uint64_t bytes;
};

}  // namespace

UsageRecord::UsageRecord() : descriptor_(memfd_create(kRecordName, MFD_CLOEXEC)) {}

void UsageRecord::publish(int board, size_t bytes) const {
  const Entry entry{getpid(), bytes};
  // If this fails, npu-smi just does not list the process.
  [[maybe_unused]] const ssize_t written =
      pwrite(descriptor_, &entry, sizeof(entry), board * sizeof(entry));
}

std::vector<ProcessUsage> find_usage() {
  std::vector<ProcessUsage> found;
  glob_t links{};
  if (glob("/proc/[0-9]*/fd/*", 0, nullptr, &links) != 0) return found;
  for (const Path link : std::span(links.gl_pathv, links.gl_pathc)) {
    std::error_code closed;
    if (!std::filesystem::read_symlink(link, closed)
             .string()
             .starts_with(fmt::format("/memfd:{}", kRecordName)))
      continue;
    const Path process = link.parent_path().parent_path();
    ProcessUsage usage{parse_number<int>(process.filename().string()).value_or(0)};
    std::getline(std::ifstream(process / "comm"), usage.name);
    std::ifstream record(link, std::ios::binary);
    for (Entry entry{}; record.read(reinterpret_cast<char*>(&entry), sizeof(entry));
         ++usage.board) {
      usage.bytes = entry.bytes;
      if (entry.pid == usage.pid && entry.bytes > 0) found.push_back(usage);
    }
  }
  globfree(&links);
  return found;
}

}  // namespace upslope::acl
