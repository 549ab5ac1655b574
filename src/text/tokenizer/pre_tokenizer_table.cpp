#include <algorithm>

#include "base/error.h"
#include "base/printable.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/pre_tokenizer.h"

// Each pattern is its model maker's. Where it is spelled as in tokenizer.json, an import recognises it. A pattern must
// take linear time and must not repeat a group with backtracking, which would use stack for each character.
namespace wayra::tokenizer {
namespace {

// Macros, because only adjacent literals join at compile time.
#define CONTRACTION R"((?i:'s|'t|'re|'ve|'m|'ll|'d))"
#define LEADER R"([^\r\n\p{L}\p{N}]?)"
#define UPPER R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])"
#define LOWER R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])"
#define CASED_WORDS(upper, lower, ending) LEADER upper "*" lower "+" ending "|" LEADER upper "+" lower "*" ending
#define SYMBOLS R"( ?[^\s\p{L}\p{N}]+[\r\n]*)"
#define SYMBOLS_AND_SLASHES R"( ?[^\s\p{L}\p{N}]+[\r\n/]*)"
#define SPACES R"(\s*[\r\n]+|\s+(?!\S)|\s+)"

constexpr Split kGpt2{kGpt2Pattern};
constexpr Split kDigit{R"(\p{N})"};
constexpr Split kNumber{R"(\p{N}+)"};
constexpr Split kUpToThreeDigits{R"(\p{N}{1,3})"};
constexpr Split kThreeDigits{"[0-9][0-9][0-9]"};
constexpr Split kThousands{R"(\p{N}+)", true};
constexpr Split kLineBreak{R"([\r\n])"};
constexpr Split kHanAndKana{R"([\x{4E00}-\x{9FA5}\x{3040}-\x{309F}\x{30A0}-\x{30FF}]+)"};
constexpr Split kBloom{R"( ?[^(\s|.,!?\x{2026}\x{3002}\x{FF0C}\x{3001}\x{964}\x{6D4}\x{60C})]+)"};

constexpr Split kLlama3{CONTRACTION "|" LEADER R"(\p{L}+|\p{N}{1,3}|)" SYMBOLS "|" SPACES};
constexpr Split kQwen2{CONTRACTION "|" LEADER R"(\p{L}+|\p{N}|)" SYMBOLS "|" SPACES};
constexpr Split kQwen35{CONTRACTION "|" LEADER R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|)" SPACES};
constexpr Split kSeedCoder{CONTRACTION "|" LEADER R"(\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+|)" SPACES};
constexpr Split kBailing{
    R"('(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+)"};
constexpr Split kExaoneMoe{CONTRACTION "|" LEADER R"(\p{L}(?:\p{M}| ?\p{L})*+|\p{N}|)"
                                       R"( ?[^\s\p{L}\p{N}]+[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+)"};
// The look-behind only skips a search for a line break that has failed before.
constexpr Split kJais2{CONTRACTION "|" LEADER R"(\p{L}+|\p{N}{1,3}|)" SYMBOLS R"(|(?<![^\S\r\n])\s*[\r\n]+|)"
                                   R"((?:\s{512}|\s{256}|\s{128}|\s{64}|\s{32}|\s{16}|\s{8}|\s{4}|\s{1,2})(?!\S)|\s)"};

constexpr Split kTekken{CASED_WORDS(UPPER, LOWER, "") R"(|\p{N}|)" SYMBOLS_AND_SLASHES "|" SPACES};
constexpr Split kTekkenNumbers{CASED_WORDS(UPPER, LOWER, "") R"(|\p{N}+|)" SYMBOLS_AND_SLASHES "|" SPACES};
constexpr Split kGpt4o{CASED_WORDS(UPPER, LOWER, CONTRACTION "?") R"(|\p{N}{1,3}|)" SYMBOLS_AND_SLASHES "|" SPACES};
// Letters and marks outside Han, written as what they are not: PCRE2 before 10.45 cannot intersect classes.
#define NOT_LETTER_OR_HAN R"(\p{N}\p{P}\p{S}\p{Z}\p{C}\p{sc:Han})"
constexpr Split kKimi{R"(\p{sc:Han}+|)" CASED_WORDS(R"([^\p{Ll})" NOT_LETTER_OR_HAN "]",
                                                    R"([^\p{Lu}\p{Lt})" NOT_LETTER_OR_HAN "]",
                                                    CONTRACTION "?") R"(|\p{N}{1,3}|)" SYMBOLS "|" SPACES};

constexpr Split kDeepSeek3{R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|)"
                           R"([^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)" SPACES};
constexpr Split kDeepSeekScripts{R"([\x{4E00}-\x{9FA5}\x{800}-\x{4E00}\x{AC00}-\x{D7FF}]+)"};
constexpr Split kDeepSeekPunctuation{
    R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)"};
constexpr Split kDeepSeekLetters{
    R"(\s?[A-Za-z\x{B5}\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{1BA}\x{1BC}-\x{1BF}\x{1C4}-\x{293}\x{295}-\x{2AF})"
    R"(\x{370}-\x{373}\x{376}\x{377}\x{37B}-\x{37D}\x{37F}\x{386}\x{388}-\x{38A}\x{38C}\x{38E}-\x{3A1}\x{3A3}-\x{3F5})"
    R"(\x{3F7}-\x{481}\x{48A}-\x{52F}\x{531}-\x{556}\x{10A0}-\x{10C5}\x{13A0}-\x{13F5}\x{13F8}-\x{13FD}\x{1C90}-\x{1CBA})"
    R"(\x{1CBD}-\x{1CBF}\x{1D00}-\x{1D2B}\x{1D6B}-\x{1D77}\x{1D79}-\x{1D9A}\x{1E00}-\x{1F15}\x{1F18}-\x{1F1D})"
    R"(\x{1F20}-\x{1F45}\x{1F48}-\x{1F4D}\x{1F50}-\x{1F57}\x{1F59}\x{1F5B}\x{1F5D}\x{1F5F}-\x{1F7D}\x{1F80}-\x{1FB4})"
    R"(\x{1FB6}-\x{1FBC}\x{1FBE}\x{1FC2}-\x{1FC4}\x{1FC6}-\x{1FCC}\x{1FD0}-\x{1FD3}\x{1FD6}-\x{1FDB}\x{1FE0}-\x{1FEC})"
    R"(\x{1FF2}-\x{1FF4}\x{1FF6}-\x{1FFC}\x{2102}\x{2107}\x{210A}-\x{2113}\x{2115}\x{2119}-\x{211D}\x{2124})"
    R"(\x{2126}\x{2128}\x{212A}-\x{212D}\x{212F}-\x{2134}\x{2139}\x{213C}-\x{213F}\x{2145}-\x{2149}\x{214E})"
    R"(\x{2183}\x{2184}\x{2C00}-\x{2C7B}\x{2C7E}-\x{2CE4}\x{2CEB}-\x{2CEE}\x{2CF2}\x{2CF3}\x{A640}-\x{A66D})"
    R"(\x{A680}-\x{A69B}\x{A722}-\x{A76F}\x{A771}-\x{A787}\x{A78B}-\x{A78E}\x{AB70}-\x{ABBF}\x{FB00}-\x{FB06})"
    R"(\x{FB13}-\x{FB17}\x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A}\x{10400}-\x{1044F}\x{104B0}-\x{104D3}\x{104D8}-\x{104FB})"
    R"(\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2}\x{118A0}-\x{118DF}\x{1E900}-\x{1E943}]+)"};
constexpr Split kAfmoeScripts{
    R"([\x{4E00}-\x{9FFF}\x{3400}-\x{4DBF}\x{8C48}-\x{FAFF}\x{3040}-\x{309F}\x{30A0}-\x{30FF}\x{FF65}-\x{FF9F})"
    R"(\x{2F00}-\x{2FDF}\x{E40}-\x{E7F}\x{E80}-\x{EFF}\x{1780}-\x{17FF}\x{1000}-\x{109F}\x{AA60}-\x{AA7F})"
    R"(\x{A9E0}-\x{A9FF}\x{AC00}-\x{D7AF}\x{1100}-\x{11FF}]+)"};

}  // namespace

