#include <cstring>

#include "fuzz/fuzzer.h"
#include "plan/artefact.h"
#include "runtime/phased_plan.h"
#include "support/hash.h"

namespace fusee::test {
namespace {

/// The file, with the checksum that its index has now. docs/reference/compiled-files.md has the header's layout.
std::string sealed(std::string file) {
  constexpr size_t kIndexBytesAt = 24;
  constexpr size_t kChecksumAt = 32;
  constexpr size_t kIndexAt = 40;
  if (file.size() < kIndexAt) return file;
  uint64_t index_bytes = 0;
  std::memcpy(&index_bytes, &file[kIndexBytesAt], sizeof index_bytes);
  const uint64_t checksum = hash_text(std::string_view(file).substr(kIndexAt, index_bytes));
  std::memcpy(&file[kChecksumAt], &checksum, sizeof checksum);
  return file;
}

}  // namespace

/// It reads the file, and evaluates its sizes as a call does. The code in it is never run.
void fuzz(const Bytes& file) {
  const Bytes whole = Bytes::of(sealed(std::string(file.view)));
  const Artefact artefact = read_artefact(whole, false);
  for (const Program& program : artefact.programs) {
    const std::vector<int64_t> sizes = hints_of(program.symbols);
    for (const Port& port : artefact.inputs) to_string(port.type, names_of(program.symbols));
    check_sizes(program.requirements, program.symbols, sizes);
    for (const Port& port : program.outputs()) evaluate(port.type.shape, sizes);
    evaluate(program.run.slot_bytes, sizes);
    if (!program.run.phases.empty()) static_cast<void>(PhasedPlan(program));
  }
  read_artefact(whole, true);
}

}  // namespace fusee::test
