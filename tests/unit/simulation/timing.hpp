// How long things take in the simulated world. A test may change these at any time, for example to break a margin on
// which the product relies.
#pragma once

#include "dlrun/base/time.hpp"
#include "supervise/protocol/silence.hpp"

namespace dlrun {

struct Timing {
  Duration agent_silence_limit = kSilenceLimit;
  Duration coordinator_silence_limit = kSilenceLimit;

  // The rest are upper bounds, below which the seed chooses.

  // Silence counts from the last packet. On an idle link that is the kernel's last probe, which differs by side.
  Duration probe_interval{1000};

  // An agent acts a little after its limit: it polls while it has unacknowledged data, and waits for Slurm's signal.
  Duration agent_lag{500};

  // If a link fails in one direction first, the agent still hears the coordinator's probes for a while.
  Duration one_way_lag{2000};

  Duration latency{5};
  Duration time_to_die{1000};   // For a rank, after SIGKILL.
  Duration time_to_stop{2000};  // After any other signal.
  Duration time_to_fail{1000};  // After it has lost a peer.
};

}  // namespace dlrun
