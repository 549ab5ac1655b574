#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <string>

#include "device/device.h"
#include "device/group_buffer.h"

namespace wayra {

struct GroupOptions {
  DeviceOptions device;                            // for the CPU, which is opened when it is first needed
  std::function<void(const std::string&)> notify;  // told once of each kind of work that a member leaves to the CPU
};

// Several devices as one. Each buffer has its home on a member, and each step runs where its weights, or else most of
// its data, are; on the CPU if that member declines it. A program that stays on one member is that member's own.
class DeviceGroup final : public Device {
 public:
  explicit DeviceGroup(std::unique_ptr<Device> first, GroupOptions options = {});

  // Members are numbered from 0. Both return the number.
  int add(std::unique_ptr<Device> device);
  int cpu() const;

  int size() const { return static_cast<int>(members_.size()); }
  DeviceInfo info(int member) const { return members_.at(member).info(); }

  // From now on it counts as having no more memory than this.
  void limit_memory(int member, size_t bytes) { members_.at(member).limit(bytes); }

  std::unique_ptr<Buffer> allocate_on(int member, size_t bytes);
  std::unique_ptr<Buffer> load_weight_on(int member, const HostTensor& matrix);

  // Each member that reads it keeps a copy.
  std::unique_ptr<Buffer> load_constant(std::span<const std::byte> bytes);

  // These three concern member 0, but the name tells all that hold anything: "cuda0+cpu".
  DeviceInfo info() const override;
  std::unique_ptr<Buffer> allocate(size_t bytes) override { return allocate_on(0, bytes); }
  std::unique_ptr<Buffer> load_weight(const HostTensor& matrix) override { return load_weight_on(0, matrix); }

  void upload(Buffer& buffer, size_t offset, std::span<const std::byte> bytes) override;
  std::future<std::vector<std::byte>> download(const Buffer& buffer, size_t offset, size_t bytes) override;
  bool supports(const Step& step) const override;
  std::unique_ptr<Executable> compile(const Program& program) override;
  double measure_bandwidth() override { return members_.front().device().measure_bandwidth(); }

 private:
  Member& home_of(const Step& step) const;
  Member& member_for(const Step& step, Member* nearest);
  void move_declined_caches(const Step& step);
  void notify(const Member& member, const std::string& work);

  GroupOptions options_;
  mutable std::deque<Member> members_;  // asking what is supported may open the CPU
  std::set<std::string> told_;
};

}  // namespace wayra
