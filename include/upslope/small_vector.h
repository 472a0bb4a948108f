#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <utility>

namespace upslope {

// Shapes and argument lists are made on every operator call, so they must not allocate. This is
// ours rather than Boost's or Abseil's so that the public headers need no library.

/// A vector that keeps up to N elements inline, with no allocation. It works as `std::vector` does,
/// but `insert` and `erase` take an index.
template <typename T, size_t N>
class SmallVector {
 public:
  /// The element type.
  using value_type = T;
  /// A pointer to an element.
  using iterator = T*;
  /// A pointer to a constant element.
  using const_iterator = const T*;

  /// An empty vector.
  SmallVector() {}  // NOLINT(modernize-use-equals-default): `= default` would zero the buffer
  /// `count` copies of `value`.
  explicit SmallVector(size_t count, const T& value = T()) { resize(count, value); }
  /// A copy of the list.
  SmallVector(std::initializer_list<T> items) { append(items.begin(), items.end()); }
  /// A copy of the range.
  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    append(first, last);
  }
  /// A copy of `other`.
  SmallVector(const SmallVector& other) { append(other.begin(), other.end()); }
  /// Takes the elements of `other`, and leaves it empty.
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  /// Replaces the elements by copies of those of `other`.
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other.begin(), other.end());
    }
    return *this;
  }
  /// Replaces the elements by those of `other`, and leaves it empty.
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      take(other);
    }
    return *this;
  }

  /// The number of elements.
  size_t size() const { return size_; }
  /// Whether there are no elements.
  bool empty() const { return size_ == 0; }
  /// The elements, which are contiguous.
  T* data() { return data_; }
  /// The elements, which are contiguous.
  const T* data() const { return data_; }
  /// The start of the elements.
  T* begin() { return data_; }
  /// One past the last element.
  T* end() { return data_ + size_; }
  /// The start of the elements.
  const T* begin() const { return data_; }
  /// One past the last element.
  const T* end() const { return data_ + size_; }
  /// The element at `index`, which is not checked.
  T& operator[](size_t index) { return data_[index]; }
  /// The element at `index`, which is not checked.
  const T& operator[](size_t index) const { return data_[index]; }
  /// The last element, which must exist.
  T& back() { return data_[size_ - 1]; }
  /// The last element, which must exist.
  const T& back() const { return data_[size_ - 1]; }

  /// Adds an element at the end.
  void push_back(T value) {
    reserve(size_ + 1);
    std::construct_at(data_ + size_, std::move(value));
    ++size_;
  }
  /// Drops the last element, which must exist.
  void pop_back() { std::destroy_at(data_ + --size_); }
  /// Adds the elements of a range at the end. The range may be part of this vector.
  template <std::forward_iterator Iterator>
  void append(Iterator first, Iterator last) {
    if (size_ + std::distance(first, last) > capacity_) [[unlikely]] {
      grow_and_append(first, last);
    } else {
      construct_from(first, last);
    }
  }
  /// Adds an element before the one at `index`.
  void insert(size_t index, T value) {
    push_back(std::move(value));
    std::rotate(begin() + index, end() - 1, end());
  }
  /// Drops the element at `index`.
  void erase(size_t index) {
    std::move(begin() + index + 1, end(), begin() + index);
    pop_back();
  }
  /// Drops elements from the end, or adds copies of `value`, which may be an element of this
  /// vector.
  void resize(size_t count, T value = T()) {  // NOLINT(performance-unnecessary-value-param)
    while (size_ > count) pop_back();
    reserve(count);
    for (; size_ < count; ++size_) std::construct_at(data_ + size_, value);
  }
  /// Drops all elements, and keeps the capacity.
  void clear() {
    std::destroy(begin(), end());
    size_ = 0;
  }
  /// Makes room for `count` elements.
  void reserve(size_t count) {
    if (count > capacity_) [[unlikely]] {
      grow(std::max(count, 2 * capacity_));
    }
  }

  /// Whether the two have equal elements.
  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  T* inline_data() { return reinterpret_cast<T*>(buffer_); }

  template <typename Iterator>
  void construct_from(Iterator first, Iterator last) {
    for (; first != last; ++first, ++size_) std::construct_at(data_ + size_, *first);
  }
  // Reads the range before growing destroys the old elements.
  template <typename Iterator>
  [[gnu::noinline]] void grow_and_append(Iterator first, Iterator last) {
    SmallVector added;
    added.reserve(std::distance(first, last));
    added.construct_from(first, last);
    if (empty()) {
      *this = std::move(added);
      return;
    }
    reserve(size_ + added.size_);
    construct_from(std::make_move_iterator(added.begin()), std::make_move_iterator(added.end()));
  }
  [[gnu::noinline]] void grow(size_t capacity) {
    T* larger = std::allocator<T>().allocate(capacity);
    const size_t count = size_;
    std::uninitialized_move(begin(), end(), larger);
    release();
    data_ = larger;
    size_ = count;
    capacity_ = capacity;
  }
  void release() {
    clear();
    if (data_ != inline_data()) std::allocator<T>().deallocate(data_, capacity_);
    data_ = inline_data();
    capacity_ = N;
  }
  void take(SmallVector& other) {
    if (other.data_ == other.inline_data()) {
      for (T& item : other) std::construct_at(data_ + size_++, std::move(item));
      other.clear();
    } else {
      data_ = std::exchange(other.data_, other.inline_data());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, N);
    }
  }

  T* data_ = inline_data();
  size_t size_ = 0;
  size_t capacity_ = N;
  alignas(T) std::byte buffer_[N * sizeof(T)];
};

/// Sizes, strides or axes: one integer for each axis of a tensor.
using Ints = SmallVector<int64_t, 5>;

}  // namespace upslope
