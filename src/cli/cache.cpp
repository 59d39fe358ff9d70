// `fusee cache`: shows, clears, exports and imports tuning results, and shows and clears compiled code.
#include "cli/commands.h"
#include "codegen/version.h"
#include "cpu/timing/machine.h"
#include "tools/report/table.h"
#include "tune/disk_cache.h"
#include "tune/store.h"
#include "tune/store_admin.h"
#include "tune/store_format.h"

namespace fusee::cli {
namespace {

std::string usability(const tune::Platform& platform) {
  if (platform.cpu != cpu::Machine::host().cpu) return "no: another CPU";
  return platform.generator == codegen::version() ? "yes" : "no: another generator";
}

void print_holdings(std::ostream& out, const std::vector<tune::Holding>& holdings) {
  if (holdings.empty()) return print(out, "results", "none");
  report::Table table{.columns = {{"CPU"},
                                  {"ISA"},
                                  {"threads", true},
                                  {"generator"},
                                  {"graphs", true},
                                  {"kernels", true},
                                  {"timings", true},
                                  {"fusions", true},
                                  {"used here"}}};
  for (const tune::Holding& held : holdings) {
    const tune::Platform& platform = held.platform;
    table.rows.push_back({platform.cpu, platform.isa, std::to_string(platform.threads), platform.generator,
                          std::to_string(held.graphs), std::to_string(held.kernels), std::to_string(held.timings),
                          std::to_string(held.fusions), usability(platform)});
  }
  out << '\n' << report::to_text({table});
}

}  // namespace

void manage_cache(const CacheRequest& request, std::ostream& out) {
  const std::filesystem::path folder = tune::cache_folder(parse_options(request.options).cache_dir);
  require(!folder.empty(), "there is no cache folder; set HOME, XDG_CACHE_HOME or FUSEE_CACHE_DIR");
  const std::filesystem::path store = tune::store_file(folder);
  const std::string code = tune::DiskCache::folder_in(folder);
  if (request.action == "clear") {
    tune::clear_store(folder);
    print(out, "cleared", store.string());
    tune::DiskCache::clear(folder);
    print(out, "cleared", code);
  } else if (request.action == "export") {
    const std::vector<tune::Holding> exported = tune::export_store(folder, request.file);
    print(out, "wrote", request.file);
    print_holdings(out, exported);
  } else if (request.action == "import") {
    const std::vector<tune::Holding> imported = tune::import_store(folder, request.file);
    print(out, "added to", store.string());
    print_holdings(out, imported);
  } else {
    std::error_code missing;
    const uintmax_t bytes = std::filesystem::file_size(store, missing);
    print(out, "store", fmt::format("{} ({})", store.string(), missing ? "not made yet" : count_text(bytes, "byte")));
    const tune::DiskCache::Contents held = tune::DiskCache::contents(folder);
    print(out, "code",
          fmt::format("{} ({}, {})", code, count_text(held.entries, "file"), count_text(held.bytes, "byte")));
    print(out, "here", fmt::format("{}, generator {}", cpu::Machine::host().cpu, codegen::version()));
    print_holdings(out, tune::list_store(folder));
  }
}

}  // namespace fusee::cli
