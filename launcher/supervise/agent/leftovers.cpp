#include "supervise/agent/leftovers.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "io/child_process.hpp"
#include "io/proc_files.hpp"
#include "io/process_tree.hpp"

namespace dlrun {
namespace {

constexpr Duration kPollInterval{10};
constexpr Duration kTimeForFilters{2000};

}  // namespace

void Leftovers::kill_after_filters(const Request& request, Duration waited) {
  std::set<pid_t> filters;
  std::set<pid_t> overdue;
  const auto is_spared = [&](pid_t child) {
    if (request.spared.contains(child)) return true;
    const ProcessInfo process = read_process(child);
    if (!process.input.starts_with("pipe:") || request.rank_inputs.contains(process.input)) return false;
    if (waited < kTimeForFilters) {
      filters.insert(child);
      return true;
    }
    if (!process.command.empty() && overdue.insert(child).second) {
      notify_(fmt::format("killed {}, which still read from a rank {} after its end; some output may be missing",
                          quote(base_name(process.command[0])), format_duration(kTimeForFilters)));
    }
    return false;
  };
  Request next = request;
  for (const pid_t survivor : kill_descendants_unless(is_spared)) {
    notify_(fmt::format("process {} on {} cannot be killed, and may still hold a GPU", survivor, local_host_name()));
    next.spared.insert(survivor);
  }
  if (filters.empty()) {
    request.killed();
    return;
  }
  const auto waits_for_disk = [](pid_t filter) { return read_write_progress(filter).waits_for_disk; };
  if (!request.output_is_slow() && std::ranges::none_of(filters, waits_for_disk)) waited += kPollInterval;
  timer_.after(kPollInterval, [this, next, waited] { kill_after_filters(next, waited); });
}

}  // namespace dlrun
