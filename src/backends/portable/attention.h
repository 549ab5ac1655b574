#pragma once

#include "backends/portable/products.h"

namespace wayra::portable {

bool supports_attention(const step::SelfAttention& step);
void plan_attention(Planner& planner, const step::SelfAttention& step, const Mode& mode);

// The same for op::Attention. What these decline, the general kernel takes.
bool supports_attention(const step::Plain& step, const Limits& limits);
void plan_attention(Planner& planner, const step::Plain& step, const Mode& mode);

}  // namespace wayra::portable
