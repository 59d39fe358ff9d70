// The settings of a compile, and the simplest way to get a program.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "graph/graph.h"
#include "plan/plan.h"
#include "plan/target.h"
#include "tune/budget.h"

namespace fusee {

namespace tune {
class Device;
}  // namespace tune

struct CompileSettings {
  Target target = Target::of(best_host_isa());
  int gpu = 0;  ///< Which one, if the target is a GPU.
  /// The threads that the program will probably run on, which also compile it. It affects only speed.
  int threads = 1;
  /// Whether the parameters marked frozen are folded and packed.
  bool freeze = true;
  /// Off, every node gets a kernel of its own. The results have the same bits.
  bool fuse = true;
  /// The outputs that must share an input's memory, as in Program.
  std::vector<OutputAlias> aliases;
  /// A folder for the IR after each stage and each kernel's assembly. It is made if need be.
  std::string dump;

  /// These set the budget for measuring. With neither, the cost model decides alone and the store is not opened.
  Effort effort = Effort::kNone;
  std::optional<double> tune_seconds;
  /// Whether a host will call the program again and again. The default effort then measures nothing at once.
  bool serves_calls = false;
  /// The budget that the regions of one graph share, if the graph was split.
  std::shared_ptr<tune::SharedBudget> shared_budget;
  /// Empty for the XDG cache.
  std::string cache_dir;
  /// The size limit of the code cache in `cache_dir`. With 0, no code is read or saved.
  int64_t cache_bytes = 0;

  bool uses_store() const { return effort != Effort::kNone || tune_seconds; }
  /// Whether the host's calls pay for tuning, and give its samples.
  bool tunes_live() const { return serves_calls && effort != Effort::kNone && !tune_seconds && !target.is_gpu(); }
};

/// The settings for code that will run on this machine. Throws an Error for an ISA that this CPU lacks, or
/// for a GPU that is not there.
CompileSettings settings_from(const Options& options, int usual_threads, bool usually_frozen);

/// The back end that the settings choose, set up for a graph with these symbols.
std::shared_ptr<const tune::Device> device_for(const CompileSettings& settings, std::span<const Symbol> symbols);

/// Compiles the module's entry point. It runs nothing, so the target need not be the host's.
/// To measure, use a Compilation.
Program compile(const Module& module, const CompileSettings& settings = {});

}  // namespace fusee
