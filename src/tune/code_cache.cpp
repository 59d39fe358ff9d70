#include "tune/code_cache.h"

#include <atomic>
#include <exception>

#include "plan/serial.h"
#include "shape/integer.h"
#include "support/stopwatch.h"
#include "support/trace.h"

namespace fusee::tune {

bool CodeCache::load(const std::string& text) {
  const std::optional<std::string> bytes = disk_.enabled() ? disk_.load(disk_.key_of(text)) : std::nullopt;
  if (!bytes) return false;
  Code code;
  serial::Reader reader(*bytes);
  reader(code.image, code.registers, code.spills, code.compile_seconds);
  add(text, std::move(code));
  return true;
}

void CodeCache::add(const std::string& text, Code code) {
  ++generated_;
  seconds_ += code.compile_seconds;
  codes_.emplace(text, std::move(code));
}

std::vector<const Code*> CodeCache::get(std::span<const Kernel> kernels, Threads threads,
                                        std::span<const std::string> names) {
  const trace::Span span("codegen");
  trace::Span step("look up code");
  struct Job {
    size_t kernel;
    Code code;
    std::exception_ptr failure;
  };
  std::vector<std::string> texts;
  std::vector<Job> jobs;
  std::unordered_set<std::string> queued;
  for (const Kernel& kernel : kernels) {
    const std::string& text = texts.emplace_back(to_string(kernel));
    if (!codes_.contains(text) && queued.insert(text).second && !load(text)) jobs.push_back({texts.size() - 1});
  }

  step.describe("{} kernels: {} cache hits, {} to generate", kernels.size(), kernels.size() - jobs.size(), jobs.size());

  step.next("start workers");
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the workers must not read this thread's own list.
  const trace::Listeners listeners = trace::listeners();
  std::atomic<size_t> next = 0;
  threads.executor->parallel(jobs.size() > 1 ? threads.count : 1, [&](int thread, int) {
    const trace::Listening listening(listeners);
    if (thread == 0) step.close();
    for (size_t index = next++; index < jobs.size(); index = next++) {
      Job& job = jobs[index];
      try {
        const Kernel& kernel = kernels[job.kernel];
        trace::Span own(names.empty() ? kernel.family() : names[job.kernel], trace::Kind::kKernel);
        const Stopwatch stopwatch;
        job.code = generator_(kernel);
        job.code.compile_seconds = stopwatch.seconds();
        own.describe("{} bytes of code", job.code.image.bytes.size());
      } catch (...) {
        job.failure = std::current_exception();
      }
    }
    if (thread == 0) step.next("wait for a worker's kernel", trace::Kind::kKernel);
  });
  step.next("keep code");
  for (Job& job : jobs) {
    if (job.failure) std::rethrow_exception(job.failure);
    add(texts[job.kernel], std::move(job.code));
    if (disk_.enabled()) unsaved_.insert(texts[job.kernel]);
  }

  std::vector<const Code*> codes;
  for (const std::string& text : texts) codes.push_back(&codes_.at(text));
  return codes;
}

double CodeCache::seconds_for(std::span<const Kernel> kernels, int threads) const {
  std::unordered_set<std::string> missing;
  for (const Kernel& kernel : kernels) {
    if (std::string text = to_string(kernel); !codes_.contains(text)) missing.insert(std::move(text));
  }
  return seconds_for(missing.size(), threads);
}

double CodeCache::seconds_for(size_t new_kernels, int threads) const {
  const auto waves = static_cast<double>(ceil_quotient(static_cast<int64_t>(new_kernels), threads));
  return generated_ == 0 ? 0 : waves * seconds_ / generated_;
}

void CodeCache::keep_only(std::span<const Kernel> kernels) {
  std::unordered_set<std::string> kept;
  for (const Kernel& kernel : kernels) kept.insert(to_string(kernel));
  std::erase_if(codes_, [&](const auto& entry) { return !kept.contains(entry.first); });
  for (const std::string& text : std::exchange(unsaved_, {})) {
    if (!kept.contains(text)) continue;
    Code& code = codes_.at(text);
    serial::Writer writer;
    writer(code.image, code.registers, code.spills, code.compile_seconds);
    disk_.save(disk_.key_of(text), std::move(writer).finish());
  }
}

}  // namespace fusee::tune
