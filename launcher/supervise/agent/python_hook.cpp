#include "supervise/agent/python_hook.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/rank_files.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kSiteCustomize =
#include "python/sitecustomize.inc"
    ;

constexpr std::string_view kPreload =
#include "python/dlrun_preload.inc"
    ;

}  // namespace

PythonHook::PythonHook(const Environment& environment) : directory_(hook_directory_pattern(environment)) {
  if (::mkdtemp(directory_.data()) == nullptr) {
    throw system_failure(fmt::format("make a directory like {} on {}", quote(directory_), local_host_name()));
  }
  make_untouched_file(directory_ + "/sitecustomize.py", kSiteCustomize);
  make_untouched_file(directory_ + "/dlrun_preload.py", kPreload);
}

PythonHook::~PythonHook() {
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

void make_untouched_file(const std::string& path, std::string_view text) {
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  const std::array<timespec, 2> never{};
  if (!file || !write_all(file.get(), text) || ::futimens(file.get(), never.data()) != 0) {
    throw system_failure(fmt::format("write {} on {}", quote(path), local_host_name()));
  }
}

}  // namespace dlrun
