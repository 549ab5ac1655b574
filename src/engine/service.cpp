#include "engine/service.h"

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "engine/channel.h"
#include "engine/engine.h"
#include "engine/memory_plan.h"

namespace wayra {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kShuttingDown = "the server is shutting down";

double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

}  // namespace

class Service::Loop {
 public:
  Loop(const Model& model, Device& device, const ServiceOptions& options)
      : options_{plan_memory(model, device, options.engine).options, options.max_waiting, options.stall_after},
        vocabulary_(model.info().vocabulary),
        engine_(model, device, options_.engine) {
    totals_.pages = published_.pages = options_.engine.pages;
    thread_ = std::thread([this] { serve(); });
  }

  ~Loop() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
      fail_all(kShuttingDown);
    }
    work_arrived_.notify_one();
    thread_.join();
  }

  const EngineOptions& options() const { return options_.engine; }

  std::vector<Stream> submit(std::vector<Request> requests) {
    for (const Request& request : requests) request.validate(vocabulary_, options_.engine.context);
    std::vector<Stream> streams;
    const std::scoped_lock lock(mutex_);
    check_room(requests.size());
    for (Request& request : requests) {
      const auto channel = std::make_shared<Stream::Channel>();
      channel->usage.prompt_tokens = static_cast<int>(request.prompt.size());
      streams.push_back(Stream(channel));
      channels_.insert(channel);
      arrivals_.emplace_back(std::move(request), Active{channel, channel->usage, Clock::now()});
    }
    work_arrived_.notify_one();
    return streams;
  }

  ServiceMetrics metrics() const {
    const std::scoped_lock lock(mutex_);
    ServiceMetrics metrics = published_;
    metrics.waiting = static_cast<int>(channels_.size()) - metrics.running;
    return metrics;
  }

  Health health() const {
    const std::scoped_lock lock(mutex_);
    if (failure_) return {Health::State::failed, *failure_};
    if (const auto now = Clock::now(); busy_since_ && now - *busy_since_ > options_.stall_after) {
      return {Health::State::stalled,
              fmt::format("the engine has been in one step for {:.0f} seconds", seconds_between(*busy_since_, now))};
    }
    return draining_ ? Health{Health::State::draining, kShuttingDown} : Health{};
  }

  bool drain(std::chrono::milliseconds grace) {
    std::unique_lock lock(mutex_);
    draining_ = true;
    if (went_idle_.wait_for(lock, grace, [&] { return channels_.empty() && !busy_since_; })) return true;
    fail_all(kShuttingDown);
    return false;
  }

 private:
  struct Active {
    std::shared_ptr<Stream::Channel> channel;
    Usage usage;
    Clock::time_point submitted;
    std::optional<Clock::time_point> last_event;
  };

  // These two need the mutex.
  void check_room(size_t count) const {
    if (failure_) throw Unavailable(*failure_);
    if (draining_) throw Unavailable(kShuttingDown);
    const size_t limit = static_cast<size_t>(options_.engine.max_sequences) + options_.max_waiting;
    if (channels_.size() + count > limit) {
      throw QueueFull(fmt::format("the queue is full, with a limit of {} requests; try again later", limit));
    }
  }

  void fail_all(const std::string& reason) {
    for (const auto& channel : channels_) channel->fail(reason);
  }

  void serve() {
    try {
      while (take_work()) step();
    } catch (const std::exception& error) {
      const std::scoped_lock lock(mutex_);
      failure_ = fmt::format("the engine has failed: {}", error.what());
      fail_all(*failure_);
      channels_.clear();
      published_.running = 0;
      busy_since_.reset();
      went_idle_.notify_all();
    }
  }

  // Waits until there is any.
  bool take_work() {
    std::unique_lock lock(mutex_);
    busy_since_.reset();
    if (channels_.empty()) went_idle_.notify_all();
    work_arrived_.wait(lock, [&] { return stopping_ || !channels_.empty(); });
    if (stopping_) return false;
    busy_since_ = Clock::now();
    auto arrivals = std::exchange(arrivals_, {});
    lock.unlock();

    for (auto& [request, active] : arrivals) {
      const SequenceId id = engine_.open();
      engine_.submit(id, std::move(request));
      active_.emplace(id, std::move(active));
    }
    return true;
  }

  void step() {
    std::vector<SequenceId> ended;
    for (const auto& [id, active] : active_) {
      if (active.channel->closed) ended.push_back(id);
    }
    if (!ended.empty()) retire(ended);
    if (!engine_.busy()) return;

    const std::span<const Event> events = engine_.step();
    const Clock::time_point now = Clock::now();
    std::vector<std::pair<std::shared_ptr<Stream::Channel>, Usage>> readers;
    readers.reserve(events.size());
    ended.clear();
    for (const Event& event : events) {
      Active& active = active_.at(event.sequence);
      count(event, now, active);
      readers.emplace_back(active.channel, active.usage);
      if (event.finish) ended.push_back(event.sequence);
    }
    // First, so that whoever has read a request's end finds it in the metrics, and its place in the queue free.
    retire(ended);
    for (size_t index = 0; index < events.size(); ++index)
      readers[index].first->push(events[index], readers[index].second);
    for (const auto& [channel, usage] : readers) channel->arrived.notify_one();
  }

  void count(const Event& event, Clock::time_point now, Active& active) {
    const auto add = [](auto& own, auto& total, auto amount) {
      own += amount;
      total += amount;
    };
    Usage& usage = active.usage;
    if (active.last_event) {
      add(usage.generation_seconds, totals_.generation_seconds, seconds_between(*active.last_event, now));
    } else {
      const Scheduler::Progress& progress = engine_.scheduler().sequence(event.sequence).progress;
      const Clock::time_point start = progress.first_step.value_or(now);
      usage.queue_seconds = seconds_between(active.submitted, start);
      add(usage.prompt_seconds, totals_.prompt_seconds, seconds_between(start, now));
      add(usage.cached_tokens, totals_.cached_tokens, progress.cached_tokens);
      totals_.prompt_tokens += usage.prompt_tokens - usage.cached_tokens;
    }
    active.last_event = now;
    add(usage.generated_tokens, totals_.generated_tokens, event.token ? 1 : 0);
    add(usage.drafted_tokens, totals_.drafted_tokens, event.drafted);
    add(usage.accepted_draft_tokens, totals_.accepted_draft_tokens, event.foreseen ? 1 : 0);
  }

  // Forgets these requests, and publishes the metrics.
  void retire(const std::vector<SequenceId>& ended) {
    for (const SequenceId id : ended) engine_.close(id);
    const Scheduler& scheduler = engine_.scheduler();
    totals_.requests += std::ssize(ended);
    totals_.steps = engine_.counts().steps;
    totals_.step_sequences = engine_.counts().sequences;
    totals_.preemptions = scheduler.preemptions();
    totals_.running = static_cast<int>(scheduler.running().size());
    totals_.used_pages = static_cast<int>(scheduler.cache().size() - scheduler.cache().available());
    totals_.cached_pages = static_cast<int>(scheduler.cache().unheld());

    const std::scoped_lock lock(mutex_);
    for (const SequenceId id : ended) channels_.erase(active_.extract(id).mapped().channel);
    published_ = totals_;
  }

  const ServiceOptions options_;
  const int64_t vocabulary_;

  // The engine's thread alone uses these.
  Engine engine_;
  std::unordered_map<SequenceId, Active> active_;
  ServiceMetrics totals_;

  // Never held during a step.
  mutable std::mutex mutex_;
  std::condition_variable work_arrived_, went_idle_;
  std::unordered_set<std::shared_ptr<Stream::Channel>> channels_;  // of every request that has not ended
  std::vector<std::pair<Request, Active>> arrivals_;
  ServiceMetrics published_;
  std::optional<Clock::time_point> busy_since_;
  std::optional<std::string> failure_;
  bool draining_ = false, stopping_ = false;

  std::thread thread_;
};

Service::Service(const Model& model, Device& device, const ServiceOptions& options)
    : loop_(std::make_unique<Loop>(model, device, options)) {}

Service::~Service() = default;

const EngineOptions& Service::options() const { return loop_->options(); }

Stream Service::submit(Request request) {
  std::vector<Request> requests;
  requests.push_back(std::move(request));
  return std::move(loop_->submit(std::move(requests)).front());
}

std::vector<Stream> Service::submit(std::vector<Request> requests) { return loop_->submit(std::move(requests)); }
ServiceMetrics Service::metrics() const { return loop_->metrics(); }
Health Service::health() const { return loop_->health(); }
bool Service::drain(std::chrono::milliseconds grace) { return loop_->drain(grace); }

}  // namespace wayra
