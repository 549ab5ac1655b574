// Qwen3-Next: gated delta nets and gated attention, with experts and a gated shared expert.

#include "models/families/qwen_hybrid.h"

namespace wayra {
namespace {

layer::Decoder assemble(Parts& parts) { return qwen_hybrid::assemble(parts, false); }

void convert(Checkpoint& checkpoint) {
  const std::vector<Selection> rows = qwen_hybrid::ungrouped_rows(qwen_hybrid::convert(checkpoint));
  checkpoint.split("blk.#.ssm_in", {{"blk.#.attn_qkv", rows[0]}, {"blk.#.attn_gate", rows[1]}});
}

}  // namespace

extern const Family kQwen3Next{"qwen3next", {"qwen3_next"}, assemble, convert};

}  // namespace wayra
