#include "support/options.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <ranges>

#include "support/error.h"

namespace fusee {
namespace {

constexpr auto kIsaNames = std::to_array<std::string_view>(
    {"avx512-bf16", "avx512-vnni", "avx512", "avx2-vnni", "avx2", "neon-i8mm", "neon-dot", "neon", "baseline"});
constexpr auto kDeviceNames = std::to_array<std::string_view>({"cpu", "cuda"});
constexpr auto kCudaCompilerNames = std::to_array<std::string_view>({"inductor", "native"});
constexpr auto kFallbackNames = std::to_array<std::string_view>({"allow", "error"});
constexpr auto kEffortNames = std::to_array<std::string_view>({"none", "default", "max"});
constexpr int kMaxThreads = 1024;
constexpr int kMaxCount = 1'000'000;
constexpr double kMaxTuneSeconds = 86400;

std::string upper_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return result;
}

/// The position of `word` in `words`, in any letter case.
std::optional<int> find_word(std::span<const std::string_view> words, std::string_view word) {
  const auto found = std::ranges::find(words, upper_case(word), upper_case);
  return found == words.end() ? std::nullopt : std::optional(static_cast<int>(found - words.begin()));
}

template <class Enum, class Field>
bool set_word(Field& field, std::span<const std::string_view> words, std::string_view word) {
  const std::optional<int> position = find_word(words, word);
  if (position) field = static_cast<Enum>(*position);
  return position.has_value();
}

bool set_switch(std::optional<bool>& field, std::string_view word) {
  static constexpr auto kPairs = std::to_array<std::string_view>({"off", "on", "false", "true", "no", "yes", "0", "1"});
  const std::optional<int> position = find_word(kPairs, word);
  if (position) field = *position % 2 == 1;
  return position.has_value();
}

template <class Number>
bool set_number(auto& field, std::string_view text, Number least, Number most) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  field = number;
  return error == std::errc() && end == text.data() + text.size() && number >= least && number <= most;
}

template <std::string Options::* kField>
bool set_path(Options& options, std::string_view path) {
  options.*kField = path;
  return true;
}

/// Takes NAME=SHAPE, or several with a semicolon between them.
bool add_shapes(Options& options, std::string_view list) {
  for (const auto part : std::views::split(list, ';')) {
    const std::string_view entry(part.begin(), part.end());
    const size_t sign = entry.rfind('=');
    const auto shape = sign == std::string_view::npos ? std::nullopt : parse_shape(entry.substr(sign + 1));
    if (!shape) return false;
    options.shape[std::string(entry.substr(0, sign))] = *shape;
  }
  return true;
}

struct Definition {
  OptionInfo info;
  /// Returns whether the value is valid.
  bool (*set)(Options& options, std::string_view value);
};

