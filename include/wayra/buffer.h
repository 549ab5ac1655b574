#pragma once

#include <cstddef>

namespace wayra {

// Of what Device::allocate returns, and of every temporary.
inline constexpr size_t kBufferAlignment = 256;

// Memory on one device. Only the back end that made it may follow its address.
class Buffer {
 public:
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  std::byte* address() const { return address_; }
  size_t bytes() const { return bytes_; }

  // True for a matrix from Device::load_weight. It is in the back end's own compute layout, so it can only be used
  // whole, as the weight of MatMul or ExpertMatMul, or the table of GetRows.
  bool is_weight() const { return is_weight_; }

 protected:
  Buffer(std::byte* address, size_t bytes, bool is_weight) : address_(address), bytes_(bytes), is_weight_(is_weight) {}

 private:
  std::byte* address_;
  size_t bytes_;
  bool is_weight_;
};

}  // namespace wayra
