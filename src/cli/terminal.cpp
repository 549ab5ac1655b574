#include "cli/terminal.h"

#include <histedit.h>

#include <atomic>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <utility>

#include "base/error.h"

namespace wayra::cli {
namespace {

constexpr int kHistoryLines = 1000;

std::atomic<bool> interrupt_seen = false;

void note_interrupt(int) { interrupt_seen = true; }

unsigned char drop_line(EditLine*, int) {
  interrupt_seen = true;
  return CC_EOF;
}

// Once asked, a terminal puts marks around pasted text, whose line ends then need not send the message.
constexpr const char* kBracketPastes = "\x1b[?2004h";
constexpr const char* kPlainPastes = "\x1b[?2004l";

unsigned char take_paste(EditLine* editor, int) {
  constexpr std::wstring_view kEnd = L"\x1b[201~";
  std::wstring text;
  wchar_t partner = 0;  // the other half of a CRLF, which the terminal may have swapped
  for (wchar_t letter = 0; !text.ends_with(kEnd);) {
    if (el_wgetc(editor, &letter) != 1) return CC_EOF;
    if (letter == std::exchange(partner, 0)) continue;
    if (letter == L'\r' || letter == L'\n') partner = letter == L'\r' ? L'\n' : L'\r';
    text += partner != 0 ? L'\n' : letter;
  }
  text.resize(text.size() - kEnd.size());
  el_winsertstr(editor, text.c_str());
  return CC_REFRESH;
}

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
  // While a line is edited Ctrl-C is a key, since a signal that came just before libedit's read would not end it.
  el_set(editor_.get(), EL_SETTY, "-d", "-intr", nullptr);
  el_set(editor_.get(), EL_ADDFN, "drop-line", "Drop the message", drop_line);
  el_set(editor_.get(), EL_BIND, "^C", "drop-line", nullptr);
  el_set(editor_.get(), EL_ADDFN, "take-paste", "Insert pasted text", take_paste);
  el_set(editor_.get(), EL_BIND, "\\e[200~", "take-paste", nullptr);
  std::signal(SIGINT, note_interrupt);
}

Terminal::~Terminal() { std::signal(SIGINT, SIG_DFL); }

std::optional<std::string> Terminal::read_message() {
  std::string message;
  for (bool goes_on = true; goes_on;) {
    interrupt_seen = false;
    el_resize(editor_.get());
    el_set(editor_.get(), EL_PROMPT, message.empty() ? first_prompt : further_prompt);
    el_set(editor_.get(), EL_PREP_TERM, 1);  // before the prompt shows, so that no key after it is misread
    int size = 0;
    std::fputs(kBracketPastes, stderr);
    const char* line = el_gets(editor_.get(), &size);
    std::fputs(kPlainPastes, stderr);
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
  return message;
}

bool Terminal::interrupted() { return interrupt_seen; }

}  // namespace wayra::cli
