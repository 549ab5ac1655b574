#include "device/split_program.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <unordered_map>
#include <utility>

#include "base/portable.h"

namespace wayra {
namespace {

// Bytes of a buffer, from one member's copy of it to the same place in another's.
struct Transfer {
  GroupBuffer* buffer;
  size_t begin, end;
  Member *from, *to;

  bool operator==(const Transfer&) const = default;
};

struct Segment {
  Member* member;
  Program program;
  std::vector<Transfer> before, after;
  std::unique_ptr<Executable> executable;
};

// Just past its last byte.
size_t end_of(const Operand& operand) {
  return operand.offset + byte_size(operand.type, round_up<int64_t>(operand.reach(), type_info(operand.type).block));
}

// Finds the member with the most bytes; of equals, the first that was named.
class Tally {
 public:
  void add(Member* member, size_t bytes) {
    auto entry = std::ranges::find(entries_, member, &Entry::first);
    if (entry == entries_.end()) entry = entries_.emplace(entry, member, 0);
    entry->second += bytes;
  }

  void add_home(const Operand& operand) {
    if (operand.temporary || GroupBuffer::of(operand).constant) return;
    add(&GroupBuffer::of(operand).home(), byte_size(operand.type, operand.shape));
  }

  Member* most() const {
    return entries_.empty() ? nullptr : std::ranges::max_element(entries_, {}, &Entry::second)->first;
  }

 private:
  using Entry = std::pair<Member*, size_t>;
  std::vector<Entry> entries_;
};

class Splitter {
 public:
  explicit Splitter(const Program& program) : phase_(program.phase) {}

  Member* nearest(const Step& step) {
    Tally tally;
    if (!segments_.empty()) tally.add(segments_.back().member, 0);
    for (const Operand* input : step_inputs(step)) {
      tally.add_home(*input);
      if (!input->temporary) continue;
      for (Member* holder : temporaries_[input->value].holders) tally.add(holder, byte_size(input->type, input->shape));
    }
    for (const Operand* output : step_outputs(step)) tally.add_home(*output);
    return tally.most();
  }

  void add(const Step& step, Member& member) {
    if (segments_.empty() || segments_.back().member != &member) segments_.push_back({&member, {phase_}});
    for (const Operand* input : step_inputs(step)) fetch(*input);
    for (const Operand* output : step_outputs(step)) {
      fetch(*output);  // the step may write only a part of those bytes
      note_write(*output);
    }
    segments_.back().program.steps.push_back(step);
  }

  std::vector<Segment> compile() && {
    for (Segment& segment : segments_) {
      for (Step& step : segment.program.steps) {
        for (Operand* operand : step_operands(step)) bind(*operand, *segment.member);
      }
      segment.executable = segment.member->device().compile(std::exchange(segment.program, {}));
    }
    return std::move(segments_);
  }

 private:
  struct Temporary {
    size_t begin = std::numeric_limits<size_t>::max(), end = 0;  // of all that has been written
    std::vector<Member*> holders;
    size_t first_segment = 0, last_segment = 0;
  };

  static void add_once(std::vector<Transfer>& transfers, const Transfer& transfer) {
    if (transfer.begin < transfer.end && std::ranges::count(transfers, transfer) == 0) transfers.push_back(transfer);
  }

  void fetch(const Operand& operand) {
    Segment& segment = segments_.back();
    GroupBuffer& buffer = GroupBuffer::of(operand);
    if (!operand.temporary) {
      if (buffer.is_weight() || buffer.constant || &buffer.home() == segment.member) return;
      return add_once(segment.before, {&buffer, operand.offset, end_of(operand), &buffer.home(), segment.member});
    }
    Temporary& value = temporaries_[operand.value];
    value.last_segment = segments_.size();
    if (value.holders.empty()) {
      value.first_segment = value.last_segment;
    } else if (std::ranges::count(value.holders, segment.member) == 0) {
      add_once(segment.before, {&buffer, value.begin, value.end, value.holders.back(), segment.member});
      value.holders.push_back(segment.member);
    }
  }

  void note_write(const Operand& operand) {
    Segment& segment = segments_.back();
    GroupBuffer& buffer = GroupBuffer::of(operand);
    if (operand.temporary) {
      Temporary& value = temporaries_[operand.value];
      value.begin = std::min(value.begin, operand.offset);
      value.end = std::max(value.end, end_of(operand));
      value.holders = {segment.member};
    } else if (&buffer.home() != segment.member) {
      add_once(segment.after, {&buffer, operand.offset, end_of(operand), segment.member, &buffer.home()});
    }
  }

  void bind(Operand& operand, Member& member) {
    GroupBuffer& buffer = GroupBuffer::of(operand);
    buffer.used = true;
    operand.buffer = &buffer.on(member);
    if (!operand.temporary) return;
    // A back end may keep a temporary in a form that only its own program can read.
    const Temporary& value = temporaries_[operand.value];
    operand.temporary = value.first_segment == value.last_segment;
  }

  Phase phase_;
  std::vector<Segment> segments_;
  std::unordered_map<int, Temporary> temporaries_;  // by value
};

// Every download is queued before any is awaited.
void copy_all(const std::vector<Transfer>& transfers) {
  std::vector<std::future<std::vector<std::byte>>> downloads;
  downloads.reserve(transfers.size());
  for (const auto& [buffer, begin, end, from, to] : transfers) {
    downloads.push_back(from->device().download(buffer->on(*from), begin, end - begin));
  }
  for (size_t index = 0; index < transfers.size(); ++index) {
    const auto& [buffer, begin, end, from, to] = transfers[index];
    to->device().upload(buffer->on(*to), begin, downloads[index].get());
  }
}

class SplitExecutable final : public Executable {
 public:
  explicit SplitExecutable(std::vector<Segment> segments) : segments_(std::move(segments)) {}
  SplitExecutable(const SplitExecutable&) = delete;
  SplitExecutable& operator=(const SplitExecutable&) = delete;

  // Its owner has waited for a download, but that was from one member only.
  ~SplitExecutable() override {
    try {
      for (const Segment& segment : segments_) segment.member->wait();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a device that has failed runs nothing more
    }
  }

  void run() override {
    for (const Segment& segment : segments_) {
      copy_all(segment.before);
      segment.executable->run();
      copy_all(segment.after);
    }
  }

  // Copies count towards the step that waits for them.
  std::vector<double> profile() override {
    std::vector<double> seconds;
    for (const Segment& segment : segments_) {
      const auto start = std::chrono::steady_clock::now();
      copy_all(segment.before);
      const std::chrono::duration<double> copying = std::chrono::steady_clock::now() - start;
      std::vector<double> own = segment.executable->profile();
      own.front() += copying.count();
      seconds.insert(seconds.end(), own.begin(), own.end());
      copy_all(segment.after);
    }
    return seconds;
  }

 private:
  std::vector<Segment> segments_;
};

}  // namespace

std::unique_ptr<Executable> compile_split(const Program& program, const ChooseMember& choose) {
  Splitter splitter(program);
  for (const Step& step : program.steps) splitter.add(step, choose(step, splitter.nearest(step)));
  std::vector<Segment> segments = std::move(splitter).compile();
  if (segments.size() == 1 && segments[0].before.empty()) return std::move(segments[0].executable);
  return std::make_unique<SplitExecutable>(std::move(segments));
}

Member* main_home(const Step& step) {
  Tally tally;
  for (const Operand* input : step_inputs(step)) tally.add_home(*input);
  for (const Operand* output : step_outputs(step)) tally.add_home(*output);
  return tally.most();
}

}  // namespace wayra
