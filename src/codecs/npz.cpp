#include "codecs/npz.h"

#include <minizip/unzip.h>

#include <cstring>

#include "core/error.h"
#include "io/file_kind.h"
#include "io/npy.h"

namespace upslope {

std::map<std::string, Tensor> read_npz(const Path& path) {
  return about_file(path, [&] {
    const std::unique_ptr<void, int (*)(unzFile)> zip(unzOpen64(path.c_str()), unzClose);
    if (!zip) fail_wrong_kind(map_file(path), "a whole .npz file");
    std::map<std::string, Tensor> arrays;
    for (int status = unzGoToFirstFile(zip.get()); status == UNZ_OK;
         status = unzGoToNextFile(zip.get())) {
      char name[1024] = {};
      unzGetCurrentFileInfo64(zip.get(), nullptr, name, sizeof(name) - 1, nullptr, 0, nullptr, 0);
      const auto content = std::make_shared<std::string>();
      int count = unzOpenCurrentFile(zip.get());
      for (char piece[1 << 16];
           count >= 0 && (count = unzReadCurrentFile(zip.get(), piece, sizeof(piece))) > 0;) {
        content->append(piece, count);
      }
      if (count < 0 || unzCloseCurrentFile(zip.get()) != UNZ_OK)
        fail("'{}' in it is damaged", name);
      const std::string_view stem(
          name, std::strlen(name) - (std::string_view(name).ends_with(".npy") ? 4 : 0));
      arrays.emplace(stem, parse_npy({std::as_bytes(std::span(*content)), content}));
    }
    return arrays;
  });
}

}  // namespace upslope
