#pragma once

#include <map>

#include "core/file.h"
#include "core/layout.h"
#include "onnx.pb.h"
#include "upslope/tensor.h"

namespace upslope::onnx {

namespace proto = upslope_onnx;

// A narrow type (narrow_types.h) gives its carrier. Throws for the types that Upslope cannot hold.
DType dtype_from(int64_t element_type);
int32_t element_type_of(DType dtype);
// The same code if Upslope holds that type in a wider one, and otherwise 0.
int32_t narrow_type_of(int64_t element_type);

// Turns a model's TensorProtos into tensors, without a copy where it can.
class TensorReader {
 public:
  // `model` owns the protos, and `folder` holds their external data.
  TensorReader(std::shared_ptr<const void> model, Path folder)
      : model_(std::move(model)), folder_(std::move(folder)) {}

  Tensor read(const proto::TensorProto& tensor);
  // The files of external data that have been read.
  const std::map<Path, SharedBytes>& files() const { return files_; }

 private:
  // The stored elements, taken to have that layout.
  Tensor read_as(const proto::TensorProto& tensor, Layout layout);
  SharedBytes external_data(const proto::TensorProto& tensor, size_t expected_bytes);

  std::shared_ptr<const void> model_;
  Path folder_;
  std::map<Path, SharedBytes> files_;
};

}  // namespace upslope::onnx
