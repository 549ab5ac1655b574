#include "text/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace wayra {

StopMatcher::Search::Search(std::string stop_text) : stop(std::move(stop_text)), fallback(stop.size()) {
  for (size_t matched = 2; matched < stop.size(); ++matched) {
    fallback[matched] = next(fallback[matched - 1], stop[matched - 1]);
  }
}

size_t StopMatcher::Search::next(size_t from, char byte) const {
  while (from > 0 && stop[from] != byte) from = fallback[from];
  return stop[from] == byte ? from + 1 : 0;
}

StopMatcher::StopMatcher(std::vector<std::string> stops) {
  std::erase(stops, "");
  std::ranges::sort(stops, [](const auto& a, const auto& b) { return a.size() > b.size(); });
  searches_.reserve(stops.size());
  for (std::string& stop : stops) searches_.emplace_back(std::move(stop));
}

std::string StopMatcher::push(std::string_view text) {
  if (stopped()) return {};
  for (const char byte : text) {
    held_ += byte;
    for (Search& search : searches_) {
      search.progress = search.next(search.progress, byte);
      if (search.progress == search.stop.size()) {
        matched_ = search.stop;
        held_.resize(held_.size() - search.stop.size());
        return std::exchange(held_, {});
      }
    }
  }
  size_t undecided = 0;
  for (const Search& search : searches_) undecided = std::max(undecided, search.progress);
  std::string released = held_.substr(0, held_.size() - undecided);
  held_.erase(0, released.size());
  return released;
}

std::string StopMatcher::finish() {
  for (Search& search : searches_) search.progress = 0;
  return std::exchange(held_, {});
}

}  // namespace wayra
