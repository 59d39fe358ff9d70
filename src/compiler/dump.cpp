#include "compiler/dump.h"

#include "support/files.h"
#include "support/trace.h"

namespace fusee {
namespace {

void write(const std::filesystem::path& path, std::string_view text) {
  try {
    write_file(path, text);
  } catch (const Error& error) {
    fail<DumpError>("dump: {}", error.what());
  }
}

}  // namespace

Dump::Dump(const std::string& folder) : folder_(folder) {
  std::error_code problem;
  if (enabled()) std::filesystem::create_directories(folder_ / "kernels", problem);
  if (problem) fail<DumpError>("dump: cannot make the folder {}: {}", folder, problem.message());
}

void Dump::stage(std::string_view name, const std::function<std::string()>& text) {
  if (!enabled()) return;
  trace::Span span("dump");
  span.describe("{}", name);
  write(folder_ / fmt::format("{:02}_{}", stages_++, name), text());
}

void Dump::kernel(std::string_view name, std::string_view text) const { write(folder_ / "kernels" / name, text); }

}  // namespace fusee