std::span<const PreTokenizerSpec> pre_tokenizer_specs() {
  static const std::vector<PreTokenizerSpec> specs = {
      {.names = {"gpt-2", "phi-2", "jais", "trillion", "granite-docling", "exaone4", "gigachat", "a.x-4.0", "mellum",
                 "modern-bert", "roberta-bpe", "jina-es", "jina-de", "jina-v1-en", "jina-v2-es", "jina-v2-de",
                 "jina-v2-code"},
       .splits = {kGpt2}},
      {.names = {"mpt", "olmo"}, .splits = {kGpt2}, .nfc = true},
      {.names = {"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"},
       .splits = {kDigit, kGpt2}},
      {.names = {"falcon"}, .splits = {{R"([\p{P}$+<=>^~|`]+)"}, kGpt2, kThreeDigits}},
      {.names = {"default"}, .splits = {{R"([\p{P}$+<=>^~|]+)"}, kGpt2, kNumber, kThreeDigits}},
      {.names = {"chameleon"},
       .splits = {{"<sentinel:[0-9]+>"},
                  {"IMGIMG[A-I]{1,4}Z"},
                  {R"([\t\n]| {4}| {2})"},
                  kDigit,
                  {R"([\p{P}!-/:-@\[-`{-~])"},
                  kGpt2},
       .adds_bos = true},
      {.names = {"bloom", "poro-chat", "gpt3-finnish"}, .splits = {kBloom}},
      {.names = {"viking"}, .splits = {kBloom, kDigit}},

      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2", "midm-2.0", "jina-v5-nano"},
       .splits = {kLlama3},
       .ignore_merges = true,
       .adds_bos = true},
      {.names = {"glm4", "glm5"}, .splits = {kLlama3}, .ignore_merges = true},
      {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"}, .splits = {kLlama3}},
      {.names = {"minicpm5"}, .splits = {kUpToThreeDigits, kLlama3}, .ignore_merges = true},
      {.names = {"jais-2"}, .splits = {kJais2}},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .splits = {kQwen2}, .nfc = true},
      {.names = {"stablelm2", "hunyuan", "grok-2", "solar-open", "megrez", "kormo", "f2llmv2"}, .splits = {kQwen2}},
      {.names = {"laguna"}, .splits = {{R"(\n+)"}, kQwen2}},
      {.names = {"qwen35"}, .splits = {kQwen35}, .nfc = true},
      {.names = {"seed-coder"}, .splits = {kSeedCoder}},
      {.names = {"bailingmoe", "bailingmoe2", "llada-moe"}, .splits = {kBailing}},
      {.names = {"exaone-moe"}, .splits = {kExaoneMoe}},

      {.names = {"tekken", "pixtral"}, .splits = {kTekken}, .ignore_merges = true, .adds_bos = true},
      {.names = {"tekken-num3"}, .splits = {kTekkenNumbers, kThousands}, .ignore_merges = true, .adds_bos = true},
      {.names = {"gpt-4o", "llama4", "minimax-m2", "kanana2"}, .splits = {kGpt4o}},
      {.names = {"granite-embed-multi-97m"}, .splits = {kGpt4o}, .ignore_merges = true},
      {.names = {"tiny_aya", "cohere2moe"}, .splits = {{R"((?<!\d)\d++\b)", true}, kGpt4o}},
      {.names = {"kimi-k2"}, .splits = {kKimi}},

      {.names = {"deepseek-llm"},
       .splits = {kLineBreak, kDeepSeekLetters, kDeepSeekPunctuation, {R"(\s+$)"}, kDeepSeekScripts, kDigit}},
      {.names = {"deepseek-coder"},
       .splits = {kLineBreak, {R"(\s?\p{L}+)"}, {R"(\s?\p{P}+)"}, kDeepSeekScripts, kDigit}},
      {.names = {"deepseek-v3", "hunyuan-dense", "hy_v4", "joyai-llm"},
       .splits = {kUpToThreeDigits, kHanAndKana, kDeepSeek3}},
      {.names = {"afmoe"}, .splits = {kThousands, kAfmoeScripts, kDeepSeek3}},
  };
  return specs;
}

const PreTokenizerSpec& pre_tokenizer_named(std::string_view name) {
  for (const PreTokenizerSpec& spec : pre_tokenizer_specs()) {
    if (std::ranges::find(spec.names, name) != spec.names.end()) return spec;
  }
  fail("{} is \"{}\", a pre-tokenizer that Wayra does not know; docs/tokenizers.md lists the known ones", keys::kPre,
       printable(name));
}

}  // namespace wayra::tokenizer
