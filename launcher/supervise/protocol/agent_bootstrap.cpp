#include "supervise/protocol/agent_bootstrap.hpp"

#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {

std::string encode_briefing(const Briefing& briefing) { return to_hex(pack_briefing(briefing)); }

Briefing decode_briefing(std::string_view text) {
  try {
    return unpack_briefing(from_hex(trim(text)));
  } catch (const Error& error) {
    throw failure("cannot read this agent's briefing: its starter {}", error.what());
  }
}

std::string encode_invitation(const Invitation& invitation) {
  return to_hex(fmt::format("{} {} {}", invitation.port, invitation.secret, join(invitation.addresses, " ")));
}

Invitation decode_invitation(std::string_view text) {
  const std::string line = from_hex(trim(text));
  const auto words = split_words(line);
  const auto port = words.size() > 2 ? parse_number(words[0], 1, kMaxPort) : std::nullopt;
  if (!port || !std::all_of(words.begin() + 2, words.end(), is_host_name))
    throw failure("the coordinator's address arrived damaged; give --rdzv-endpoint");
  return {{words.begin() + 2, words.end()}, *port, std::string(words[1])};
}

}  // namespace dlrun
