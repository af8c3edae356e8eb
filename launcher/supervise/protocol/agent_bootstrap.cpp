#include "supervise/protocol/agent_bootstrap.hpp"

#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/record.hpp"
#include "dlrun/base/release.hpp"
#include "dlrun/base/text.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {

// The names of the fields are the protocol, as in frames.cpp.
DLRUN_RECORD(CoordinatorContact, addresses, port, secret)
DLRUN_RECORD(NodeRange, min, max)
DLRUN_RECORD(Host, name, user, ranks, cpu_slots, ranks_are_tasks)
DLRUN_RECORD(Setting, value, origin, from_site)
DLRUN_RECORD(AgentBootstrap, contact, job_id, nodes, index, host, settings, program, directory, environment,
             relay_output)

// A list of the release and the record. 0.1.0 has the number 1 in the first place, and refuses anything else there.
std::string encode_bootstrap(const AgentBootstrap& bootstrap) {
  return to_hex(Json(Json::Array{own_release(), to_json(bootstrap)}).pack());
}

AgentBootstrap decode_bootstrap(std::string_view text) {
  std::optional<std::string> conflict;
  try {
    const Json list = Json::unpack(from_hex(trim(text)));
    const Json& release = list.item(0);
    conflict = find_release_conflict(release.is<std::int64_t>() ? kFirstRelease : release.as<std::string>());
    if (!conflict) return from_json<AgentBootstrap>(list.item(1));
  } catch (const Error&) {
    throw failure("cannot read this agent's briefing: its starter sent a malformed record");
  }
  throw failure(
      "the dlrun that started the agent on {} {}; install the same release on all nodes, and start the job again",
      local_host_name(), *conflict);
}

std::string encode_contact(const CoordinatorContact& contact) {
  return to_hex(fmt::format("{} {} {}", contact.port, contact.secret, join(contact.addresses, " ")));
}

CoordinatorContact decode_contact(std::string_view text) {
  const std::string line = from_hex(trim(text));
  const auto words = split_words(line);
  const auto port = words.size() > 2 ? parse_number(words[0], 1, kMaxPort) : std::nullopt;
  if (!port || !std::all_of(words.begin() + 2, words.end(), is_host_name))
    throw failure("the coordinator's address arrived damaged; give --rdzv-endpoint");
  return {{words.begin() + 2, words.end()}, *port, std::string(words[1])};
}

}  // namespace dlrun
