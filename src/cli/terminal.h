#pragma once

#include <memory>
#include <optional>
#include <string>

struct editline;
struct history;

namespace wayra::cli {

// A chat's keyboard. While one exists, Ctrl-C does not end the program.
class Terminal {
 public:
  Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal();

  // With line editing and history. A pasted line, or one that ends in a backslash, goes on. Ctrl-C starts over, and
  // Ctrl-D gives nothing.
  std::optional<std::string> read_message();

  // Whether Ctrl-C was pressed since the last message was read.
  static bool interrupted();

 private:
  std::unique_ptr<struct history, void (*)(struct history*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
};

}  // namespace wayra::cli
