// Chooses the Python that runs a script. Runs on each node, and in a dry run.
#pragma once

#include <string>

#include "dlrun/base/environment.hpp"

namespace dlrun {

// PYTHON_EXEC; else the Python that dlrun's wheel is installed for, as with torchrun; else the first on PATH.
std::string choose_python(const Environment& environment);

}  // namespace dlrun
