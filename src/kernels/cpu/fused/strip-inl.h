// Where the vectors of a strip lie, for the strip machine.
#if defined(UPSLOPE_STRIP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UPSLOPE_STRIP_INL_H
#undef UPSLOPE_STRIP_INL_H
#else
#define UPSLOPE_STRIP_INL_H
#endif

#include <algorithm>
#include <utility>

#include "kernels/cpu/elementwise/map-inl.h"
#include "kernels/cpu/fused/strip_machine.h"

#undef UPSLOPE_LAMBDA
#define UPSLOPE_LAMBDA HWY_ATTR UPSLOPE_ALWAYS_INLINE

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// AVX-512 has twice the registers, and masks that are sure not to fault past the end of a row.
inline constexpr bool kHasMasks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
inline constexpr int kWholeVectors = kHasMasks ? 16 : 8;

// Goes through a program's prefetches for one strip.
template <typename T, int Rows, int Vectors>
struct Prefetcher {
  static constexpr int kQuarter = Rows * Vectors / 4;  // in vectors

  const StripPrefetch* next;
  std::byte* const* places;
  const int64_t* row_bytes;
  uint64_t offset;

  HWY_INLINE void issue(int count) {
    for (; count > 0; --count, ++next) {
      const int64_t row_step = Rows == 1 ? 0 : row_bytes[next->place];
      const int64_t quarter = next->quarter * kQuarter;
      const std::byte* const start =
          places[next->place] + quarter / Vectors * row_step +
          ((offset + (Rows == 1 ? quarter : 0) * sizeof(Vector<T>)) >> next->shift);
      UPSLOPE_UNROLL
      for (int j = 0; j < kQuarter; j += 64 / sizeof(Vector<T>))
        prefetch(start + j / Vectors * row_step + j % Vectors * sizeof(Vector<T>));
    }
  }
};

// `Vectors` vectors of each of `Rows` rows, from `start` on. A partial strip stops at the row's
// `end`. Without masks it is one vector wide, and moves back to end there; the lanes that it shares
// with the strip before are left as they are. Only a row that is shorter than a vector goes lane by
// lane.
template <typename T, int Rows, int Vectors, bool IsPartial>
class Strip {
 public:
  using V = Vector<T>;
  static constexpr int64_t kLength = Vectors * kLanes<T>;
  static constexpr int64_t kRowBytes = Vectors * sizeof(V);
  static_assert(Rows * kRowBytes <= kStripBytes && Rows <= kStripRows);

  struct Address {
    std::byte* data;
    int64_t row_bytes;

    HWY_INLINE T* row(int index) const { return reinterpret_cast<T*>(data + index * row_bytes); }
    HWY_INLINE T* vector(int j) const { return row(j / Vectors) + j % Vectors * kLanes<T>; }
  };

  HWY_INLINE Strip(const StripProgram& program, std::byte* const* places, int64_t start,
                   int64_t end)
      : row_bytes_(program.row_bytes.data()), places_(places) {
    if constexpr (IsPartial) {
      count_ = std::min(kLength, end - start);
      overlap_ = kHasMasks || end < kLength ? 0 : kLength - count_;
      each([&](int j) UPSLOPE_LAMBDA {
        if (j < Vectors)
          masks_[j] =
              hn::FirstN(Tag<T>(), std::clamp<int64_t>(count_ - j * kLanes<T>, 0, kLanes<T>));
      });
      if (overlap_ > 0) masks_[0] = hn::Not(hn::FirstN(Tag<T>(), overlap_));
      count_ += overlap_;
    }
    offset_ = (start - overlap_) * sizeof(T);
  }

  // Calls visit(j) for each vector. Constant indices keep arrays of vectors in registers.
  template <typename Visit>
  static HWY_INLINE void each(const Visit& visit) {
    [&]<int... J>(std::integer_sequence<int, J...>)
        UPSLOPE_LAMBDA { (visit(J), ...); }(std::make_integer_sequence<int, Rows * Vectors>());
  }

  // How many elements of each row may be read.
  HWY_INLINE int64_t count() const { return IsPartial ? count_ : kLength; }

  // The rows of a temporary follow one another.
  HWY_INLINE Address address(const StripOperand& operand) const {
    const bool is_temporary = operand.shift == StripOperand::kStays && !operand.is_broadcast;
    return {places_[operand.place] + (offset_ >> operand.shift),
            Rows == 1 ? 0 : (is_temporary ? kRowBytes : row_bytes_[operand.place])};
  }

  HWY_INLINE V get(const Address& from, int j) const {
    if constexpr (IsPartial && kHasMasks)
      return hn::MaskedLoad(masks_[j % Vectors], Tag<T>(), from.vector(j));
    return is_tiny() ? load_last(from.vector(j), count_) : load(from.vector(j));
  }

  HWY_INLINE void put(V value, const Address& address, int j) const {
    T* const to = address.vector(j);
    if constexpr (IsPartial && kHasMasks)
      return hn::BlendedStore(value, masks_[j % Vectors], Tag<T>(), to);
    if (is_tiny()) return store_last(value, to, count_);
    store(overlap_ > 0 ? padded(value, load(to), j) : value, to);
  }

  // The value in the strip's own lanes, and `other` in the rest.
  HWY_INLINE V padded(V value, V other, int j) const {
    if constexpr (IsPartial) return hn::IfThenElse(masks_[j % Vectors], value, other);
    return value;
  }

  // Calls use(read), where read(j) gives one of the operand's vectors.
  template <typename Use>
  HWY_INLINE void with(const StripOperand& operand, const Use& use) const {
    const Address from = address(operand);
    if (operand.is_broadcast)
      return use([&](int j) UPSLOPE_LAMBDA { return splat(*from.row(j / Vectors)); });
    use([&](int j) UPSLOPE_LAMBDA { return get(from, j); });
  }

 private:
  HWY_INLINE bool is_tiny() const { return IsPartial && Rows == 1 && count_ < kLength; }

  const int64_t* row_bytes_;
  std::byte* const* places_;
  uint64_t offset_;
  int64_t count_ = kLength;
  int64_t overlap_ = 0;
  hn::Mask<Tag<T>> masks_[IsPartial ? Vectors : 1];
};

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
