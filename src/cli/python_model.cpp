#include "cli/python_model.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>

namespace fusee::cli {
namespace {

namespace fs = std::filesystem;

bool is_program(const fs::path& path) { return access(path.c_str(), X_OK) == 0; }

/// The folder that holds `program`. Symbolic links are not followed, since one may lead from a virtual environment into
/// a build folder.
fs::path folder_of(const std::string& program) {
  if (program.find('/') != std::string::npos) return fs::path(program).parent_path();
  const char* path = std::getenv("PATH");  // NOLINT(concurrency-mt-unsafe)
  std::istringstream folders(path ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (!folder.empty() && is_program(fs::path(folder) / program)) return folder;
  }
  return {};
}

}  // namespace

bool is_python_model(std::string_view model) {
  return model.ends_with(".py") || model.substr(0, model.rfind(':')).ends_with(".py");
}

std::string find_own_file(const std::string& program) {
  return fs::canonical(folder_of(program) / fs::path(program).filename());
}

std::string find_python(const std::string& program) {
  const fs::path folder = folder_of(program);
  return !folder.empty() && is_program(folder / "python3") ? folder / "python3" : "python3";
}

std::vector<std::string> module_command(const std::string& python, const std::string& module) {
  // With -P, a folder named fusee in the working directory does not hide the package.
  return {python, "-P", "-m", module};
}

}  // namespace fusee::cli
