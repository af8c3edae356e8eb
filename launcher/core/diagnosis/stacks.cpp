#include "dlrun/diagnosis/stacks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kLongestName = 100;
constexpr std::array<std::string_view, 6> kFilesThatWait{
    "/distributed/distributed_c10d.py",     "/distributed/rendezvous.py",  "/distributed/utils.py",
    "/distributed/pipelining/schedules.py", "/nn/parallel/distributed.py", "/distributed/_functional_collectives.py"};

bool is_library(const StackFrame& frame) {
  const auto has = [&](const char* part) { return frame.file.find(part) != std::string::npos; };
  return has("/lib/python") || has("/lib64/python") || has("-packages/") || frame.file.starts_with("<frozen");
}

std::string short_name(std::string_view name) { return printable(name, kLongestName); }

}  // namespace

// faulthandler prints the main thread last, as lines of: File "a.py", line 3 in f
Stack parse_stack_dump(std::string_view dump) {
  Stack stack;
  for (const auto text : split(dump, '\n')) {
    if (text.find("(most recent call first)") != std::string_view::npos) stack.clear();
    const auto line = text.rfind("\", line ");
    const auto function = text.find(" in ", line);
    if (!text.starts_with("  File \"") || function == std::string_view::npos || line < 8) continue;
    stack.push_back({std::string(text.substr(8, line - 8)),
                     parse_number(text.substr(line + 8, function - line - 8)).value_or(0),
                     std::string(text.substr(function + 4))});
  }
  return stack;
}

const StackFrame& own_frame(const Stack& stack) {
  const auto own = std::ranges::find_if_not(stack, is_library);
  return own == stack.end() ? stack.at(0) : *own;
}

std::string name_place(const StackFrame& frame) {
  return fmt::format("{}:{}", short_name(base_name(frame.file)), frame.line);
}

std::string describe_stack(const Stack& stack, bool for_one) {
  if (stack.empty()) return "gave no Python stack";
  const StackFrame& own = own_frame(stack);
  if (&own != stack.data()) {
    return fmt::format("{} in {} at {}", for_one ? "waits" : "wait", short_name(stack[0].function), name_place(own));
  }
  return fmt::format("{} at {}{}", for_one ? "is" : "are", name_place(own),
                     own.function == "<module>" ? "" : " in " + short_name(own.function));
}

bool waits_for_peer(const Stack& stack) {
  return !stack.empty() &&
         std::ranges::any_of(kFilesThatWait, [&](std::string_view file) { return stack[0].file.ends_with(file); });
}

bool sends_or_receives(const Stack& stack) {
  return waits_for_peer(stack) && (stack[0].file.ends_with("/schedules.py") ||
                                   is_among_words(stack[0].function, "send recv isend irecv batch_isend_irecv"));
}

bool waits_for_loader(const Stack& stack) {
  return std::ranges::any_of(stack, [](const StackFrame& frame) {
    return frame.function == "_try_get_data" && frame.file.ends_with("/dataloader.py");
  });
}

bool is_idle_worker(const Stack& stack) {
  const auto fetches = [](const StackFrame& frame) { return frame.file.ends_with("/_utils/fetch.py"); };
  const auto takes_order = [](const StackFrame& frame) { return frame.file.ends_with("/multiprocessing/queues.py"); };
  const auto loop = std::ranges::find(stack, "_worker_loop", &StackFrame::function);
  return loop != stack.end() && std::none_of(stack.begin(), loop, fetches) &&
         std::any_of(stack.begin(), loop, takes_order);
}

}  // namespace dlrun
