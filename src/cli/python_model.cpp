#include "cli/python_model.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "support/error.h"

namespace fusee::cli {
namespace {

namespace fs = std::filesystem;

bool is_program(const fs::path& path) { return access(path.c_str(), X_OK) == 0; }

/// Links are not followed: one may lead from an environment into a build folder.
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

void become_python(const std::string& program, const std::string& module, const std::vector<std::string>& arguments) {
  const fs::path folder = folder_of(program);
  const std::string python = !folder.empty() && is_program(folder / "python3") ? folder / "python3" : "python3";
  // With -P, a folder named fusee in the working directory does not hide the package.
  std::vector<const char*> words{python.c_str(), "-P", "-m", module.c_str()};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  execvp(python.c_str(), const_cast<char* const*>(words.data()));
  fail("a model in a .py file needs Python, and {} cannot be started: {}", python,
       std::generic_category().message(errno));
}

}  // namespace fusee::cli
