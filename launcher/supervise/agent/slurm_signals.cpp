#include "supervise/agent/slurm_signals.hpp"

#include <fmt/format.h>

namespace dlrun {

void SlurmSignals::note(int signal, pid_t sender) {
  if (read_file(fmt::format("/proc/{}/comm", sender)) == "slurmstepd\n") last_sent_[signal] = Clock::now();
}

void SlurmSignals::unless_sent(int signal, Callback deliver) {
  const auto since = Clock::now() - 4 * kLag;
  waiting_.try_emplace(signal, loop_).first->second.after(kLag, [this, signal, since, deliver = std::move(deliver)] {
    const auto sent = last_sent_.find(signal);
    if (sent == last_sent_.end() || sent->second < since) deliver();
  });
}

}  // namespace dlrun