constexpr auto kDefinitions = std::to_array<Definition>({
    {{"freeze", "on, off", "Fold and pack the weights once, instead of reading them on every call"},
     [](Options& options, std::string_view value) { return set_switch(options.freeze, value); }},
    {{"fallback", "allow, error", "Whether an op that Fusee cannot compile runs in PyTorch or is refused"},
     [](Options& options, std::string_view value) {
       return set_word<Fallback>(options.fallback, kFallbackNames, value);
     }},
    {{"threads", "1 to 1024", "The number of threads to compile and run on"},
     [](Options& options, std::string_view value) { return set_number(options.threads, value, 1, kMaxThreads); }},
    {{"isa", "avx512-bf16, avx512-vnni, avx512, avx2-vnni, avx2, neon-i8mm, neon-dot, neon, baseline",
      "The instruction set to generate code for"},
     [](Options& options, std::string_view value) { return set_word<Isa>(options.isa, kIsaNames, value); }},
    {{"dump", "a folder", "Write the IR after each stage, and each kernel's assembly, to this folder"},
     set_path<&Options::dump>},
    {{"effort", "none, default, max",
      "How long to measure kernels and fusions: not at all, up to 0.5 s, or up to 60 s"},
     [](Options& options, std::string_view value) { return set_word<Effort>(options.effort, kEffortNames, value); }},
    {{"tune_seconds", "0 to 86400", "The time to measure for, in place of the effort's"},
     [](Options& options, std::string_view value) {
       return set_number(options.tune_seconds, value, 0.0, kMaxTuneSeconds);
     }},
    {{"cache_dir", "a folder", "Where tuning results and compiled code are kept"}, set_path<&Options::cache_dir>},
    {{"cache_megabytes", "0 to 1000000", "The most that compiled code may take in the cache; 0 turns that part off"},
     [](Options& options, std::string_view value) { return set_number(options.cache_megabytes, value, 0, kMaxCount); }},
    {{"max_variants", "1 to 1000000", "How many programs fusee.jit compiles for one function"},
     [](Options& options, std::string_view value) { return set_number(options.max_variants, value, 1, kMaxCount); }},
    {{"trace", "a file", "Write a Chrome trace of the compile and the first run to this file"},
     set_path<&Options::trace>},
    {{"check_weights", "on, off", "Compare the weights of a .fusee file with their checksums"},
     [](Options& options, std::string_view value) { return set_switch(options.check_weights, value); }},
    {{"map_weights", "on, off", "Map a model's files, so that processes share them; they must then stay unchanged"},
     [](Options& options, std::string_view value) { return set_switch(options.map_weights, value); }},
    {{"verify", "on, off", "Compare each call with eager PyTorch, or for a file with the interpreter"},
     [](Options& options, std::string_view value) { return set_switch(options.verify, value); }},
    {{"device", "cpu, cuda", "Where a model runs whose inputs and outputs are in the CPU's memory"},
     [](Options& options, std::string_view value) {
       return set_word<DeviceKind>(options.device, kDeviceNames, value);
     }},
    {{"cuda", "inductor, native", "Whether Inductor or Fusee compiles a PyTorch graph of CUDA tensors"},
     [](Options& options, std::string_view value) {
       return set_word<CudaCompiler>(options.cuda, kCudaCompilerNames, value);
     }},
    {{"shape", "NAME=1x3x?x?", "The sizes of a model file's input; ? leaves one open"}, add_shapes},
    {{"seed", "0 to 9223372036854775807", "The seed of a model file's random numbers"},
     [](Options& options, std::string_view value) { return set_number(options.seed, value, int64_t{0}, INT64_MAX); }},
});

void set(Options& options, const Definition& definition, std::string_view source, std::string_view value) {
  require(definition.set(options, value), "{} cannot be '{}'; its values are {}", source, value,
          definition.info.values);
}

const Definition& find_definition(std::string_view name) {
  std::string names;
  for (const Definition& definition : kDefinitions) {
    if (definition.info.name == name) return definition;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", definition.info.name);
  }
  fail("there is no option '{}'; the options are {}", name, names);
}

}  // namespace

std::string_view to_string(Isa isa) { return isa == Isa::kSm80 ? "sm_80" : kIsaNames[static_cast<size_t>(isa)]; }

std::optional<std::vector<int64_t>> parse_shape(std::string_view text) {
  std::vector<int64_t> shape;
  const char* const last = text.data() + text.size();
  for (const char* next = text.data(); next != last;) {
    if (!shape.empty() && (*next == 'x' || *next == 'X' || *next == ',')) ++next;
    if (next != last && *next == '?') {
      shape.push_back(-1);
      ++next;
      continue;
    }
    const auto [end, error] = std::from_chars(next, last, shape.emplace_back());
    if (error != std::errc() || *next == '-') return std::nullopt;
    next = end;
  }
  return shape;
}

std::span<const OptionInfo> option_table() {
  static constexpr auto kTable = [] {
    std::array<OptionInfo, kDefinitions.size()> table;
    std::ranges::transform(kDefinitions, table.begin(), &Definition::info);
    return table;
  }();
  return kTable;
}

Options parse_options(const std::vector<std::pair<std::string, std::string>>& given) {
  Options options;
  for (const Definition& definition : kDefinitions) {
    const std::string variable = "FUSEE_" + upper_case(definition.info.name);
    const char* value = std::getenv(variable.c_str());  // NOLINT(concurrency-mt-unsafe)
    if (value != nullptr && *value != '\0') set(options, definition, variable, value);
  }
  for (const auto& [name, value] : given) set(options, find_definition(name), "the option " + name, value);
  return options;
}

}  // namespace fusee
