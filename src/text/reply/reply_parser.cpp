#include "text/reply/reply_parser.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/ascii.h"
#include "text/reply/arguments.h"
#include "text/utf8_stream.h"

namespace wayra {
namespace {

using namespace reply;
using Kind = ReplyDelta::Kind;

std::optional<std::string> string_in(std::string_view json) {
  if (!json.starts_with('"')) return std::nullopt;
  const nlohmann::json value = nlohmann::json::parse(json, nullptr, false);
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

}  // namespace

class ReplyParser::Machine {
 public:
  explicit Machine(std::shared_ptr<const ReplySyntax> syntax)
      : syntax_(std::move(syntax)), format_(syntax_->tools), trims_start_(syntax_->thinking == Thinking::closed) {
    if (syntax_->thinking == Thinking::open) begin_reasoning();
  }

  bool reads_control(std::string_view spelling) const {
    const auto is_in = [&](std::initializer_list<std::string_view> markers) {
      return std::ranges::any_of(markers, [&](std::string_view marker) { return marker.starts_with(spelling); });
    };
    if (spelling.empty()) return false;
    if (is_harmony())
      return is_in({harmony::kStart, harmony::kChannel, harmony::kConstrain, harmony::kMessage, harmony::kEnd});
    const ArgumentTags& tags = format_.tags;
    return is_in({syntax_->reasoning.open, syntax_->reasoning.close}) ||
           (has_tools() && is_in({format_.call_open, format_.name_open, format_.id_open, format_.name_close,
                                  format_.call_close, format_.string_delimiter, tags.key_open, tags.key_close,
                                  tags.value_open, tags.value_close, tags.close}));
  }

  std::vector<ReplyDelta> push(std::string_view text) {
    run(utf8_.push(text));
    return std::exchange(deltas_, {});
  }

  std::vector<ReplyDelta> finish() {
    run(utf8_.finish());
    input_.skip(input_.rest().size());
    if (step_ == &Machine::arguments) {
      std::string json;
      reader_->cut_off(input_, json);
      add(Kind::arguments, json);
    }
    add_text(input_.settle());
    if (!in_reasoning_ && !has_called_) add(Kind::content, std::exchange(held_space_, {}));
    return std::exchange(deltas_, {});
  }

 private:
  // Each returns false when it needs more input, and decides nothing that more input could change.
  using Step = bool (Machine::*)();

  bool go(Step step) {
    step_ = step;
    return true;
  }

  void run(std::string_view text) {
    input_.append(text);
    while (!input_.rest().empty() && (this->*step_)()) continue;
  }

  bool has_tools() const { return !syntax_->functions.empty(); }
  bool is_harmony() const { return format_.style == CallStyle::harmony; }

  void add(Kind kind, std::string_view text) {
    if (text.empty()) return;
    if (kind == Kind::call || deltas_.empty() || deltas_.back().kind != kind) deltas_.push_back({kind, ""});
    deltas_.back().text += text;
  }

  // White space next to reasoning or a call is the format's, and not the reply's.
  void add_text(std::string_view text) {
    if (trims_start_) text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
    trims_start_ = trims_start_ && text.empty();
    const bool is_split = in_reasoning_ && syntax_->split_reasoning;
    const bool may_trim_end = in_reasoning_ ? is_split : has_tools();
    const size_t end = may_trim_end ? text.find_last_not_of(kSpaces) + 1 : text.size();
    if (end > 0) add(is_split ? Kind::reasoning : Kind::content, std::exchange(held_space_, {}).append(text, 0, end));
    held_space_ += text.substr(end);
  }

  // After a marker of reasoning has been read.
  void end_marker() {
    const std::string_view marker = input_.settle();
    if (!syntax_->split_reasoning) return add_text(marker);
    held_space_.clear();
    trims_start_ = true;
  }

  void begin_reasoning() {
    in_reasoning_ = true;
    end_marker();
  }

  bool start() {
    if (is_harmony()) return go(&Machine::header);
    if (syntax_->reasoning.open.empty()) return go(&Machine::content_start);
    input_.skip_any_of(kSpaces);
    const Seen seen = input_.take({syntax_->reasoning.open});
    if (seen == Seen::yes) begin_reasoning();
    return seen != Seen::maybe && go(in_reasoning_ ? &Machine::reasoning : &Machine::content_start);
  }

