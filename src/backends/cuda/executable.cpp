#include "backends/cuda/executable.h"

#include <utility>

namespace wayra::cuda {
namespace {

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Gpu& gpu, LoweredProgram program) : gpu_(gpu), program_(std::move(program)) {}

  // A graph launches faster but takes milliseconds to make, which pays only for a batch that comes again and again.
  void run() override {
    make_current(gpu_);
    if (program_.phase == Phase::prefill || !std::exchange(has_run_, true)) return enqueue_all();
    if (!graph_) capture();
    check(cudaGraphLaunch(graph_.get(), gpu_.stream), "launching a graph");
  }

  std::vector<double> profile() override {
    make_current(gpu_);
    std::vector<Event> marks;
    for (size_t i = 0; i <= program_.steps.size(); ++i) marks.push_back(make_event(cudaEventDefault));
    record(gpu_, marks[0]);
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      for (const Launch& launch : program_.steps[i]) enqueue(gpu_, launch);
      record(gpu_, marks[i + 1]);
    }
    std::vector<double> seconds(program_.steps.size());
    for (size_t i = 0; i < seconds.size(); ++i) seconds[i] = seconds_between(marks[i], marks[i + 1]);
    return seconds;
  }

 private:
  // The first kernel overlaps nothing, so whatever earlier programs wrote is settled before any of this one starts.
  void enqueue_all() const {
    bool overlap = false;
    for (const auto& step : program_.steps) {
      for (const Launch& launch : step) enqueue(gpu_, launch, std::exchange(overlap, true));
    }
  }

  void capture() {
    check(cudaStreamBeginCapture(gpu_.stream, cudaStreamCaptureModeThreadLocal), "recording a graph");
    enqueue_all();
    cudaGraph_t recorded = nullptr;
    check(cudaStreamEndCapture(gpu_.stream, &recorded), "recording a graph");
    const Owned<cudaGraph_t, cudaGraphDestroy> graph(recorded);
    cudaGraphExec_t ready = nullptr;
    check(cudaGraphInstantiate(&ready, graph.get()), "preparing a graph");
    graph_.reset(ready);
  }

  const Gpu& gpu_;
  LoweredProgram program_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph_;
  bool has_run_ = false;
};

}  // namespace

std::unique_ptr<Executable> make_executable(const Gpu& gpu, LoweredProgram program) {
  return std::make_unique<CudaExecutable>(gpu, std::move(program));
}

}  // namespace wayra::cuda
