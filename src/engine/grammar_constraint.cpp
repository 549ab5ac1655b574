#include "engine/grammar_constraint.h"

namespace wayra {
namespace {

class GrammarConstraint final : public Constraint {
 public:
  explicit GrammarConstraint(GrammarMatcher matcher) : matcher_(std::move(matcher)) {}

  bool accept(int32_t token) override { return matcher_.accept(token); }
  void fill_mask(std::span<uint32_t> mask) override { matcher_.fill_mask(mask); }
  bool finished() const override { return matcher_.finished(); }

 private:
  GrammarMatcher matcher_;
};

}  // namespace

std::shared_ptr<Constraint> grammar_constraint(GrammarMatcher matcher) {
  return std::make_shared<GrammarConstraint>(std::move(matcher));
}

}  // namespace wayra
