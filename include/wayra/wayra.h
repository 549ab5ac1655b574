#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "wayra/composed.h"
#include "wayra/graph.h"

// The tensor library. Every error is a std::runtime_error that names the op and its operands. A context, and all that
// is made from it, is used from one thread at a time.
namespace wayra {

class Device;

// Memory on a device, which any number of computations may use. Copies of an Array share it.
class Array {
 public:
  Type type() const { return type_; }
  const Shape& shape() const { return shape_; }

  // All elements, with axis 0 fastest. Numbers are converted as op::Copy does; bytes are as a GGUF file has them.
  void write(std::span<const float> values) const;
  void write(std::span<const int32_t> values) const;
  void write(std::span<const std::byte> bytes) const;

 private:
  friend class Context;
  friend class Computation;

  Array(std::shared_ptr<Device> device, std::unique_ptr<Buffer> buffer, Type type, const Shape& shape);
  void write(Type type, std::span<const std::byte> bytes) const;

  std::shared_ptr<Device> device_;
  std::shared_ptr<Buffer> buffer_;
  Type type_;
  Shape shape_;
};

struct ContextOptions {
  int threads = 0;  // on the host; 0 is one for each core

  // Told once of each kind of work that the device leaves to the CPU. Without it, that goes to stderr.
  std::function<void(const std::string&)> notify;
};

// One device. Arrays and computations may outlive it.
class Context {
 public:
  // "cpu", "cuda", "vulkan1" ...; empty for the fastest present.
  explicit Context(std::string_view device = "", const ContextOptions& options = {});

  static std::vector<std::string> devices();  // the fastest first
  std::string device() const;

  // Of floats, I32, Q8_0 or Q4_0. The first is zeros.
  Array array(Type type, const Shape& shape) const;
  Array array(Type type, const Shape& shape, std::span<const float> values) const;
  Array array(Type type, const Shape& shape, std::span<const int32_t> values) const;

  // A constant matrix, or a stack of them, in any format, repacked for the fastest products. It can only be used whole,
  // as the first operand of matmul, expert_matmul or get_rows. The second form quantizes.
  Array weight(Type type, const Shape& shape, std::span<const std::byte> bytes) const;
  Array weight(Type type, const Shape& shape, std::span<const float> values) const;

 private:
  friend class Computation;

  std::shared_ptr<Device> device_;
};

// A graph, and the results of its last run. Its tensors are valid for as long as it is.
class Computation {
 public:
  // `decoding` picks the attention kernels for a few queries of each sequence, and lets every row save a state.
  explicit Computation(const Context& context, bool decoding = false);
  Computation(const Computation&) = delete;
  Computation& operator=(const Computation&) = delete;
  ~Computation();

  Graph& graph();

  // Each run reads what the array then holds, and may write it.
  Tensor use(const Array& array);

  // Runs every op that leads to a result of this or an earlier call, or to a write into an array. Only a run with new
  // ops or results plans and compiles.
  void run(const std::vector<Tensor>& results = {});

  // Any view of a result or an array, with axis 0 fastest. These wait for the run.
  std::vector<float> read(const Tensor& x) const;
  std::vector<int32_t> read_integers(const Tensor& x) const;
  std::vector<std::byte> read_bytes(const Tensor& x) const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace wayra
