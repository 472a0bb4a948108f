// Both directions take two sums for each channel, turn those into a few coefficients, and apply
// them. normalize_tiling.h explains the terms.
#include "kernels/cpu/reduce/normalize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <tuple>

#include "core/dtype.h"
#include "core/threads.h"
#include "kernels/cpu/movement/staging.h"
#include "kernels/cpu/movement/tile_copy.h"
#include "kernels/cpu/reduce/normalize_tiling.h"

namespace upslope::cpu {
namespace {

using enum NormTiling::Operand;
enum Input : uint8_t { kInput, kWeight, kBias, kMean, kVariance, kGradient };

template <typename T>
class NormKernel final : public Kernel {
 public:
  NormKernel(NormTiling tiling, DType dtype, double epsilon, bool is_backward)
      : tiling_(std::move(tiling)),
        dtype_(dtype),
        epsilon_(epsilon),
        is_backward_(is_backward),
        is_layer_norm_(tiling_.layout == NormLayout::weighted_rows),
        channels_(tiling_.groups_per_part * tiling_.members.size),
        share_(1 / static_cast<double>(tiling_.group_elements())),
        loops_(norm_loops<T>(tiling_.layout, is_backward)),
        load_(tile_copy(dtype, compute_type(dtype))),
        store_(tile_copy(compute_type(dtype), dtype)) {}

  size_t scratch_bytes() const override {
    return stripe_sums_bytes() + (tiling_.pieces > 1 ? 1 : max_threads()) * part_bytes();
  }

  void run(const Launch& launch) const override {
    const auto run_stripe = [&](int64_t stripe, int slot) {
      const int64_t parts = tiling_.parts();
      Part part = part_in(launch, stripe, slot);
      if (loops_.add_up_parameters) std::fill_n(part.stripe_sums, 2 * tiling_.positions.size, T{0});
      for (int64_t index = stripe * parts / tiling_.stripes;
           index < (stripe + 1) * parts / tiling_.stripes; ++index) {
        move_to(part, index);
        is_backward_ ? find_backward_coefficients(part) : find_forward_coefficients(part);
        apply(part);
      }
    };
    if (tiling_.pieces == 1) {
      parallel_for(tiling_.stripes, run_stripe);
    } else {
      for (int64_t stripe = 0; stripe < tiling_.stripes; ++stripe) run_stripe(stripe, 0);
    }
    if (loops_.add_up_parameters) join_stripes(launch);
  }

 private:
  struct Part {
    const Launch& launch;
    T* stripe_sums;  // of a layer norm's weight gradient, and then its bias's
    double* sums;    // for each piece: each channel's sum, and then its sum of products
    T* centre;       // these four as in NormTile
    T* slope;
    T* shift;
    T* gain;
    int64_t groups = 0;
    std::array<int64_t, kOperands> offsets{};
  };

  int64_t stripe_sums_bytes() const {
    if (!loops_.add_up_parameters) return 0;
    return round_up(tiling_.stripes * 2 * tiling_.positions.size * sizeof(T), kAlignment);
  }
  int64_t part_bytes() const {
    return round_up(channels_ * (2 * tiling_.pieces * sizeof(double) + 4 * sizeof(T)), kAlignment);
  }

  Part part_in(const Launch& launch, int64_t stripe, int slot) const {
    const Address memory = launch.scratch + (stripe_sums_bytes() + slot * part_bytes());
    auto* sums = memory.host<double>();
    T* first = reinterpret_cast<T*>(sums + 2 * tiling_.pieces * channels_);
    const int64_t stripe_start = loops_.add_up_parameters ? stripe * 2 * tiling_.positions.size : 0;
    return {launch,
            launch.scratch.host<T>() + stripe_start,
            sums,
            first,
            first + channels_,
            first + 2 * channels_,
            first + 3 * channels_};
  }

  void move_to(Part& part, int64_t index) const {
    const int64_t per_row = tiling_.parts_per_row();
    const int64_t first = index % per_row * tiling_.groups_per_part;
    part.groups = std::min(tiling_.groups_per_part, tiling_.groups.size - first);
    for (int i = 0; i < kOperands; ++i) part.offsets[i] = first * tiling_.groups.strides[i];
    tiling_.outer_groups.add_offsets(index / per_row, part.offsets.data());
  }

