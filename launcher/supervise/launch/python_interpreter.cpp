#include "supervise/launch/python_interpreter.hpp"

#include <filesystem>
#include <optional>

#include "dlrun/base/kernel_files.hpp"

namespace dlrun {
namespace {

// The wheel puts dlrun into PREFIX/bin, and its module into PREFIX/lib/pythonX.Y.
std::optional<std::string> find_python_of_wheel(const Environment& environment) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const auto is_there = [&](const fs::path& path) { return fs::exists(path, ignored); };
  const fs::path bin = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  const fs::path prefix = bin.parent_path();
  // uv tool and pipx give dlrun an environment of its own, which has none of the script's packages.
  if (is_there(prefix / "uv-receipt.toml") || is_there(prefix / "pipx_metadata.json")) return std::nullopt;
  for (const char* lib : {"lib", "lib64"}) {
    for (const std::string& python : directory_entries(prefix / lib)) {
      if (!python.starts_with("python3.")) continue;
      const fs::path directory = prefix / lib / python;
      if (!is_there(directory / "site-packages/dlrun") && !is_there(directory / "dist-packages/dlrun")) continue;
      if (is_executable_file(bin / python)) return bin / python;
      if (is_on_path(python, environment)) return python;  // After pip install --user.
    }
  }
  return std::nullopt;
}

}  // namespace

std::string choose_python(const Environment& environment) {
  if (const auto named = lookup(environment, "PYTHON_EXEC")) return *named;
  if (const auto installed = find_python_of_wheel(environment)) return *installed;
  return is_on_path("python", environment) ? "python" : "python3";
}

}  // namespace dlrun
