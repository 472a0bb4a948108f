// The vector loops of the norms. Each works on one tile, whose rows or columns are channels.
#pragma once

#include <cstdint>

namespace upslope::cpu {

template <typename T>
struct NormTile {
  int64_t rows;
  int64_t columns;
  const T* x;
  int64_t x_stride;  // from row to row
  const T* g;        // the result's gradient; null in a forward pass
  int64_t g_stride;

  // One entry for each channel.
  const T* centre;
  const T* slope;
  const T* shift;
  const T* gain;

  // A layer norm's, with one entry for each column; else null. Its rows count as channels.
  const T* weight;
  const T* bias;
};

// With d = x - centre, and a weight of 1 and a bias of 0 where the tile has none:
template <typename T>
struct NormLoops {
  // Adds up, for each channel, d and d * d; or backward, g * weight and g * weight * d.
  void (*add_up)(const NormTile<T>& tile, double* sums, double* products);
  // Writes (d * slope + shift) * weight + bias; or backward, d * slope + shift + g * weight * gain.
  void (*apply)(const NormTile<T>& tile, T* out, int64_t out_stride);
  // Adds up, for each column, g * d * gain and g.
  void (*add_up_parameters)(const NormTile<T>& tile, T* of_weight, T* of_bias);
};

enum class NormLayout : uint8_t { channel_rows, channel_columns, weighted_rows };

template <typename T>
NormLoops<T> norm_loops(NormLayout layout, bool is_backward);

}  // namespace upslope::cpu