  // The entry of a channel, or of a whole group, in an operand other than x.
  T& entry(const Part& part, Address address, NormTiling::Operand operand, int64_t group,
           int64_t member = 0) const {
    return address.host<T>()[part.offsets[operand] + group * tiling_.groups.strides[operand] +
                             member * tiling_.members.strides[operand]];
  }
  double parameter(const Part& part, Input which, int64_t group, int64_t member) const {
    if (is_layer_norm_) return which == kWeight ? 1 : 0;  // the loops apply the real ones
    return entry(part, part.launch.inputs[which], kParameters, group, member);
  }

  // Calls visit(tile, its place in the output, piece, first channel, first position).
  template <typename Visit>
  void for_each_tile(const Part& part, const Visit& visit) const {
    const std::span<const Address> inputs = part.launch.inputs;
    const int64_t channels = part.groups * tiling_.members.size;
    const bool by_columns = tiling_.layout == NormLayout::channel_columns;
    const int64_t along = tiling_.positions.strides[kX];
    const int64_t row_stride = by_columns ? along : tiling_.channel_stride;
    const int64_t column_stride = by_columns || tiling_.positions.size == 1 ? 1 : along;
    const auto run_piece = [&](int64_t piece, int) {
      T buffers[2][NormTiling::kMaxTileElements];
      const int64_t steps = tiling_.steps();
      const int64_t per_row = tiling_.steps_per_row();
      for (int64_t step = piece * steps / tiling_.pieces;
           step < (piece + 1) * steps / tiling_.pieces; ++step) {
        const int64_t position = step % per_row * tiling_.tile_positions;
        std::array<int64_t, kOperands> offsets = part.offsets;
        tiling_.outer_positions.add_offsets(step / per_row, offsets.data());
        for (int64_t channel = 0; channel < channels; channel += tiling_.tile_channels) {
          NormTile<T> tile{
              .rows = std::min(tiling_.tile_channels, channels - channel),
              .columns = std::min(tiling_.tile_positions, tiling_.positions.size - position),
              .centre = part.centre + channel,
              .slope = part.slope + channel,
              .shift = part.shift + channel,
              .gain = part.gain + channel,
              .weight = is_layer_norm_ ? inputs[kWeight].host<T>() + position : nullptr,
              .bias = is_layer_norm_ ? inputs[kBias].host<T>() + position : nullptr};
          if (by_columns) std::swap(tile.rows, tile.columns);
          const int64_t start = offsets[kX] + position * along + channel * tiling_.channel_stride;
          const auto place_in = [&](Address address) {
            return Tile{address.host() + start * item_size(dtype_), row_stride, column_stride};
          };
          std::tie(tile.x, tile.x_stride) = read(place_in(inputs[kInput]), tile, buffers[0]);
          if (is_backward_) {
            std::tie(tile.g, tile.g_stride) = read(place_in(inputs[kGradient]), tile, buffers[1]);
          }
          visit(tile, place_in(part.launch.outputs[0]), piece, channel, position);
        }
      }
    };
    tiling_.pieces == 1 ? run_piece(0, 0) : parallel_for(tiling_.pieces, run_piece);
  }

  bool suits_loops(const Tile& place) const {
    return place.column_stride == 1 && item_size(dtype_) == sizeof(T);
  }

  // The elements, and their stride from row to row.
  std::pair<const T*, int64_t> read(const Tile& place, const NormTile<T>& tile, T* buffer) const {
    if (suits_loops(place)) return {reinterpret_cast<const T*>(place.data), place.row_stride};
    load_(place, {reinterpret_cast<std::byte*>(buffer), tile.columns, 1}, tile.rows, tile.columns);
    return {buffer, tile.columns};
  }

  // Leaves the totals where the first piece's sums were.
  void add_up(const Part& part) const {
    std::fill_n(part.sums, 2 * tiling_.pieces * channels_, 0);
    for_each_tile(part,
                  [&](const NormTile<T>& tile, Tile, int64_t piece, int64_t channel, int64_t) {
                    double* sums = part.sums + 2 * piece * channels_ + channel;
                    loops_.add_up(tile, sums, sums + channels_);
                  });
    for (int64_t piece = 1; piece < tiling_.pieces; ++piece) {
      const double* later = part.sums + 2 * piece * channels_;
      for (int64_t i = 0; i < 2 * channels_; ++i) part.sums[i] += later[i];
    }
  }

