// What a SPANK plugin says of itself, read from its file. Loading it would run its code, and takes a Slurm around it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace dlrun::doctor {

struct PluginIdentity {
  std::string name;
  std::string release;  // Of the Slurm that it was built for, such as "24.11".
};

// Nothing unless the bytes are a plugin for a machine of this kind.
std::optional<PluginIdentity> identify_plugin(std::string_view bytes);

}  // namespace dlrun::doctor
