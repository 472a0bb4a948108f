// Reads the settings of a calibration: the JSON file that docs/precision.md describes.
#include <algorithm>

#include "api/calibration.h"
#include "core/text.h"
#include "io/json.h"
#include "io/text_file.h"

namespace upslope {
namespace {

using Json = nlohmann::json;

bool is_sample_name(const Path& path) {
  const std::string extension = to_lower(path.extension().string());
  return extension == ".npy" || extension == ".npz" || has_image_name(path);
}

std::vector<Path> find_samples(const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored))
    fail("{}: there is no such file or folder of samples", path.string());
  std::vector<Path> files = find_files(path, is_sample_name);
  if (files.empty())
    fail("{}: the folder has no images, .npy or .npz files to calibrate with", path.string());
  return files;
}

// Calls the reader of each of the object's keys.
void read_keys(const Json& object,
               const std::map<std::string, FunctionRef<void(const Json&)>>& readers) {
  if (!object.is_object()) fail("it must be a JSON object");
  for (const auto& [key, value] : object.items()) {
    if (!readers.contains(key)) {
      std::vector<std::string> known;
      known.reserve(readers.size());
      for (const auto& reader : readers) known.push_back(reader.first);
      fail("the key '{}' is unknown; the keys are: {}", key, join(known));
    }
    try {
      with_context([&, &key = key] { return key; },
                   [&, &key = key, &value = value] { readers.at(key)(value); });
    } catch (const Json::exception&) {
      fail("{}: {} is the wrong kind of value", key,
           value.is_structured() ? std::string("this ") + value.type_name()
                                 : value.dump(-1, ' ', false, Json::error_handler_t::replace));
    }
  }
}

// For a setting that must be one of two words.
bool is_second(const Json& value, std::string_view first, std::string_view second) {
  const std::string word = to_lower(trim(value.get<std::string>()));
  if (word != first && word != second) fail("'{}' is not '{}' or '{}'", word, first, second);
  return word == second;
}

template <typename T>
std::vector<T> one_or_more(const Json& value) {
  return value.is_array() ? value.get<std::vector<T>>() : std::vector<T>{value.get<T>()};
}

int64_t image_side(const Json& value, int64_t lowest) {
  if (!value.is_number_integer() || value < lowest || value > 16384)
    fail("it must be a whole number from {} to 16384", lowest);
  return value.get<int64_t>();
}

void read_preprocessing(const Json& object, ImageOptions& images) {
  read_keys(object, {{"bgr", [&](const Json& value) { images.bgr = value.get<bool>(); }},
                     {"crop", [&](const Json& value) { images.crop = image_side(value, 1); }},
                     {"resize", [&](const Json& value) { images.resize = image_side(value, 0); }},
                     {"mean", [&](const Json& value) { images.mean = one_or_more<float>(value); }},
                     {"std", [&](const Json& value) { images.std = one_or_more<float>(value); }},
                     {"interpolation", [&](const Json& value) {
                        images.interpolation = is_second(value, "bilinear", "bicubic")
                                                   ? Interpolation::bicubic
                                                   : Interpolation::bilinear;
                      }}});
}

Calibration read_settings(const Path& path) {
  Calibration calibration;
  bool is_minmax = false;
  read_keys(
      parse_json(decode_text(map_file(path))),
      {{"samples",
        [&](const Json& value) {
          for (const std::string& name : one_or_more<std::string>(value))
            std::ranges::copy(find_samples(path.parent_path() / name),
                              std::back_inserter(calibration.files));
        }},
       {"preprocessing", [&](const Json& value) { read_preprocessing(value, calibration.images); }},
       {"method", [&](const Json& value) { is_minmax = is_second(value, "percentile", "minmax"); }},
       {"percentile",
        [&](const Json& value) {
          calibration.percentile = value.get<double>();
          if (calibration.percentile < 90 || calibration.percentile > 100)
            fail("it must be from 90 to 100");
        }},
       {"float_layers", [&](const Json& value) {
          for (const std::string& name : one_or_more<std::string>(value))
            calibration.float_layers.insert(name);
        }}});
  if (is_minmax) calibration.percentile = 100;
  return calibration;
}

}  // namespace

Calibration read_calibration(const Path& path) {
  if (path.empty()) return {};
  std::error_code ignored;
  if (is_sample_name(path) || std::filesystem::is_directory(path, ignored))
    return {.files = find_samples(path)};
  return about_file(path, [&] { return read_settings(path); });
}

}  // namespace upslope
