// What an agent and its coordinator do when the link between them breaks. Both sides must agree on these times.
//
// The agent dials again, and its ranks run on. If nothing could replace its node, both sides wait for node-timeout.
//
// If a spare or an elastic size could, the coordinator must know that the node's ranks are gone before it starts
// others, and the agent must not kill them just because the coordinator's host is cut off. So the agent pings a few
// other agents, its witnesses, and kills its ranks once any of them has not answered for kRunsWithoutWitness. The
// coordinator replaces the node only after some witness has not heard from it for longer than that.
#pragma once

#include "dlrun/base/time.hpp"

namespace dlrun {

// How a connection has ended.
enum class LinkEnd {
  kClosed,  // The peer has exited, or has said something that cannot be read.
  kReset,   // The peer may have been killed, or may have given this connection up and be dialling again.
  kSilent,  // Nothing has come, not even an answer to the kernel's probes.
};

// The kernel probes an idle link, so a process that is busy or stopped is not taken for a silent one.
inline constexpr std::chrono::seconds kSilenceLimit{3};

inline constexpr Duration kPingInterval{250};
inline constexpr Duration kRunsWithoutWitness{3500};

// For an agent to act on a deadline, and for its ranks to die of SIGKILL.
inline constexpr Duration kTimeToKill{2500};

// How long a witness must not have heard from an agent.
inline constexpr Duration kUnheardFor = kRunsWithoutWitness + kTimeToKill;

// An agent may notice the break up to kSilenceLimit after its coordinator, which therefore waits this much longer.
inline constexpr Duration kCoordinatorsMargin = kSilenceLimit + kTimeToKill;
inline constexpr Duration kReplaceAfter = kRunsWithoutWitness + kCoordinatorsMargin;

}  // namespace dlrun
