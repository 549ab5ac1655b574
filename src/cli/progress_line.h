#pragma once

#include <string>
#include <string_view>

namespace wayra::cli {

// Shows on stderr how far a job has come. On a terminal it is one line, rewritten in place and erased at the end.
class ProgressLine {
 public:
  // Elsewhere it is a line for each tenth of a `slow` job, and nothing for a quick one.
  explicit ProgressLine(bool slow);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void show(std::string_view job, double share);

 private:
  bool terminal_;
  bool slow_;
  std::string shown_;
};

}  // namespace wayra::cli
