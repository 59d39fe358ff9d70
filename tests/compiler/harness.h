#pragma once

#include <csignal>
#include <span>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "runtime/executable.h"

namespace fusee::test {

/// One for each ISA that this CPU runs. With AVX2 there is one more: AVX-512's vector width and register count on
/// AVX2's instructions, which runs AVX-512's kernel shapes on any such CPU.
std::vector<Target> runnable_targets();
/// The same, and each ISA with dot products that this CPU runs. Those differ in integer and bf16 products alone.
std::vector<Target> targets_with_dot_products();
std::string describe(const Target& target);

/// Runs twice, with the inputs and outputs against guard pages at their ends and then at their starts.
/// The inputs are read-only, and the outputs poisoned. A third run has them all at odd addresses.
std::vector<Tensor> run_guarded(const Executable& executable, std::span<const Tensor> inputs,
                                std::span<const int64_t> sizes = {}, int threads = 1);

/// While it lives, a segmentation fault prints the note before it ends the process.
class CrashNote {
 public:
  explicit CrashNote(std::string note);
  ~CrashNote();
  CrashNote(const CrashNote&) = delete;
  CrashNote& operator=(const CrashNote&) = delete;

 private:
  std::string note_;
  struct sigaction previous_{};
};

}  // namespace fusee::test
