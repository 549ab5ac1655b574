#include "cli/terminal.h"

#include <histedit.h>

#include <atomic>
#include <clocale>
#include <csignal>
#include <cstdio>

#include "base/error.h"

namespace wayra::cli {
namespace {

constexpr int kHistoryLines = 1000;

std::atomic<bool> interrupt_seen = false;

// Reading a line is to be cut short, but writing a reply is not.
void on_interrupt(void (*handler)(int), bool restart_calls) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = restart_calls ? SA_RESTART : 0;
  sigaction(SIGINT, &action, nullptr);
}

void note_interrupt(int) { interrupt_seen = true; }

const char* first_prompt(EditLine*) { return "> "; }
const char* further_prompt(EditLine*) { return "  "; }

EditLine* new_editor() {
  std::setlocale(LC_CTYPE, "");  // libedit decodes keys by the locale
  if (MB_CUR_MAX == 1) std::setlocale(LC_CTYPE, "C.UTF-8");
  return el_init("wayra", stdin, stderr, stderr);
}

}  // namespace

Terminal::Terminal() : history_(history_init(), history_end), editor_(new_editor(), el_end) {
  require(history_ && editor_, "cannot set up line editing on this terminal; give the prompt with -p");
  HistEvent event;
  ::history(history_.get(), &event, H_SETSIZE, kHistoryLines);
  el_set(editor_.get(), EL_HIST, ::history, history_.get());
  el_set(editor_.get(), EL_EDITOR, "emacs");
  on_interrupt(note_interrupt, true);
}

Terminal::~Terminal() { on_interrupt(SIG_DFL, true); }

std::optional<std::string> Terminal::read_message() {
  on_interrupt(note_interrupt, false);
  std::string message;
  for (bool goes_on = true; goes_on;) {
    interrupt_seen = false;
    el_resize(editor_.get());
    el_set(editor_.get(), EL_PROMPT, message.empty() ? first_prompt : further_prompt);
    int size = 0;
    const char* line = el_gets(editor_.get(), &size);
    if (line == nullptr) {
      std::fputc('\n', stderr);
      if (!interrupt_seen) return std::nullopt;
      message.clear();
      continue;
    }
    std::string text = line;
    if (text.ends_with('\n')) text.pop_back();
    HistEvent event;
    if (!text.empty()) ::history(history_.get(), &event, H_ENTER, text.c_str());
    goes_on = text.ends_with('\\');
    if (goes_on) text.back() = '\n';
    message += text;
  }
  on_interrupt(note_interrupt, true);
  return message;
}

bool Terminal::interrupted() { return interrupt_seen; }

}  // namespace wayra::cli
