#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace wayra::tokenizer {

// Whether a token with this spelling is a control token that ends a turn, whatever type the file gives it.
bool is_end_of_turn_marker(std::string_view spelled);

// In ascending order. Files often name only one of the tokens that their model ends a reply with.
std::vector<TokenId> find_end_tokens(const Metadata& metadata, const Vocabulary& vocabulary,
                                     std::optional<TokenId> eos);

}  // namespace wayra::tokenizer
