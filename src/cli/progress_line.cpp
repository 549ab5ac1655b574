#include "cli/progress_line.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>

namespace wayra::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

ProgressLine::ProgressLine(bool slow) : terminal_(isatty(STDERR_FILENO) != 0), slow_(slow) {}

ProgressLine::~ProgressLine() {
  if (terminal_ && !shown_.empty()) std::fputs(kEraseLine, stderr);
}

void ProgressLine::show(std::string_view job, double share) {
  if (!terminal_ && !slow_) return;
  const int percent = static_cast<int>(share * 100);
  std::string line = fmt::format("{} {:3}%", job, terminal_ ? percent : percent / 10 * 10);
  if (line == shown_) return;
  shown_ = std::move(line);
  fmt::print(stderr, "{}{}{}", terminal_ ? kEraseLine : "", shown_, terminal_ ? "" : "\n");
}

}  // namespace wayra::cli