  bool reasoning() {
    const std::string_view close = is_harmony() ? harmony::kEnd : syntax_->reasoning.close;
    const bool has_ended = input_.skip_to({close});
    add_text(input_.settle());
    if (!has_ended) return false;
    input_.take({close});
    end_marker();
    in_reasoning_ = false;
    return go(is_harmony() ? &Machine::header : &Machine::content_start);
  }

  bool content_start() {
    if (!has_tools() || !format_.is_whole_reply) return go(&Machine::content);
    input_.skip_any_of(kSpaces);
    return input_.take({format_.call_open}) != Seen::maybe && go(&Machine::object_start);
  }

  bool content() {
    const bool finds_calls = has_tools() && !format_.is_whole_reply;
    const std::string_view open = is_harmony() ? harmony::kEnd : finds_calls ? format_.call_open : "";
    // Qwen's coding models often leave out the outer tag.
    const bool is_lenient = finds_calls && !syntax_->has_grammar && !format_.tags.close.empty();
    const bool found = input_.skip_to({open, is_lenient ? format_.name_open : ""});
    add_text(input_.settle());
    if (!found) return false;
    input_.take({open});
    if (is_harmony()) input_.settle();
    return go(is_harmony()                        ? &Machine::header
              : format_.style == CallStyle::named ? &Machine::name_open
                                                  : &Machine::object_start);
  }

  // What was read since the last thing understood is content after all.
  bool abandon() {
    end_call();
    add_text(input_.settle());
    return go(&Machine::content);
  }

  bool begin_call(std::string_view name) {
    // A call of an unknown function is still a call, if a marker says so: the client can tell the model.
    const auto function = syntax_->functions.find(name);
    const bool is_known = function != syntax_->functions.end();
    const bool is_name = !name.empty() && name.size() <= kMaxNameBytes && std::ranges::all_of(name, is_name_byte);
    if (!is_known && (!is_name || format_.is_whole_reply)) return false;
    static const ParameterTypes untyped;
    reader_ = make_argument_reader(format_, is_known ? function->second : untyped);
    add(Kind::call, name);
    input_.settle();
    in_call_ = has_called_ = true;
    has_arguments_ = false;
    return true;
  }

  void add_arguments(std::string_view json) {
    add(Kind::arguments, json);
    has_arguments_ = has_arguments_ || !json.empty();
  }

  void end_call() {
    if (std::exchange(in_call_, false) && !has_arguments_) add_arguments("{}");
  }

  bool arguments() {
    std::string json;
    const bool has_ended = reader_->read(input_, json);
    add_arguments(json);
    if (!has_ended) return false;
    if (format_.style == CallStyle::object) return go(&Machine::member);
    end_call();
    return input_.unsettled().empty() ? go(&Machine::after_call) : abandon();
  }

  bool after_call() {
    if (!input_.skip_any_of(format_.is_list ? " \t\r\n,]" : kSpaces)) {
      input_.settle();
      return false;
    }
    input_.settle();
    if (format_.is_list && input_.rest()[0] == '{') return go(&Machine::object_start);
    const Seen seen = input_.take({format_.tags.close, format_.call_close});
    input_.settle();
    return seen == Seen::no ? go(&Machine::content) : seen == Seen::yes;
  }

  bool name_open() {
    if (!input_.skip_any_of(kSpaces)) return false;
    const Seen seen = input_.take({format_.name_open});
    if (seen == Seen::maybe) return false;
    name_.clear();
    return seen == Seen::yes || format_.name_open.empty() ? go(&Machine::name) : abandon();
  }

  bool name() {
    if (!is_name_byte(input_.rest()[0])) return go(&Machine::name_close);
    name_ += input_.rest()[0];
    input_.skip(1);
    return true;
  }

  bool name_close() {
    if (!input_.skip_any_of(kSpaces)) return false;
    if (input_.take({format_.id_open}) == Seen::yes) return go(&Machine::call_id);
    if (input_.peek({format_.id_open}) == Seen::maybe) return false;
    // With no mark at the end of the name, the arguments must follow.
    const Seen seen = !format_.name_close.empty()         ? input_.take({format_.name_close})
                      : !format_.string_delimiter.empty() ? input_.peek({"{"})
                                                          : input_.peek({format_.tags.key_open, format_.call_close});
    return seen != Seen::maybe && (seen == Seen::yes && begin_call(name_) ? go(&Machine::arguments) : abandon());
  }

