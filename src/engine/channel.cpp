#include "engine/channel.h"

#include <utility>

namespace wayra {

void Stream::Channel::push(const Event& event, const Usage& so_far) {
  const std::scoped_lock lock(mutex);
  if (closed) return;
  events.push_back(event);
  usage = so_far;
  if (event.finish) closed = true;
}

void Stream::Channel::fail(const std::string& reason) {
  {
    const std::scoped_lock lock(mutex);
    if (closed.exchange(true)) return;
    events.push_back({.finish = Finish::failed, .error = reason});
  }
  arrived.notify_one();
}

Stream::Stream(std::shared_ptr<Channel> channel) : channel_(std::move(channel)), usage_(channel_->usage) {}

Stream::Stream(Stream&&) noexcept = default;

Stream& Stream::operator=(Stream&& other) noexcept {
  if (this == &other) return *this;
  cancel();
  channel_ = std::move(other.channel_);
  usage_ = other.usage_;
  return *this;
}

Stream::~Stream() { cancel(); }

std::vector<Event> Stream::read(std::chrono::milliseconds timeout) {
  if (!channel_) return {};
  std::unique_lock lock(channel_->mutex);
  channel_->arrived.wait_for(lock, timeout, [&] { return !channel_->events.empty() || channel_->closed; });
  usage_ = channel_->usage;
  return std::exchange(channel_->events, {});
}

void Stream::cancel() {
  if (channel_) std::exchange(channel_, nullptr)->closed = true;
}

}  // namespace wayra