  void apply(const Part& part) const {
    for_each_tile(part, [&](const NormTile<T>& tile, Tile out, int64_t, int64_t, int64_t position) {
      if (loops_.add_up_parameters) {
        T* sums = part.stripe_sums + position;
        loops_.add_up_parameters(tile, sums, sums + tiling_.positions.size);
      }
      if (suits_loops(out))
        return loops_.apply(tile, reinterpret_cast<T*>(out.data), out.row_stride);
      T* buffer = const_cast<T*>(tile.x);  // which was copied too
      loops_.apply(tile, buffer, tile.columns);
      store_({reinterpret_cast<std::byte*>(buffer), tile.columns, 1}, out, tile.rows, tile.columns);
    });
  }

  // The group's mean less its centre, and its variance.
  std::pair<double, double> moments_of(const Part& part, int64_t group) const {
    const int64_t members = tiling_.members.size;
    const double* sums = part.sums + group * members;
    const double offset = std::accumulate(sums, sums + members, 0.0) * share_;
    const double square =
        std::accumulate(sums + channels_, sums + channels_ + members, 0.0) * share_;
    return {offset, square - offset * offset};
  }

  void find_forward_coefficients(const Part& part) const {
    const int64_t members = tiling_.members.size;
    std::fill_n(part.centre, part.groups * members, T{0});
    add_up(part);
    // E[x^2] - E[x]^2 cancels. Where it loses over two bits, a second pass is centred on the mean.
    bool has_moved = false;
    for (int64_t group = 0; group < part.groups; ++group) {
      const auto [mean, variance] = moments_of(part, group);
      if (mean * mean <= 3 * variance && std::isfinite(variance)) continue;
      std::fill_n(part.centre + group * members, members, static_cast<T>(mean));
      has_moved = true;
    }
    if (has_moved) add_up(part);

    const std::span<const Address> outputs = part.launch.outputs;
    for (int64_t group = 0; group < part.groups; ++group) {
      const auto [offset, rounded] = moments_of(part, group);
      const auto mean = static_cast<T>(part.centre[group * members] + offset);
      const auto variance = static_cast<T>(std::max(rounded, 0.0));
      const T scale = 1 / std::sqrt(variance + static_cast<T>(epsilon_));
      for (int64_t member = 0, c = group * members; member < members; ++member, ++c) {
        part.centre[c] = mean;
        part.slope[c] = static_cast<T>(scale * parameter(part, kWeight, group, member));
        part.shift[c] = static_cast<T>(parameter(part, kBias, group, member));
      }
      if (outputs.size() == 1) continue;
      entry(part, outputs[1], kMoments, group) = mean;
      entry(part, outputs[2], kMoments, group) = variance;
    }
  }

  // ops/reduce/normalization_gradients.cpp has the formulas.
  void find_backward_coefficients(const Part& part) const {
    const int64_t members = tiling_.members.size;
    const Launch& launch = part.launch;
    for (int64_t group = 0; group < part.groups; ++group) {
      std::fill_n(part.centre + group * members, members,
                  entry(part, launch.inputs[kMean], kMoments, group));
    }
    add_up(part);
    for (int64_t group = 0; group < part.groups; ++group) {
      const T variance = entry(part, launch.inputs[kVariance], kMoments, group);
      const double scale = 1 / std::sqrt(variance + static_cast<T>(epsilon_));
      double shift = 0;
      double slope = 0;
      for (int64_t member = 0, c = group * members; member < members; ++member, ++c) {
        const double weight = parameter(part, kWeight, group, member);
        const double of_weight = part.sums[channels_ + c] * scale;
        shift -= weight * part.sums[c];
        slope -= weight * of_weight;
        part.gain[c] = static_cast<T>(weight * scale);
        if (is_layer_norm_) continue;
        const bool shares_entry = member > 0 && tiling_.members.strides[kParameterSums] == 0;
        for (const auto& [output, sum] : {std::pair(1, of_weight), std::pair(2, part.sums[c])}) {
          T& total = entry(part, launch.outputs[output], kParameterSums, group, member);
          total = static_cast<T>(shares_entry ? total + sum : sum);
        }
      }
      std::fill_n(part.shift + group * members, members, static_cast<T>(shift * share_ * scale));
      std::fill_n(part.slope + group * members, members,
                  static_cast<T>(slope * share_ * scale * scale));
    }
  }

  void join_stripes(const Launch& launch) const {
    const int64_t length = tiling_.positions.size;
    T* totals = launch.scratch.host<T>();
    for (int64_t stripe = 1; stripe < tiling_.stripes; ++stripe) {
      for (int64_t i = 0; i < 2 * length; ++i) totals[i] += totals[stripe * 2 * length + i];
    }
    std::copy_n(totals, length, launch.outputs[1].host<T>());
    std::copy_n(totals + length, length, launch.outputs[2].host<T>());
  }

