// Recognises models given as file.py:function, and finds the Python that runs them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusee::cli {

/// Whether `model` has the form file.py:function, or is just file.py.
bool is_python_model(std::string_view model);

/// The file that `program` names, which is a script if pip installed it.
std::string find_own_file(const std::string& program);

/// The Python beside `program`, as in a virtual environment, or else the first on PATH.
std::string find_python(const std::string& program);

/// The command `python -m MODULE`.
std::vector<std::string> module_command(const std::string& python, const std::string& module);

}  // namespace fusee::cli
