// Which releases of dlrun can work together: an agent with its coordinator, srun's plugin with a node's, and the
// plugin with dlrun.
//
// Each release speaks a range of protocol versions, and two can work together if their ranges overlap. A new message,
// field, variable or setting needs no new version, because a reader skips what it does not know. A change that an
// older reader would get wrong does, and the release that makes it must still speak the version before.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace dlrun {

// What 0.1.0 is taken to have said of itself. It speaks only version 1, which could not grow.
inline constexpr std::string_view kFirstRelease = "dlrun 0.1.0";

// "dlrun 0.2.0"
std::string own_release_name();

// "dlrun 0.2.0 protocols 2-2", which is what each side tells the other.
std::string own_release();

// The arguments that make dlrun print own_release(). 0.1.0 answers them with its name.
inline constexpr const char* kVersionFlag = "--version";
inline constexpr const char* kProtocolsWord = "protocols";

// Nothing if we can work with the release that said `other`. Otherwise a text that goes on from its name, such as
// "is 'dlrun 0.1.0', which cannot work with dlrun 0.2.0".
std::optional<std::string> find_release_conflict(std::string_view other);

// The notice for a setting that a newer release has sent to `host`.
std::string describe_unknown_setting(std::string_view setting, std::string_view host);

}  // namespace dlrun
