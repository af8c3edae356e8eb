#include "supervise/agent/python_hook.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kSiteCustomize =
#include "python/sitecustomize.inc"
    ;

constexpr std::string_view kPreload =
#include "python/dlrun_preload.inc"
    ;

}  // namespace

PythonHook::PythonHook(const Environment& environment)
    : directory_((std::filesystem::absolute(lookup(environment, "TMPDIR").value_or("/tmp")) / "dlrun-XXXXXX")
                     .lexically_normal()) {
  if (::mkdtemp(directory_.data()) == nullptr) {
    throw system_failure(fmt::format("make a directory like {} on {}", quote(directory_), local_host_name()));
  }
  make_file("sitecustomize.py", kSiteCustomize);
  make_file("dlrun_preload.py", kPreload);
}

PythonHook::~PythonHook() {
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

void PythonHook::equip(RankPlan& plan, const Environment& inherited) const {
  const auto path = lookup(plan.set.contains("PYTHONPATH") ? plan.set : inherited, "PYTHONPATH");
  plan.set["PYTHONPATH"] = path ? directory_ + ":" + *path : directory_;
}

std::string PythonHook::make_file(std::string_view name, std::string_view text) const {
  std::string path = fmt::format("{}/{}", directory_, name);
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  const std::array<timespec, 2> never{};
  if (!file || !write_all(file.get(), text) || ::futimens(file.get(), never.data()) != 0) {
    throw system_failure(fmt::format("write {} on {}", quote(path), local_host_name()));
  }
  return path;
}

}  // namespace dlrun
