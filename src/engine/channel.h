#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "engine/service.h"

namespace wayra {

// Carries one request's events from the engine's thread to its Stream.
struct Stream::Channel {
  std::mutex mutex;
  std::condition_variable arrived;
  std::vector<Event> events;
  Usage usage;
  std::atomic<bool> closed = false;  // takes no more events

  // Wakes nobody: notify `arrived` afterwards.
  void push(const Event& event, const Usage& so_far);
  void fail(const std::string& reason);
};

}  // namespace wayra
