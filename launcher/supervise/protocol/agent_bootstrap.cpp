#include "supervise/protocol/agent_bootstrap.hpp"

#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {

std::string encode_bootstrap(const AgentBootstrap& bootstrap) { return to_hex(pack_bootstrap(bootstrap)); }

AgentBootstrap decode_bootstrap(std::string_view text) {
  try {
    return unpack_bootstrap(from_hex(trim(text)));
  } catch (const Error& error) {
    throw failure("cannot read this agent's briefing: its starter {}", error.what());
  }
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
