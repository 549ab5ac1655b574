#include "cache/prefix_cache.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include "base/error.h"

namespace wayra {
namespace {

using Path = std::vector<int32_t>;  // one token stands for each page

void store(PrefixCache& cache, const Path& path) {
  PageTable table;
  for (const int32_t& token : path) {
    cache.resize(table, table.shared + 1);
    cache.publish(table, {{&token, 1}});
  }
  cache.resize(table, 0);
}

size_t pages_found(PrefixCache& cache, const Path& path, int variant = 0) {
  PageTable table;
  while (table.shared < path.size() && cache.adopt(table, {{&path[table.shared], 1}, variant})) {
  }
  const size_t found = table.shared;
  cache.resize(table, 0);
  return found;
}

TEST(PrefixCache, FindsOnlyTheSamePathAndVariant) {
  PrefixCache cache(8);
  store(cache, {1, 2, 3});
  store(cache, {1, 2, 4});
  EXPECT_EQ(cache.unheld(), 4);
  EXPECT_EQ(pages_found(cache, {1, 2, 4, 5}), 3);
  EXPECT_EQ(pages_found(cache, {1, 3}), 1);
  EXPECT_EQ(pages_found(cache, {2, 3}), 0);
  EXPECT_EQ(pages_found(cache, {1, 2, 3}, 1), 0);
}

TEST(PrefixCache, EvictsTheEndOfThePathLongestUnused) {
  PrefixCache cache(4);
  store(cache, {1, 2});
  store(cache, {3, 4});
  EXPECT_EQ(pages_found(cache, {1, 2}), 2);
  store(cache, {5});
  EXPECT_EQ(pages_found(cache, {1, 2}), 2);
  EXPECT_EQ(pages_found(cache, {3, 4}), 1);
}

TEST(PrefixCache, RefusesTooManyAndEvictsNothing) {
  PrefixCache cache(2);
  store(cache, {1, 2});
  PageTable table;
  EXPECT_THROW(cache.resize(table, 3), Error);
  EXPECT_EQ(pages_found(cache, {1, 2}), 2);
}

TEST(PrefixCache, APageHoldsWhatItsHoldersThinkAndNoneIsLost) {
  struct Holder {
    PageTable table;
    Path path;  // of its shared pages
  };
  PrefixCache cache(12);
  std::vector<Holder> holders(4);
  std::map<int32_t, Path> written;
  std::mt19937 random(1);
  int adoptions = 0;
  for (int round = 0; round < 3000; ++round) {
    auto& [table, path] = holders[random() % holders.size()];
    const auto action = random() % 4;
    path.push_back(static_cast<int32_t>(random() % 2));
    if (action == 0) {
      const size_t before = table.pages.size();
      cache.resize(table, random() % (before + std::min<size_t>(cache.available(), 3) + 1));
      for (size_t index = before; index < table.pages.size(); ++index) written[table.pages[index]] = {-1};
    } else if (action == 1) {
      adoptions += cache.adopt(table, {{&path.back(), 1}}) ? 1 : 0;
    } else if (table.shared < table.pages.size()) {
      written[table.pages[table.shared]] = path;
      cache.publish(table, {{&path.back(), 1}});
    }
    path.resize(table.shared);

    std::set<int32_t> held;
    for (const Holder& holder : holders) {
      for (auto end = holder.path.begin();
           const int32_t page : std::span(holder.table.pages).first(holder.path.size())) {
        ASSERT_EQ(written[page], Path(holder.path.begin(), ++end));
        held.insert(page);
      }
    }
    for (const Holder& holder : holders) {
      for (const int32_t page : std::span(holder.table.pages).subspan(holder.path.size())) {
        ASSERT_TRUE(held.insert(page).second);
      }
    }
    ASSERT_EQ(held.size() + cache.available(), cache.size());
  }
  EXPECT_GT(adoptions, 100);
}

}  // namespace
}  // namespace wayra
