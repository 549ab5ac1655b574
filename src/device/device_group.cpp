#include "device/device_group.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "device/registry.h"
#include "device/split_program.h"

namespace wayra {
namespace {

std::vector<GroupBuffer*> weights_of(const Step& step) {
  std::vector<GroupBuffer*> weights;
  for (const Operand* input : step_inputs(step)) {
    if (input->buffer != nullptr && input->buffer->is_weight()) weights.push_back(&GroupBuffer::of(*input));
  }
  return weights;
}

// By one row, as a matrix or as a stack of experts.
bool can_multiply(const Device& device, const HostTensor& matrix, Buffer& loaded) {
  const auto temporary = [](Type type, const Shape& shape) {
    return Operand{Layout::dense(type, shape), nullptr, 0, -1, true};
  };
  const Shape& shape = matrix.shape;
  const Operand weight{Layout::dense(matrix.type, shape), &loaded};
  const step::Plain product{op::MatMul{},
                            {weight, temporary(Type::F32, {shape[0], 1, shape[2], shape[3]})},
                            temporary(Type::F32, {shape[1], 1, shape[2], shape[3]})};
  const step::Plain experts{op::ExpertMatMul{},
                            {weight, temporary(Type::F32, shape[0]), temporary(Type::I32, 1)},
                            temporary(Type::F32, shape[1])};
  return device.supports(product) || (shape.rank() == 3 && device.supports(experts));
}

// The operands of a plain step that last from one program to the next, and are too large to copy for each.
std::vector<const Operand*> caches_of(const step::Plain& plain) {
  if (std::holds_alternative<op::Attention>(plain.op)) return {&plain.inputs[1], &plain.inputs[2]};
  if (std::holds_alternative<op::CacheAppend>(plain.op)) return {&plain.output};
  if (is_recurrent(plain.op)) return {&plain.inputs.back()};
  return {};
}

}  // namespace

DeviceGroup::DeviceGroup(std::unique_ptr<Device> first, GroupOptions options) : options_(std::move(options)) {
  add(std::move(first));
}

int DeviceGroup::add(std::unique_ptr<Device> device) {
  members_.emplace_back(std::move(device));
  return size() - 1;
}

int DeviceGroup::cpu() const {
  const auto member = static_cast<int>(std::ranges::find(members_, "cpu", &Member::name) - members_.begin());
  if (member == size()) members_.emplace_back(open_device("cpu", options_.device));
  return member;
}

std::unique_ptr<Buffer> DeviceGroup::allocate_on(int member, size_t bytes) {
  Member& home = members_.at(member);
  return std::make_unique<GroupBuffer>(home, home.device().allocate(bytes));
}

// A mapped matrix can go to the CPU once a step with it is declined. Of any other, that has to be known now.
std::unique_ptr<Buffer> DeviceGroup::load_weight_on(int member, const HostTensor& matrix) {
  Member* home = &members_.at(member);
  std::unique_ptr<Buffer> loaded = home->device().load_weight(matrix);
  if (!matrix.mapped && !can_multiply(home->device(), matrix, *loaded) && member != cpu()) {
    notify(*home, fmt::format("products with {} {}", matrix.type, matrix.shape));
    home = &members_[cpu()];
    loaded = home->device().load_weight(matrix);
  }
  auto buffer = std::make_unique<GroupBuffer>(*home, std::move(loaded));
  if (matrix.mapped) buffer->source = matrix;
  return buffer;
}

std::unique_ptr<Buffer> DeviceGroup::load_constant(std::span<const std::byte> bytes) {
  std::unique_ptr<Buffer> buffer = allocate(bytes.size());
  upload(*buffer, 0, bytes);
  static_cast<GroupBuffer&>(*buffer).constant = true;
  return buffer;
}

DeviceInfo DeviceGroup::info() const {
  DeviceInfo result = info(0);
  for (size_t member = 1; member < members_.size(); ++member) {
    if (!members_[member].holds_anything()) continue;
    result.name += "+" + members_[member].name();
    result.asynchronous &= members_[member].asynchronous();
  }
  return result;
}

void DeviceGroup::upload(Buffer& buffer, size_t offset, std::span<const std::byte> bytes) {
  auto& shared = static_cast<GroupBuffer&>(buffer);
  shared.used = true;
  shared.home().device().upload(shared.own(), offset, bytes);
}

std::future<std::vector<std::byte>> DeviceGroup::download(const Buffer& buffer, size_t offset, size_t bytes) {
  const auto& shared = static_cast<const GroupBuffer&>(buffer);
  return shared.home().device().download(shared.own(), offset, bytes);
}

// A fused step that its home declines is better run there as plain ops than whole on the CPU.
bool DeviceGroup::supports(const Step& step) const {
  Member& home = home_of(step);
  const std::vector<GroupBuffer*> weights = weights_of(step);
  if (std::ranges::any_of(weights, [&](const GroupBuffer* weight) { return &weight->home() != &home; })) return false;
  if (home.accepts(step)) return true;
  if (!std::holds_alternative<step::Plain>(step)) return false;
  Member& host = members_[cpu()];
  for (GroupBuffer* weight : weights) {
    if (!weight->source && &home != &host) return false;
    weight->on(host);
  }
  return host.accepts(step);
}

std::unique_ptr<Executable> DeviceGroup::compile(const Program& program) {
  for (const Step& step : program.steps) move_declined_caches(step);
  return compile_split(program,
                       [&](const Step& step, Member* nearest) -> Member& { return member_for(step, nearest); });
}

Member& DeviceGroup::home_of(const Step& step) const {
  if (members_.size() == 1) return members_.front();
  if (const std::vector<GroupBuffer*> weights = weights_of(step); !weights.empty()) return weights[0]->home();
  Member* home = main_home(step);
  return home != nullptr ? *home : members_.front();
}

Member& DeviceGroup::member_for(const Step& step, Member* nearest) {
  Member& home = home_of(step);
  Member& first = nearest != nullptr && weights_of(step).empty() ? *nearest : home;
  if (first.accepts(step)) return first;
  const bool plain = std::holds_alternative<step::Plain>(step);
  if (!plain || !members_[cpu()].accepts(step)) return home;
  notify(first, step_label(step));
  return members_[cpu()];
}

// Keys and values stay together.
void DeviceGroup::move_declined_caches(const Step& step) {
  const auto* plain = std::get_if<step::Plain>(&step);
  const std::vector<const Operand*> caches = plain != nullptr ? caches_of(*plain) : std::vector<const Operand*>{};
  if (caches.empty() || std::ranges::any_of(caches, &Operand::temporary)) return;
  const Member& home = GroupBuffer::of(*caches.front()).home();
  const bool accepted = home.accepts(step);
  if (accepted && &home == &GroupBuffer::of(*caches.back()).home()) return;
  if (!accepted) notify(home, step_label(step));
  for (const Operand* cache : caches) GroupBuffer::of(*cache).move_home(members_[cpu()]);
}

void DeviceGroup::notify(const Member& member, const std::string& work) {
  const std::string message = fmt::format("{} cannot run {}, so the CPU does", member.name(), work);
  if (options_.notify && told_.insert(message).second) options_.notify(message);
}

}  // namespace wayra
