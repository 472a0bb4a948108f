// Reads what a launch must agree with from a cubin or from PTX.
#pragma once

#include <elf.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

namespace stand_in {

struct KernelImage {
  bool is_ptx = false;
  int architecture = 0;  // 0 if it is neither a cubin nor PTX
  int ptx_version = 0;   // 88 is 8.8
  unsigned max_threads = 1024;
  size_t shared_bytes = 0;
  std::vector<size_t> parameter_sizes;
};

template <typename T>
T read_at(const char* bytes, size_t offset = 0) {
  T value;
  std::memcpy(&value, bytes + offset, sizeof(value));
  return value;
}

// Each record has a format, an attribute, and two bytes that for format 4 give the size of its
// data.
inline void read_attributes(std::string_view records, KernelImage& image) {
  constexpr char kMaxThreads = 0x05;
  constexpr char kParameter = 0x17;
  for (size_t at = 0; at < records.size();) {
    const char* const data = &records[at] + 4;
    if (records[at + 1] == kMaxThreads) image.max_threads = read_at<uint32_t>(data);
    if (records[at + 1] == kParameter) {
      const size_t ordinal = read_at<uint16_t>(data, 4);
      image.parameter_sizes.resize(std::max(image.parameter_sizes.size(), ordinal + 1));
      image.parameter_sizes[ordinal] = read_at<uint32_t>(data, 8) >> 18;
    }
    at += 4 + (records[at] == 4 ? read_at<uint16_t>(&records[at], 2) : 0);
  }
}

inline KernelImage read_cubin(const char* file) {
  const auto header = read_at<Elf64_Ehdr>(file);
  const auto section = [&](size_t index) {
    return read_at<Elf64_Shdr>(file, header.e_shoff + index * header.e_shentsize);
  };
  const int shift = header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0;
  KernelImage image{.architecture = static_cast<int>(header.e_flags >> shift & 0xff)};
  for (size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr each = section(index);
    const std::string_view name = file + section(header.e_shstrndx).sh_offset + each.sh_name;
    if (name == ".nv.shared.run") image.shared_bytes = each.sh_size;
    if (name == ".nv.info.run") read_attributes({file + each.sh_offset, each.sh_size}, image);
  }
  return image;
}

inline KernelImage read_ptx(std::string_view text) {
  KernelImage image{.is_ptx = true};
  const auto after = [&](std::string_view word, size_t from = 0) {
    const size_t at = text.find(word, from);
    return at == std::string_view::npos ? 0 : std::strtod(text.data() + at + word.size(), nullptr);
  };
  const size_t entry = text.find(".entry run(");
  if (entry == std::string_view::npos) return image;
  image.architecture = static_cast<int>(after(".target sm_"));
  image.ptx_version = static_cast<int>(std::lround(10 * after(".version ")));
  image.max_threads = static_cast<unsigned>(after(".maxntid "));
  const size_t end = text.find(')', entry);
  for (size_t at = text.find("run_param_", entry); at < end; at = text.find("run_param_", at + 1)) {
    const bool is_array = text.find('[', at) < text.find('\n', at);
    image.parameter_sizes.push_back(is_array ? static_cast<size_t>(after("[", at)) : sizeof(void*));
  }
  for (size_t at = 0; (at = text.find("\t.shared ", at + 1)) != std::string_view::npos;)
    image.shared_bytes += static_cast<size_t>(after("[", at));
  return image;
}

inline KernelImage read_image(const void* image) {
  const auto* const bytes = static_cast<const char*>(image);
  return std::strncmp(bytes, ELFMAG, SELFMAG) == 0 ? read_cubin(bytes) : read_ptx(bytes);
}

}  // namespace stand_in
