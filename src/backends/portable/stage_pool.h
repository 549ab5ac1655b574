#pragma once

#include <algorithm>
#include <memory>
#include <vector>

namespace wayra::portable {

// The pinned memory that a driver's copies pass through. A download's future shares its stage until it is read.
template <class Stage>
class StagePool {
 public:
  // The oldest unshared stage, or a new one if its copy is under way and there are not yet `enough`. The caller waits
  // for the copy of what it gets.
  template <class HasEnded>
  std::shared_ptr<Stage> take(ptrdiff_t enough, const HasEnded& has_ended) {
    const auto is_unshared = [](const std::shared_ptr<Stage>& stage) { return stage.use_count() == 1; };
    const auto oldest = std::ranges::find_if(stages_, is_unshared);
    if (oldest == stages_.end() || (std::ranges::count_if(stages_, is_unshared) < enough && !has_ended(**oldest)))
      return stages_.emplace_back(std::make_shared<Stage>());
    std::rotate(oldest, oldest + 1, stages_.end());
    return stages_.back();
  }

 private:
  std::vector<std::shared_ptr<Stage>> stages_;  // the oldest first
};

}  // namespace wayra::portable
