#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "device/device.h"

namespace wayra {

// One device of a DeviceGroup, with an account of its memory.
class Member {
 public:
  explicit Member(std::unique_ptr<Device> device) : device_(std::move(device)), opened_(device_->info()) {}

  Device& device() const { return *device_; }
  const std::string& name() const { return opened_.name; }
  bool asynchronous() const { return opened_.asynchronous; }
  bool holds_anything() const { return used_ > 0; }
  DeviceInfo info() const;

  void limit(size_t bytes) { limit_ = bytes; }
  void charge(size_t bytes);  // throws an Error past the limit
  void refund(size_t bytes) { used_ -= bytes; }

  // Of a step over GroupBuffers, wherever they are.
  bool accepts(const Step& step) const;

  void wait();  // for all that is queued

 private:
  std::unique_ptr<Device> device_;
  DeviceInfo opened_;
  std::optional<size_t> limit_;
  size_t used_ = 0;
  std::unique_ptr<Buffer> fence_;
};

// A buffer on its home member, with a stand-in of the same size on each other member that has used it.
class GroupBuffer final : public Buffer {
 public:
  GroupBuffer(Member& home, std::unique_ptr<Buffer> own);
  GroupBuffer(const GroupBuffer&) = delete;
  GroupBuffer& operator=(const GroupBuffer&) = delete;
  ~GroupBuffer() override;

  static GroupBuffer& of(const Operand& operand) { return static_cast<GroupBuffer&>(*operand.buffer); }

  Member& home() const { return *home_; }
  Buffer& own() const { return *copies_.at(home_); }
  Buffer* find(const Member& member) const;

  // The stand-in of a weight or a constant holds its values. Any other holds what was last copied to it.
  Buffer& on(Member& member);

  // Does nothing once it has been used.
  void move_home(Member& member);

  bool constant = false;
  bool used = false;                 // written, or part of a program
  std::optional<HostTensor> source;  // of a weight, if that costs no memory

 private:
  Buffer& keep(Member& member, std::unique_ptr<Buffer> copy);

  Member* home_;
  std::map<Member*, std::unique_ptr<Buffer>, std::less<>> copies_;
};

}  // namespace wayra
