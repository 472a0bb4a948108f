#include <algorithm>

#include "core/error.h"
#include "kernels/cpu/decoder/cached_attention.h"
#include "kernels/cpu/movement/tile_copy.h"
#include "kernels/cpu/reduce/rows.h"

namespace upslope::cpu {

KernelPtr prepare_cache_extension(const Operands& operands) {
  const Layout& output = operands.outputs[0];
  const TileCopy copy = tile_copy(output.dtype, output.dtype);
  return kernel_of([copy, output, past = operands.inputs[0], entries = operands.inputs[1],
                    length_stride = operands.inputs[2].strides[0]](const Launch& launch) {
    const int64_t count = entries.sizes[2];
    const int64_t kept = past.sizes[2];
    const int64_t capacity = output.sizes[2];
    const auto length_of = [&](int64_t sequence) {
      return launch.inputs[2].host<int64_t>()[sequence * length_stride];
    };
    // Nothing is written unless all of it can be.
    for (int64_t sequence = 0; sequence < output.sizes[0]; ++sequence) {
      const int64_t length = length_of(sequence);
      if (length < 1) fail("a sequence has the length {}; it must be at least 1", length);
      if (std::max(length, count) > capacity)
        fail("a sequence needs {} positions, but the cache has {}", std::max(length, count),
             capacity);
      if (length - count > kept) {
        fail("a sequence has {} positions before the {} new, but its past has only {}",
             length - count, count, kept);
      }
    }

    const bool is_in_place =
        launch.inputs[0].host() == launch.outputs[0].host() && kept == capacity;
    const int64_t heads = output.sizes[1];
    const int64_t width = output.sizes[3];
    const int64_t cost = (is_in_place ? count : capacity) * width;
    for_each_row(output.sizes[0] * heads, cost, [&](int64_t matrix, int) {
      const auto rows_of = [&](Address address, const Layout& layout, int64_t row) {
        const Ints& strides = layout.strides;
        const Tile matrices = Tile{address.host(), strides[0], strides[1]}.from(
            matrix / heads, matrix % heads, layout.dtype);
        return Tile{matrices.data, strides[2], strides[3]}.from(row, 0, layout.dtype);
      };
      const auto write = [&](const Tile& from, int64_t row, int64_t rows) {
        if (rows > 0) copy(from, rows_of(launch.outputs[0], output, row), rows, width);
      };
      const int64_t start = std::max<int64_t>(length_of(matrix / heads) - count, 0);
      if (!is_in_place) {
        uint64_t zero = 0;
        const int64_t end = std::max(kept, start + count);
        write(rows_of(launch.inputs[0], past, 0), 0, kept);
        write({reinterpret_cast<std::byte*>(&zero), 0, 0}, end, capacity - end);
      }
      write(rows_of(launch.inputs[1], entries, 0), start, count);
    });
  });
}

}  // namespace upslope::cpu
