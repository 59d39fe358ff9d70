#include "tools/gate/meter.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <map>

#include "codegen/version.h"
#include "support/error.h"

namespace fusee::gate {
namespace {

constexpr const char* kMetric = "compile_time_instruction_count";

/// Describes everything apart from Fusee's source that affects a count.
std::string toolchain() {
#ifdef __clang__
  const std::string compiler = fmt::format("clang {}.{}.{}", __clang_major__, __clang_minor__, __clang_patchlevel__);
#else
  const std::string compiler = fmt::format("gcc {}.{}.{}", __GNUC__, __GNUC_MINOR__, __GNUC_PATCHLEVEL__);
#endif
  std::array<char, 64> libc{};
  confstr(_CS_GNU_LIBC_VERSION, libc.data(), libc.size());
  utsname system{};
  uname(&system);
  return fmt::format("{} {} {} LLVM {} {}", std::string_view(system.machine), compiler, FUSEE_BUILD_TYPE,
                     codegen::llvm_version(), libc.data());
}

}  // namespace

class Meter::Laps final : public trace::Listener {
 public:
  explicit Laps(std::unique_ptr<Counter> counter) : counter_(std::move(counter)) {}

  void start() {
    thread_ = trace::this_thread();
    counter_->start();
  }

  void opened(const trace::Event& event) override {
    if (!is_phase(event)) return;
    lap();
    open_.push_back(event.name);
  }

  void closed(const trace::Event& event) override {
    if (!is_phase(event) || open_.size() == 1) return;
    lap();
    open_.pop_back();
  }

  std::map<std::string, int64_t> stop() {
    lap();
    thread_ = 0;
    const std::vector<int64_t> counts = counter_->stop();
    std::map<std::string, int64_t> phases;
    for (size_t i = 0; i < counts.size(); ++i) phases[names_[i]] += counts[i];
    return phases;
  }

 private:
  bool is_phase(const trace::Event& event) const {
    return event.thread == thread_ && (event.kind == trace::Kind::kStage || event.kind == trace::Kind::kTorch);
  }

  void lap() {
    counter_->lap();
    names_.push_back(open_.back());
  }

  std::unique_ptr<Counter> counter_;
  int64_t thread_ = 0;
  std::vector<std::string> open_{"other"};
  std::vector<std::string> names_;  ///< The phase of each lap.
};

Meter::Meter(std::unique_ptr<Counter> counter) : laps_(std::make_shared<Laps>(std::move(counter))) {}

void Meter::start() {
  listening_.emplace(trace::Listeners{laps_});
  laps_->start();
}

Counts Meter::stop(const std::string& python) {
  const std::map<std::string, int64_t> counts = laps_->stop();
  listening_.reset();
  Counts phases{.conditions = {{"toolchain", toolchain()}}};
  if (!python.empty()) phases.conditions["python"] = python;
  for (const auto& [name, count] : counts) phases.rows.push_back({name, kMetric, static_cast<double>(count)});
  return phases;
}

double total_of(const Counts& phases) {
  double total = 0;
  for (const Count& phase : phases.rows) total += phase.value;
  return total;
}

void add_benchmark(Counts& results, const std::string& name, const Counts& phases) {
  const double total = total_of(phases);
  results.rows.push_back({name, kMetric, total});
  for (const Count& phase : phases.rows) {
    if (phase.value > kLeastPhase * total) results.rows.push_back({name + "/" + phase.name, kMetric, phase.value});
  }
  results.conditions.insert(phases.conditions.begin(), phases.conditions.end());
}

}  // namespace fusee::gate
