#include "cache/rolling_cache.h"

#include <algorithm>
#include <utility>

#include "base/portable.h"

namespace wayra {

Snapshot::Snapshot(RollingCache& cache, Rolling held, int position)
    : cache_(&cache),
      held_(std::move(held)),
      position_(position),
      place_(cache.snapshots_.insert(cache.snapshots_.end(), this)) {
  cache.hold(held_);
}

void Snapshot::evict() {
  if (evicted()) return;
  cache_->release(held_);
  cache_->snapshots_.erase(place_);
  cache_ = nullptr;
}

RollingCache::RollingCache(const RollingSizes& sizes, int page_tokens)
    : window_(sizes.window),
      page_tokens_(page_tokens),
      pages_(static_cast<size_t>(sizes.window_pages)),
      slots_(static_cast<size_t>(sizes.state_slots)) {}

void RollingCache::move_window(Rolling& rolling, int first, int end) {
  while (rolling.first_page < first_page(first)) pages_.release(rolling.pages[rolling.first_page++]);
  while (rolling.pages.size() < end_page(end)) {
    if (pages_.available() > 0 || !evict_oldest()) rolling.pages.push_back(pages_.take());
  }
}

bool RollingCache::own_slot(Rolling& rolling) {
  while (has_states() && (rolling.slot < 0 || slots_.holders(rolling.slot) > 1)) {
    if (slots_.available() > 0) {
      // No other sequence may save into the slot that this one loads.
      if (rolling.slot >= 0) step_slots_.push_back(rolling.slot);
      rolling.slot = slots_.take();
    } else if (!evict_oldest()) {
      return false;
    }
  }
  return true;
}

std::vector<int32_t> RollingCache::lend_slots(int count) {
  std::vector<int32_t> lent;
  while (std::ssize(lent) < count) {
    if (slots_.available() > 0) {
      lent.push_back(step_slots_.emplace_back(slots_.take()));
    } else if (!evict_oldest()) {
      break;
    }
  }
  return lent;
}

void RollingCache::move_to_slot(Rolling& rolling, int32_t lent) {
  slots_.hold(lent);
  slots_.release(std::exchange(rolling.slot, lent));
}

void RollingCache::begin_step() {
  for (const int32_t slot : step_slots_) slots_.release(slot);
  step_slots_.clear();
}

std::shared_ptr<Snapshot> RollingCache::take_snapshot(const Rolling& rolling, int position) {
  Rolling held = rolling;
  held.pages.resize(end_page(position));
  held.first_page = first_page(position);
  return std::make_shared<Snapshot>(*this, std::move(held), position);
}

void RollingCache::resume(Rolling& rolling, Snapshot& snapshot) {
  release(rolling);
  rolling = snapshot.held_;
  hold(rolling);
  snapshots_.splice(snapshots_.end(), snapshots_, snapshot.place_);
}

void RollingCache::release(Rolling& rolling) {
  for (size_t page = rolling.first_page; page < rolling.pages.size(); ++page) pages_.release(rolling.pages[page]);
  if (rolling.slot >= 0) slots_.release(rolling.slot);
  rolling = {};
}

size_t RollingCache::first_page(int position) const {
  return pages_.size() > 0 ? std::max(0, position + 1 - window_) / page_tokens_ : 0;
}

size_t RollingCache::end_page(int position) const { return pages_.size() > 0 ? ceil_div(position, page_tokens_) : 0; }

void RollingCache::hold(const Rolling& rolling) {
  for (size_t page = rolling.first_page; page < rolling.pages.size(); ++page) pages_.hold(rolling.pages[page]);
  if (rolling.slot >= 0) slots_.hold(rolling.slot);
}

bool RollingCache::evict_oldest() {
  if (snapshots_.empty()) return false;
  snapshots_.front()->evict();
  return true;
}

}  // namespace wayra
