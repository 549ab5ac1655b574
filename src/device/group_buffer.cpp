#include "device/group_buffer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace wayra {

DeviceInfo Member::info() const {
  DeviceInfo info = device_->info();
  if (!limit_) return info;
  // A GPU's own count takes in its back end's workspace. The host's is that of the whole machine.
  const bool counts = info.asynchronous && !info.software && info.free_bytes < opened_.free_bytes;
  const size_t used = std::max(used_, counts ? opened_.free_bytes - info.free_bytes : 0);
  info.total_bytes = std::min(info.total_bytes, *limit_);
  info.free_bytes = std::min(info.free_bytes, *limit_ - std::min(used, *limit_));
  return info;
}

void Member::charge(size_t bytes) {
  if (limit_ && used_ + bytes > *limit_) {
    fail("{} is limited to {:.1f} MiB of memory, but needs {:.1f} MiB or more", name(),
         static_cast<double>(*limit_) / (1 << 20), static_cast<double>(used_ + bytes) / (1 << 20));
  }
  used_ += bytes;
}

bool Member::accepts(const Step& step) const {
  Step asked = step;
  for (Operand* operand : step_operands(asked)) {
    if (operand->buffer != nullptr) operand->buffer = GroupBuffer::of(*operand).find(*this);
  }
  return device_->supports(asked);
}

void Member::wait() {
  if (!asynchronous()) return;
  if (!fence_) fence_ = device_->allocate(sizeof(float));
  device_->download(*fence_, 0, sizeof(float)).get();
}

GroupBuffer::GroupBuffer(Member& home, std::unique_ptr<Buffer> own)
    : Buffer(nullptr, own->bytes(), own->is_weight()), home_(&home) {
  keep(home, std::move(own));
}

GroupBuffer::~GroupBuffer() {
  for (const auto& [member, copy] : copies_) member->refund(copy->bytes());
}

Buffer* GroupBuffer::find(const Member& member) const {
  const auto found = copies_.find(&member);
  return found != copies_.end() ? found->second.get() : nullptr;
}

Buffer& GroupBuffer::on(Member& member) {
  if (Buffer* copy = find(member)) return *copy;
  if (is_weight()) return keep(member, member.device().load_weight(source.value()));
  Buffer& copy = keep(member, member.device().allocate(bytes()));
  if (constant) member.device().upload(copy, 0, home_->device().download(own(), 0, bytes()).get());
  return copy;
}

void GroupBuffer::move_home(Member& member) {
  if (used || &member == home_) return;
  on(member);
  home_->refund(own().bytes());
  copies_.erase(std::exchange(home_, &member));
}

Buffer& GroupBuffer::keep(Member& member, std::unique_ptr<Buffer> copy) {
  member.charge(copy->bytes());
  return *(copies_[&member] = std::move(copy));
}

}  // namespace wayra
