#include "base/thread_pool.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <latch>

#include "base/cgroup.h"
#include "base/error.h"
#include "base/processors.h"

namespace wayra {
namespace {

TEST(ThreadPool, RunsEachTaskOnceAndSeesEarlierLoops) {
  for (const int threads : {1, 2, 16}) {
    ThreadPool pool(threads);
    ASSERT_EQ(pool.size(), threads);
    std::vector<int> visits(40), expected(40);
    for (int loop = 0; loop < 2000; ++loop) {
      const int count = loop % 41;
      pool.for_each(count, [&](int64_t task, int) { ++visits[task]; });
      for (int task = 0; task < count; ++task) ++expected[task];
      ASSERT_EQ(visits, expected);
    }
  }
}

TEST(ThreadPool, WakesSleepingWorkersAndNumbersThemApart) {
  ThreadPool pool(4);
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::latch all_started(4);
    std::array<int, 4> tasks_by_thread{};
    pool.for_each(4, [&](int64_t, int thread) {
      ++tasks_by_thread.at(thread);
      all_started.arrive_and_wait();
    });
    EXPECT_EQ(tasks_by_thread, (std::array{1, 1, 1, 1}));
  }
}

TEST(ThreadPool, PassesAnExceptionOnAndStaysUsable) {
  ThreadPool pool(3);
  EXPECT_THROW(pool.for_each(100, [](int64_t task, int) { require(task % 7 != 6, "task {}", task); }), Error);
  std::atomic<int64_t> total = 0;
  pool.for_each(100, [&](int64_t task, int) { total += task; });
  EXPECT_EQ(total, 4950);
}

TEST(ThreadPool, RefusesAbsurdCounts) {
  EXPECT_THROW(ThreadPool(-1), Error);
  EXPECT_THROW(ThreadPool(ThreadPool::kMaxThreads + 1), Error);
  EXPECT_GE(ThreadPool().size(), 1);
}

class Processors : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << '\n';
  }

  std::filesystem::path root = testing::TempDir() + "wayra_processors_" + std::to_string(getpid());
};

TEST_F(Processors, CountsSiblingsAsOneCore) {
  for (int cpu = 0; cpu < 4; ++cpu) {
    write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu), cpu % 2 ? "1,3" : "0,2");
  }
  EXPECT_EQ(count_physical_cores(std::array{0, 1, 2, 3}, root), 2);
  EXPECT_EQ(count_physical_cores(std::array{0, 2}, root), 1);
  EXPECT_EQ(count_physical_cores(std::array{8, 9}, root), 2);
}

TEST_F(Processors, TakesTheLowestQuotaAmongAncestors) {
  write("proc/self/cgroup", "0::/a/b");
  write("sys/fs/cgroup/a/b/cpu.max", "max 100000");
  EXPECT_EQ(cgroup_cpu_quota(root), std::nullopt);
  write("sys/fs/cgroup/a/cpu.max", "250000 100000");
  write("sys/fs/cgroup/cpu.max", "800000 100000");
  EXPECT_EQ(cgroup_cpu_quota(root), 2.5);
}

TEST_F(Processors, ReadsAVersionOneQuotaInAContainer) {
  write("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/1234");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cgroup_cpu_quota(root), std::nullopt);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000");
  EXPECT_EQ(cgroup_cpu_quota(root), 3);
}

TEST_F(Processors, FindsTheMemoryLeftUnderTheTightestLimit) {
  write("proc/self/cgroup", "4:memory:/old\n0::/a/b");
  write("sys/fs/cgroup/a/b/memory.max", "max");
  EXPECT_EQ(cgroup_free_memory(root), std::nullopt);
  write("sys/fs/cgroup/a/memory.max", "9000");
  write("sys/fs/cgroup/a/memory.stat", "anon 2000\nfile 6000");
  EXPECT_EQ(cgroup_free_memory(root), 7000U);
  write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "8000");
  write("sys/fs/cgroup/memory/old/memory.stat", "cache 10\nrss 20\ntotal_rss 3000");
  EXPECT_EQ(cgroup_free_memory(root), 5000U);
}

}  // namespace
}  // namespace wayra
