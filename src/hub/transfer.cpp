#include "hub/transfer.h"

#include <thread>

#include "base/printable.h"
#include "hub/partial_blob.h"

namespace wayra::hub {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxFruitlessAttempts = 4;
constexpr std::chrono::milliseconds kFirstPause{250};  // doubles with each fruitless attempt
constexpr std::chrono::milliseconds kReportInterval{100};

class Transfer {
 public:
  Transfer(const Repository& repository, const std::string& commit, const RemoteFile& file,
           const std::filesystem::path& blob, const ProgressCallback& on_progress)
      : repository_(repository),
        file_(file),
        name_(printable(file.name)),
        on_progress_(on_progress),
        request_(repository.request_for(commit, file)),
        partial_(blob, file) {
    request_.on_headers = [this](const Reply& reply) { start_reply(reply); };
    request_.on_body = [this](std::string_view bytes) { receive(bytes); };
  }

  void run() {
    // What an earlier run left may be damaged, say by a power cut; then the file gets one fresh start.
    for (int chances = partial_.size() > 0 ? 2 : 1; chances > 0; --chances) {
      fill();
      if (partial_.commit()) {
        report();
        return;
      }
    }
    partial_.remove();
    fail("the download does not have the checksum that the hub lists, and was discarded; try again");
  }

 private:
  void fill() {
    uint64_t furthest = partial_.size();
    for (int fruitless = 0; partial_.size() < file_.size;) {
      try {
        attempt();
      } catch (const NetworkError& error) {
        fruitless = partial_.size() > furthest ? 0 : fruitless + 1;
        furthest = std::max(furthest, partial_.size());
        require(fruitless < kMaxFruitlessAttempts, "{}; {} of {} bytes are kept, and the next run resumes from there",
                error.what(), partial_.size(), file_.size);
        if (fruitless > 0) std::this_thread::sleep_for(kFirstPause * (1 << (fruitless - 1)));
      }
    }
  }

  void attempt() {
    report();
    request_.first_byte = partial_.size();
    repository_.check(get(request_));
    if (partial_.size() < file_.size) throw NetworkError("the server sent less than the hub lists");
  }

  void start_reply(const Reply& reply) {
    if (reply.status == 200) {  // the whole file, even if less was asked for
      partial_.clear();
    } else {
      require(reply.header("content-range").starts_with(fmt::format("bytes {}-", partial_.size())),
              "{} sent another part of the file than was asked for", reply.url.host);
    }
  }

  void receive(std::string_view bytes) {
    if (bytes.size() > file_.size - partial_.size()) {
      partial_.remove();
      fail("the server sent more than the {} bytes that the hub lists", file_.size);
    }
    partial_.append(bytes);
    if (partial_.size() < file_.size && Clock::now() - last_report_ >= kReportInterval) report();
  }

  void report() {
    last_report_ = Clock::now();
    if (on_progress_) on_progress_({name_, partial_.size(), file_.size});
  }

  const Repository& repository_;
  const RemoteFile& file_;
  std::string name_;
  const ProgressCallback& on_progress_;
  Request request_;
  PartialBlob partial_;
  Clock::time_point last_report_;
};

}  // namespace

void transfer(const Repository& repository, const std::string& commit, const RemoteFile& file,
              const std::filesystem::path& blob, const ProgressCallback& on_progress) {
  Transfer(repository, commit, file, blob, on_progress).run();
}

}  // namespace wayra::hub
