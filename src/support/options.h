// The user's options, and the one table by which Python keywords, flags and environment variables are parsed.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fusee {

enum class Fallback : uint8_t { kAllow, kError };

/// How much time a compile may spend on tuning.
enum class Effort : uint8_t { kNone, kDefault, kMax };

enum class DeviceKind : uint8_t { kCpu, kCuda };

/// What compiles a PyTorch graph of CUDA tensors.
enum class CudaCompiler : uint8_t { kInductor, kNative };

/// A fixed list of features that code is generated for. The best of each kind of CPU come first.
enum class Isa : uint8_t {
  kAvx512Bf16,
  kAvx512Vnni,
  kAvx512,
  kAvx2Vnni,
  kAvx2,
  kNeonI8mm,
  kNeonDot,
  kNeon,
  kBaseline,
  kSm80,  ///< PTX, for NVIDIA's GPUs of compute capability 8.0 and newer.
};

/// Those of CPUs.
inline constexpr std::array kIsas = {Isa::kAvx512Bf16, Isa::kAvx512Vnni, Isa::kAvx512, Isa::kAvx2Vnni, Isa::kAvx2,
                                     Isa::kNeonI8mm,   Isa::kNeonDot,    Isa::kNeon,   Isa::kBaseline};

std::string_view to_string(Isa isa);

/// Shapes for some of a model's inputs, by name. A size of -1 stays open.
using InputShapes = std::map<std::string, std::vector<int64_t>>;

/// Parses a shape such as "1x128", where "?" stands for -1. Empty text is the shape of a scalar.
std::optional<std::vector<int64_t>> parse_shape(std::string_view text);

/// What the user may choose. An empty value leaves the choice to the caller's default.
struct Options {
  std::optional<bool> freeze;
  Fallback fallback = Fallback::kAllow;
  std::optional<int> threads;
  std::optional<Isa> isa;
  std::string dump;
  Effort effort = Effort::kDefault;
  std::optional<double> tune_seconds;
  std::string cache_dir;
  int cache_megabytes = 256;
  int max_variants = 32;
  std::string trace;
  std::optional<bool> check_weights;
  std::optional<bool> verify;
  std::optional<bool> map_weights;
  DeviceKind device = DeviceKind::kCpu;
  CudaCompiler cuda = CudaCompiler::kNative;
  InputShapes shape;
  std::optional<int64_t> seed;
};

/// One option: a Python keyword, the flag --NAME and the variable FUSEE_<NAME>.
struct OptionInfo {
  std::string_view name;
  std::string_view values;
  std::string_view help;
};

std::span<const OptionInfo> option_table();

/// The defaults, overridden by the environment, overridden by `given` (name, value).
/// An unknown name or value is an Error that lists the valid ones.
Options parse_options(const std::vector<std::pair<std::string, std::string>>& given);

}  // namespace fusee
