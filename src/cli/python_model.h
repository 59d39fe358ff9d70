#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusee::cli {

/// Whether `model` has the form file.py:function, or is a Python file that lacks the function.
bool is_python_model(std::string_view model);

/// Replaces this process with `python -m MODULE ARGUMENTS...`, or throws an Error. The Python is the one beside
/// `program`, as in a virtual environment, or else the first on PATH.
[[noreturn]] void become_python(const std::string& program, const std::string& module,
                                const std::vector<std::string>& arguments);

}  // namespace fusee::cli
