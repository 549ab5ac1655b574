#include "cache/page_pool.h"

#include "base/error.h"

namespace wayra {

void PagePool::resize(PageList& list, size_t pages) {
  require(pages <= list.size() + available(), "a sequence needs {} pages of the KV cache, but only {} are left", pages,
          list.size() + available());
  while (list.size() > pages) {
    returned_.push_back(list.back());
    list.pop_back();
  }
  while (list.size() < pages && !returned_.empty()) {
    list.push_back(returned_.back());
    returned_.pop_back();
  }
  while (list.size() < pages) list.push_back(static_cast<int32_t>(touched_++));
}

int32_t SharedPool::take() {
  PageList taken;
  pool_.resize(taken, 1);
  hold(taken[0]);
  return taken[0];
}

void SharedPool::release(int32_t number) {
  if (--holders_[number] == 0) pool_.give_back(number);
}

}  // namespace wayra