  bool call_id() {
    if (!is_name_byte(input_.rest()[0])) return go(&Machine::name_close);
    input_.skip(1);
    return true;
  }

  bool object_start() {
    if (!input_.skip_any_of(format_.is_list ? " \t\r\n[" : kSpaces)) return false;
    early_arguments_.clear();
    return input_.take({"{"}) == Seen::yes ? go(&Machine::member) : abandon();
  }

  bool member() {
    if (!input_.skip_any_of(" \t\r\n,")) return false;
    if (input_.rest()[0] == '"') return begin_piece(&Machine::key);
    const Seen seen = input_.take({"}", format_.call_close});
    if (seen == Seen::maybe) return false;
    if (seen == Seen::no || !in_call_) return abandon();
    input_.settle();
    end_call();
    return go(&Machine::after_call);
  }

  bool begin_piece(Step step) {
    scanner_ = {};
    piece_start_ = input_.unsettled().size();
    return go(step);
  }

  std::string_view piece() const { return input_.unsettled().substr(piece_start_); }
  bool is_at_arguments() const { return key_ == "arguments" || key_ == "parameters"; }

  bool key() {
    if (!scanner_.scan(input_)) return false;
    key_ = string_in(piece()).value_or("");
    const bool has_arguments = in_call_ ? has_arguments_ : !early_arguments_.empty();
    const bool is_new = is_at_arguments() ? !has_arguments : key_ == "name" && !in_call_;
    return is_new || key_ == "id" || key_ == "type" ? go(&Machine::value_start) : abandon();
  }

  bool value_start() {
    if (!input_.skip_any_of(" \t\r\n:")) return false;
    const bool streams = in_call_ && is_at_arguments() && input_.rest()[0] == '{';
    return streams ? go(&Machine::arguments) : begin_piece(&Machine::value);
  }

  bool value() {
    if (!scanner_.scan(input_)) return false;
    // Some models write the arguments as a string, or before the name.
    if (is_at_arguments() && !piece().starts_with("null"))
      early_arguments_ = string_in(piece()).value_or(std::string(piece()));
    if (key_ == "name" && !begin_call(string_in(piece()).value_or(""))) return abandon();
    if (in_call_) {
      add_arguments(std::exchange(early_arguments_, {}));
      input_.settle();
    }
    return go(&Machine::member);
  }

  // Of a Harmony message, such as "<|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json".
  bool header() {
    const Seen seen = input_.take({harmony::kMessage});
    if (seen == Seen::maybe) return false;
    if (seen == Seen::no) {
      input_.skip(1);
      return input_.unsettled().size() <= 2 * kMaxNameBytes || abandon();
    }
    const std::string_view text = input_.unsettled();
    if (const size_t to = text.find("to="); to != std::string_view::npos) {
      std::string_view name = text.substr(to + 3);
      name = {name.begin(), std::ranges::find_if_not(name, is_name_byte)};
      if (name.starts_with("functions.")) name.remove_prefix(name.find('.') + 1);
      if (has_tools() && begin_call(name)) return go(&Machine::arguments);
    }
    if (text.find("<|channel|>analysis") == std::string_view::npos) {
      input_.settle();
      trims_start_ = false;
      return go(&Machine::content);
    }
    begin_reasoning();
    return go(&Machine::reasoning);
  }

  std::shared_ptr<const ReplySyntax> syntax_;
  const ToolFormat& format_;
  Utf8Stream utf8_;
  Input input_;
  Step step_ = &Machine::start;
  std::vector<ReplyDelta> deltas_;

  std::string held_space_;
  bool trims_start_;
  bool in_reasoning_ = false, in_call_ = false, has_called_ = false, has_arguments_ = false;

  std::unique_ptr<ArgumentReader> reader_;
  std::string name_, key_, early_arguments_;
  JsonScanner scanner_;
  size_t piece_start_ = 0;  // in the unsettled text
};

ReplyParser::ReplyParser(std::shared_ptr<const ReplySyntax> syntax)
    : machine_(std::make_unique<Machine>(syntax ? std::move(syntax) : std::make_shared<const ReplySyntax>())) {}
ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

bool ReplyParser::reads_control(std::string_view spelling) const { return machine_->reads_control(spelling); }
std::vector<ReplyDelta> ReplyParser::push(std::string_view text) { return machine_->push(text); }
std::vector<ReplyDelta> ReplyParser::finish() { return machine_->finish(); }

}  // namespace wayra
