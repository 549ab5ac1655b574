#pragma once

#include <memory>
#include <string>

#include "text/reply/input.h"
#include "text/reply/reply_syntax.h"

namespace wayra::reply {

// Finds the end of one JSON value, without judging it.
class JsonScanner {
 public:
  // Reads on. True once the value has ended, or a tag shows that it never will.
  bool scan(Input& input);

 private:
  int64_t depth_ = 0;
  bool in_string_ = false, after_backslash_ = false;
};

// Turns the arguments of one call into JSON as they arrive.
class ArgumentReader {
 public:
  virtual ~ArgumentReader() = default;

  // Appends to `json`, and returns true at their end. What it does not understand stays unsettled.
  virtual bool read(Input& input, std::string& json) = 0;
  // The reply has ended first, and all input is read. The JSON stays unfinished, so that nobody takes it for whole.
  virtual void cut_off(Input& /*input*/, std::string& /*json*/) {}
};

// The format and the types must outlive it.
std::unique_ptr<ArgumentReader> make_argument_reader(const ToolFormat& format, const ParameterTypes& types);

}  // namespace wayra::reply
