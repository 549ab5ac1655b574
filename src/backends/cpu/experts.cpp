#include "backends/cpu/experts.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/grouped.h"
#include "backends/cpu/rows.h"

namespace wayra::cpu {
namespace {

struct Pick {
  int32_t id;
  float weight;
};

// The order of a falling Argsort, then a softmax of the chosen logits.
void pick_highest(std::span<const float> logits, std::span<Pick> picks) {
  const auto above = [](float a, float b) { return a > b || (std::isnan(b) && !std::isnan(a)); };
  for (size_t id = 0; id < logits.size(); ++id) {
    size_t place = std::min(id, picks.size());
    for (; place > 0 && above(logits[id], picks[place - 1].weight); --place) {
      if (place < picks.size()) picks[place] = picks[place - 1];
    }
    if (place < picks.size()) picks[place] = {static_cast<int32_t>(id), logits[id]};
  }
  const float highest = picks[0].weight;
  float total = 0;
  for (Pick& pick : picks) total += pick.weight = highest == -INFINITY ? 0 : std::exp(pick.weight - highest);
  for (Pick& pick : picks) pick.weight /= total == 0 ? 1 : total;
}

// Each expert multiplies all the tokens that picked it at once, in strips, so one token keeps every thread busy too.
class ExpertsJob final : public Job {
 public:
  ExpertsJob(const step::Experts& step, Phase phase, Workers& workers)
      : step_(step),
        workers_(workers),
        length_(step.input.shape[0]),
        hidden_(step.gate.weight.shape[1]),
        width_(step.down.weight.shape[1]),
        experts_(step.gate.weight.shape[2]),
        tokens_(step.input.shape.rows()),
        rising_({.projections = {step.gate, step.up}, .activation = step.activation, .gated = true}, phase, workers),
        falling_({.projections = {step.down}}, phase, workers) {
    if (const auto* router = std::get_if<step::Experts::Router>(&step.routing)) {
      router_.emplace(GroupedProducts::Form{.projections = {router->logits}}, phase, workers);
      logits_ = router->logits.weight.shape[1];
      used_ = router->used;
    } else {
      used_ = std::get<step::Experts::Choice>(step.routing).ids.shape[0];
    }
    picks_.resize(tokens_ * used_);
    workers_.staged().reserve(tokens_ * token_floats() * sizeof(float));
  }

  void run() override {
    if (step_.norm) {
      workers_.for_each(tokens_, rows_in_task(length_), [this](int64_t token, int /*thread*/) {
        normalize(*step_.norm, step_.input.data<float>() + token * length_, length_, staged(token));
      });
    }
    router_ ? route() : copy_choice();
    multiply(rising_, [this](int64_t token, int64_t i) { return std::pair(input(token), hidden(token, i)); });
    multiply(falling_, [this](int64_t token, int64_t i) { return std::pair(hidden(token, i), result(token, i)); });
    workers_.for_each(tokens_, rows_in_task(used_ * width_), [this](int64_t token, int /*thread*/) { combine(token); });
  }

 private:
  // A token's staged memory holds its normed input, its logits, and the two results of each of its experts.
  int64_t token_floats() const { return length_ + logits_ + used_ * (hidden_ + width_); }
  float* staged(int64_t token) const { return workers_.staged().data<float>() + token * token_floats(); }
  float* input(int64_t token) const { return step_.norm ? staged(token) : step_.input.data<float>() + token * length_; }
  float* logits(int64_t token) const { return staged(token) + length_; }
  float* hidden(int64_t token, int64_t choice) const { return logits(token) + logits_ + choice * hidden_; }
  float* result(int64_t token, int64_t choice) const { return hidden(token, used_) + choice * width_; }

  bool exists(const Pick& pick) const { return pick.id >= 0 && pick.id < experts_; }

  void route() {
    work_.clear();
    for (int64_t token = 0; token < tokens_; ++token) work_.push_back({0, input(token), {logits(token)}});
    router_->assign(work_);
    router_->run();
    workers_.for_each(tokens_, 16, [this](int64_t token, int /*thread*/) {
      pick_highest(std::span(logits(token), logits_), std::span(picks_).subspan(token * used_, used_));
    });
  }

  void copy_choice() {
    const auto& choice = std::get<step::Experts::Choice>(step_.routing);
    for (size_t i = 0; i < picks_.size(); ++i) {
      picks_[i] = {choice.ids.data<int32_t>()[i], choice.weights.data<float>()[i]};
    }
  }

  // `places` gives the input and the output of one pick of a token.
  template <class Places>
  void multiply(GroupedProducts& products, const Places& places) {
    work_.clear();
    for (int64_t token = 0; token < tokens_; ++token) {
      for (int64_t choice = 0; choice < used_; ++choice) {
        const Pick& pick = picks_[token * used_ + choice];
        const auto [x, y] = places(token, choice);
        if (exists(pick)) work_.push_back({pick.id, x, {y}});
      }
    }
    products.assign(work_);
    products.run();
  }

  void combine(int64_t token) const {
    float* y = step_.output.data<float>() + token * width_;
    std::fill_n(y, width_, 0.0F);
    for (int64_t choice = 0; choice < used_; ++choice) {
      const Pick& pick = picks_[token * used_ + choice];
      if (exists(pick)) add_scaled(result(token, choice), pick.weight, width_, y);
    }
    if (step_.residual) add_scaled(step_.residual->data<float>() + token * width_, 1, width_, y);
  }

  step::Experts step_;
  Workers& workers_;
  int64_t length_, hidden_, width_, experts_, tokens_;
  int64_t logits_ = 0, used_ = 0;  // of a token
  std::optional<GroupedProducts> router_;
  GroupedProducts rising_, falling_;  // into and out of the hidden layer
  std::vector<Pick> picks_;
  std::vector<GroupedProducts::Token> work_;
};

}  // namespace

std::unique_ptr<Job> make_experts(const step::Experts& step, Phase phase, Workers& workers) {
  return std::make_unique<ExpertsJob>(step, phase, workers);
}

}  // namespace wayra::cpu
