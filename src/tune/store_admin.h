// Operations on whole stores, for `fusee cache`. Each function throws an Error that names the file and the cause.
#pragma once

#include <filesystem>
#include <vector>

#include "tune/records.h"

namespace fusee::tune {

/// How many results a store has for one platform.
struct Holding {
  Platform platform;
  int64_t kernels = 0;
  int64_t timings = 0;
  int64_t fusions = 0;
  int64_t graphs = 0;
};

std::vector<Holding> list_store(const std::filesystem::path& folder);

/// Removes all results, whatever state the store is in unless it is locked, and touches nothing else in the folder.
void clear_store(const std::filesystem::path& folder);

/// Writes all results to `file`, and returns them. It replaces an earlier export, but no other kind of file.
std::vector<Holding> export_store(const std::filesystem::path& folder, const std::filesystem::path& file);

/// Adds the results of an export, all or none, and returns them.
std::vector<Holding> import_store(const std::filesystem::path& folder, const std::filesystem::path& file);

}  // namespace fusee::tune
