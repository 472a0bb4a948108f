#include "kernels/cpu/fused/portable_loops.h"

#include "kernels/cpu/movement/tile_copy.h"

namespace upslope::cpu {
namespace {

template <typename T>
constexpr DType kCompute = sizeof(T) == 4 ? DType::float32 : DType::float64;

template <typename T>
Tile tile_of(const std::byte* data, int64_t row_bytes, bool is_broadcast = false) {
  return {const_cast<std::byte*>(data), row_bytes / int64_t{sizeof(T)}, is_broadcast ? 0 : 1};
}

template <typename T>
void copy(const LoopOperand* from, const LoopTarget& to, const std::byte*) {
  tile_copy(kCompute<T>, kCompute<T>)(tile_of<T>(from->data, from->row_bytes, from->is_broadcast),
                                      tile_of<T>(to.data, to.row_bytes), to.rows, to.columns);
}

template <DType Half>
void round_to(const LoopOperand* from, const LoopTarget& to, const std::byte*) {
  uint16_t halves[kStripBytes / sizeof(float)];
  const Tile between{reinterpret_cast<std::byte*>(halves), to.columns, 1};
  tile_copy(DType::float32, Half)(tile_of<float>(from->data, from->row_bytes, from->is_broadcast),
                                  between, to.rows, to.columns);
  tile_copy(Half, DType::float32)(between, tile_of<float>(to.data, to.row_bytes), to.rows,
                                  to.columns);
}

// The compiler keeps the lanes in vectors.
template <typename T>
void sum_rows(const LoopOperand* from, const LoopTarget& to, const std::byte*) {
  constexpr int64_t kLanes = 16;
  const int64_t step = from->is_broadcast ? 0 : 1;
  for (int64_t row = 0; row < to.rows; ++row) {
    const T* const terms = reinterpret_cast<const T*>(from->data + row * from->row_bytes);
    T lanes[kLanes] = {};
    int64_t i = 0;
    for (; step == 1 && i + kLanes <= to.columns; i += kLanes) {
      for (int64_t lane = 0; lane < kLanes; ++lane) lanes[lane] += terms[i + lane];
    }
    T sum = 0;
    for (; i < to.columns; ++i) sum += terms[i * step];
    for (const T lane : lanes) sum += lane;
    *reinterpret_cast<T*>(to.data + row * to.row_bytes) += sum;
  }
}

}  // namespace

ScalarLoop portable_loop(const TileOperation& operation, bool sums_rows, DType compute) {
  const bool is_float = compute == DType::float32;
  const auto plain = [&](ScalarOp op) {
    return scalar_loops(compute)->plain[static_cast<size_t>(op)];
  };
  if (sums_rows) return is_float ? &sum_rows<float> : &sum_rows<double>;
  if (operation.kind == TileOperation::Kind::accumulate) return plain(ScalarOp::add);
  if (operation.op != ScalarOp::input) return plain(operation.op);
  if (operation.rounds_to == DType::float16) return &round_to<DType::float16>;
  if (operation.rounds_to == DType::bfloat16) return &round_to<DType::bfloat16>;
  return is_float ? &copy<float> : &copy<double>;
}

}  // namespace upslope::cpu
