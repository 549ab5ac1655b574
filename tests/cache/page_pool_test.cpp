#include "cache/page_pool.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "base/error.h"

namespace wayra {
namespace {

TEST(PagePool, ReusesPagesBeforeTouchingFreshOnes) {
  PagePool pool(1000);
  PageList first, second;
  pool.resize(first, 3);
  pool.resize(first, 1);
  pool.resize(second, 3);
  EXPECT_EQ(first, (PageList{0}));
  EXPECT_EQ(second, (PageList{1, 2, 3}));
  EXPECT_EQ(pool.available(), 996);
}

TEST(PagePool, RefusesTooManyAndChangesNothing) {
  PagePool pool(4);
  PageList list;
  pool.resize(list, 2);
  EXPECT_THROW(pool.resize(list, 5), Error);
  EXPECT_EQ(list.size(), 2);
  EXPECT_EQ(pool.available(), 2);
}

TEST(PagePool, NeverSharesOrLosesAPage) {
  PagePool pool(32);
  std::vector<PageList> lists(5);
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    PageList& list = lists[random() % lists.size()];
    pool.resize(list, random() % (list.size() + pool.available() + 1));
    std::set<int32_t> held;
    for (const PageList& each : lists) {
      for (const int32_t page : each) ASSERT_TRUE(page >= 0 && page < 32 && held.insert(page).second);
    }
    ASSERT_EQ(held.size() + pool.available(), pool.size());
  }
}

}  // namespace
}  // namespace wayra
