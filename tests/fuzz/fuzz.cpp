// libFuzzer's entry points. --target=NAME chooses what to run, and --targets lists the names.
#include "fuzz.hpp"

#include <sys/mman.h>

#include <csignal>
#include <cstdlib>
#include <span>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"

namespace dlrun::fuzz {

void expect(bool holds, std::string_view what) {
  if (holds) return;
  say(fmt::format("this does not hold: {}", what));
  std::abort();
}

void expect_printable(std::string_view text) {
  expect(printable(text) == text, "no control character in " + printable(text));
}

Environment to_variables(std::string_view input) {
  Environment variables;
  for (const auto line : split(as_c_string(input), '\n')) {
    const auto equals = line.find('=');
    if (equals != std::string_view::npos) variables.emplace(line.substr(0, equals), line.substr(equals + 1));
  }
  return variables;
}

void refuse_long_lists(std::string_view input) {
  std::size_t product = 1;
  for (std::size_t at = 0; (at = input.find_first_of("-x", at)) != std::string_view::npos;) {
    const auto rest = input.substr(++at);
    product *= parse_number(rest.substr(0, rest.find_first_not_of("0123456789")), 1, kMaxHosts).value_or(1);
    if (product > 2000) throw usage_error("too long for a quick run");
  }
}

MemoryFile::MemoryFile(std::string_view content)
    : descriptor(::memfd_create("input", 0)), path(fmt::format("/proc/self/fd/{}", descriptor.get())) {
  expect(write_all(descriptor.get(), content), "the input can be written");
}

namespace {

Targets::mapped_type target = nullptr;
std::size_t taken = 0;
std::size_t refused = 0;

// Seeds that a changed parser refuses would leave most of it untried.
void report() {
  say(fmt::format("{} taken, {} refused", taken, refused));
  if (taken == 0) std::_Exit(1);
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  Targets targets = user_input_targets();
  targets.merge(peer_targets());
  targets.merge(node_targets());
  for (const std::string_view word : std::span(*argv, *argc)) {
    for (const auto& [name, function] : targets) {
      if (word == "--targets") fmt::print("{}\n", name);
      if (word == "--target=" + name) target = function;
    }
    if (word == "--targets") std::exit(0);
  }
  if (target == nullptr) {
    say("give --target=NAME, with a name from --targets");
    std::exit(kExitUsage);
  }
  (void)std::signal(SIGPIPE, SIG_IGN);
  return std::atexit(report);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    target({data, size});
    ++taken;
  } catch (const Error& error) {
    expect_printable(error.what());
    ++refused;
  }
  return 0;
}

}  // namespace dlrun::fuzz