  NormTiling tiling_;
  DType dtype_;
  double epsilon_;
  bool is_backward_;
  bool is_layer_norm_;
  int64_t channels_;  // of a whole part
  double share_;      // of one element in its group's means
  NormLoops<T> loops_;
  TileCopy load_;
  TileCopy store_;
};

// The sizes that the weight and the bias broadcast to, with that rank.
Ints parameter_sizes(std::span<const Layout> inputs, int64_t rank) {
  Ints sizes(rank, 1);
  for (const Layout& input : inputs.subspan(kWeight, 2)) {
    for (int64_t back = 1; back <= input.rank(); ++back) {
      sizes[rank - back] = std::max(sizes[rank - back], input.sizes[input.rank() - back]);
    }
  }
  return sizes;
}

// Copies the input unless it broadcasts to `wanted` with the same strides.
void conform(Staging& staging, const Operands& operands, size_t index, const Layout& wanted) {
  const Layout given = broadcast_layout(operands.inputs[index], wanted.sizes);
  bool is_same = given.dtype == wanted.dtype;
  for (int64_t axis = 0; axis < wanted.rank(); ++axis) {
    is_same = is_same && (wanted.sizes[axis] == 1 || given.strides[axis] == wanted.strides[axis]);
  }
  if (!is_same) staging.copy_input(index, given, wanted);
}

KernelPtr prepare(const Operands& operands, const Ints& axes, double epsilon, bool is_backward) {
  const Layout& x = operands.outputs[0];
  if (x.type() != operands.inputs[kInput].type() || x.count() == 0) return nullptr;
  const DType compute = compute_type(x.dtype);
  const Layout parameters = contiguous_layout(compute, parameter_sizes(operands.inputs, x.rank()));
  Ints group_sizes = x.sizes;
  for (const int64_t axis : axes) group_sizes[axis] = 1;
  const bool gives_moments = !is_backward && operands.outputs.size() > 1;
  const Layout moments =
      gives_moments ? operands.outputs[1] : dense_layout(compute, group_sizes, axis_order(x));

  const Layout all[] = {x, broadcast_layout(parameters, x.sizes),
                        broadcast_layout(moments, x.sizes),
                        broadcast_layout(is_backward ? operands.outputs[1] : moments, x.sizes)};
  std::optional<NormTiling> tiling = tile_norm(
      all, axes, has_parameter_for_each_position(x.sizes, parameters.sizes, axes), is_backward);
  if (!tiling) return nullptr;

  Staging staging;
  const Layout* wanted[] = {&x, &parameters, &parameters, &moments, &moments, &x};
  for (size_t i = 0; i < operands.inputs.size(); ++i) {
    if (i != kBias || !is_backward) conform(staging, operands, i, *wanted[i]);
  }
  if (compute == DType::float64) {
    return staging.around(
        std::make_unique<NormKernel<double>>(std::move(*tiling), x.dtype, epsilon, is_backward));
  }
  return staging.around(
      std::make_unique<NormKernel<float>>(std::move(*tiling), x.dtype, epsilon, is_backward));
}

}  // namespace

KernelPtr prepare_normalize(const Operands& operands, const Ints& axes, double epsilon) {
  return prepare(operands, axes, epsilon, /*is_backward=*/false);
}

KernelPtr prepare_normalize_gradient(const Operands& operands, const Ints& axes, double epsilon) {
  return prepare(operands, axes, epsilon, /*is_backward=*/true);
}

bool has_parameter_for_each_position(const Ints& x, const Ints& parameters, const Ints& axes) {
  Ints wanted(x.size(), 1);
  for (const int64_t axis : axes) wanted[axis] = x[axis];
  return parameters == wanted && wanted != Ints(x.size(), 1);
}

Ints normalize_order(std::span<const Layout> inputs, const Ints& axes, int64_t rank) {
  const Layout& x = inputs[kInput];
  if (x.rank() != rank) return axis_range(0, rank);
  if (!has_parameter_for_each_position(x.sizes, parameter_sizes(inputs, rank), axes)) {
    return axis_order(x);
  }
  Ints order;  // each of a layer norm's rows is contiguous, like its parameters
  for (const int64_t axis : axis_order(x)) {
    if (!std::ranges::binary_search(axes, axis)) order.push_back(axis);
  }
  for (const int64_t axis : axes) order.push_back(axis);
  return order;
}

}  // namespace upslope::cpu
