#include "compiler/plan_cache.h"

#include "codegen/version.h"
#include "graph/text.h"
#include "plan/serial.h"
#include "support/error.h"
#include "tune/device.h"
#include "tune/store.h"

namespace fusee {
namespace {

void transfer(auto& archive, CachedPlan& x) {
  archive(x.program, x.program.prepare, x.program.run.phases, x.key, x.record.seconds_spent, x.record.complete,
          x.estimated_seconds);
}

}  // namespace

tune::DiskCache open_disk_cache(const CompileSettings& settings) {
  if (settings.cache_bytes == 0) return {};
  return {tune::cache_folder(settings.cache_dir), settings.cache_bytes,
          fmt::format("{} {}", codegen::compiler_version(), to_string(settings.target.isa))};
}

PlanCache::PlanCache(const Module& module, const CompileSettings& settings, const tune::Device& device)
    : disk_(open_disk_cache(settings)) {
  if (!enabled()) return;
  std::string text = fmt::format("plan {} {} {} {}", settings.threads, settings.freeze, settings.fuse,
                                 settings.uses_store() ? device.name() : "untuned");
  for (const auto [output, input] : settings.aliases) text += fmt::format(" {}:{}", output, input);
  key_ = disk_.key_of(text + "\n" + to_text(module));
}

std::optional<CachedPlan> PlanCache::load() const {
  const std::optional<std::string> bytes = disk_.load(key_);
  if (!bytes) return std::nullopt;
  try {
    CachedPlan plan;
    serial::Reader reader(*bytes);
    transfer(reader, plan);
    return plan;
  } catch (const Error&) {
    return std::nullopt;  // A size is nested deeper than a reader allows.
  }
}

void PlanCache::save(CachedPlan plan) const {
  serial::Writer writer;
  transfer(writer, plan);
  disk_.save(key_, std::move(writer).finish());
}

}  // namespace fusee
