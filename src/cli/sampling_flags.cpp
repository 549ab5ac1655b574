#include "cli/sampling_flags.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "cli/help.h"
#include "engine/suggested_sampling.h"

namespace wayra::cli {
namespace {

// "15043+1", "15043-inf"
LogitBias parse_bias(const std::string& text) {
  const size_t sign = text.find_first_of("+-");
  LogitBias bias{};
  if (sign == 0 || sign == std::string::npos || !CLI::detail::lexical_cast(text.substr(0, sign), bias.token) ||
      !CLI::detail::lexical_cast(text.substr(sign), bias.bias)) {
    throw CLI::ValidationError("--logit-bias", fmt::format("'{}' is not of the form 15043+1 or 15043-inf", text));
  }
  return bias;
}

}  // namespace

void SamplingFlags::add_to(CLI::App& command) {
  command_ = &command;
  begin_group(command, "Sampling");
  const auto add = [&](const char* names, auto& value, const char* help) {
    command.add_option(names, value, help)->capture_default_str();
  };
  add("-s,--seed", seed_, "-1 picks one at random");
  add("--temperature,--temp", given_.temperature, "0 is greedy");
  add("--top-k", given_.top_k, "0 is off");
  add("--top-p", given_.top_p, "1 is off");
  add("--min-p", given_.min_p, "0 is off");
  add("--typical,--typical-p", given_.typical_p, "1 is off");
  add("--repeat-last-n", given_.repeat_last_n, "Tokens that the penalties look back on; -1 is all");
  add("--repeat-penalty", given_.repeat_penalty, "1 is off");
  add("--presence-penalty", given_.presence_penalty, "0 is off");
  add("--frequency-penalty", given_.frequency_penalty, "0 is off");
  command.add_option("-l,--logit-bias", biases_, "A token id and what to add to its logit: 15043+1, 15043-inf")
      ->allow_extra_args(false)
      ->take_all();
}

SamplingOptions SamplingFlags::options(const Metadata& metadata, int64_t vocabulary) const {
  SamplingOptions options = given_;
  options.seed = seed_ == -1 ? std::random_device()() : static_cast<uint64_t>(seed_);
  for (const std::string& bias : biases_) options.logit_bias.push_back(parse_bias(bias));
  try {
    options.validate(vocabulary);
  } catch (const Error& error) {
    throw CLI::ValidationError(error.what());
  }

  take_suggested_sampling(metadata, options, [&](const char* flag) { return command_->count(flag) > 0; });
  if (const std::string warning = suggested_sampling_warning(metadata); !warning.empty()) {
    fmt::print(stderr, "{}\n", warning);
  }
  return options;
}

}  // namespace wayra::cli
