#include "cli/paddle_flags.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr std::array kPaddleFlags{
    PaddleFlag{"master", "[etcd://]HOST:PORT", "The same as --rdzv-endpoint. Nodes need no --rank."},
    PaddleFlag{"rank", "N", "The same as --node-rank; -1 for any."},
    PaddleFlag{"devices", "ID,...", "Use only these GPUs of each node, with a rank for each."},
    PaddleFlag{"gpus", "ID,...", "The same as --devices."},
    PaddleFlag{"job-id", "ID", "The same as --rdzv-id."},
    PaddleFlag{"run-mode", "collective|ps", "ps means --framework=paddle-ps, as the next two do."},
    PaddleFlag{"server-num", "N", "The same as --servers."},
    PaddleFlag{"trainer-num", "N", "The same as --trainers."},
};

const Setting* find(const Settings& settings, std::string_view name) {
  const auto found = settings.find(name);
  return found != settings.end() ? &found->second : nullptr;
}

// A typed flag beats a variable, but of two typed flags neither may be dropped.
void set(Settings& settings, const char* name, Setting setting) {
  const Setting* earlier = find(settings, name);
  if (earlier != nullptr && earlier->origin.starts_with("--") && earlier->value != setting.value) {
    throw usage_error("{} and {} disagree; give only one of them", setting.origin, earlier->origin);
  }
  settings[name] = std::move(setting);
}

void choose_mode(const Settings& given, Setting& framework) {
  const Setting* mode = find(given, "run-mode");
  if (mode != nullptr && mode->value != "collective" && mode->value != "ps") {
    throw invalid_value(*mode, "collective or ps");
  }
  const bool has_servers =
      given.contains("server-num") || given.contains("trainer-num") || framework.value == "paddle-ps";
  if (mode != nullptr && mode->value == "collective" && has_servers) {
    throw usage_error(
        "--run-mode=collective has no parameter servers; give --run-mode=ps, or --framework=paddle alone");
  }
  if (has_servers || (mode != nullptr && mode->value == "ps")) framework.value = "paddle-ps";
}

void choose_meeting(const Setting& master, Settings& settings) {
  std::string_view endpoint = master.value;
  const bool is_etcd = endpoint.starts_with("etcd://");
  if (is_etcd || endpoint.starts_with("http://")) endpoint.remove_prefix(endpoint.find("//") + 2);
  // etcd's list of endpoints is checked as that of --rdzv-endpoint is.
  if (endpoint.find(':') == std::string_view::npos || (!is_etcd && endpoint.find('/') != std::string_view::npos)) {
    throw invalid_value(master, "HOST:PORT or etcd://HOST:PORT");
  }
  set(settings, "rdzv-endpoint", {std::string(endpoint), master.origin});
  if (is_etcd) {
    set(settings, "rdzv-backend", {"etcd", master.origin});
    if (!settings.contains("rdzv-id")) {
      throw usage_error("jobs that share an etcd are told apart by name; give all nodes of this one the same --job_id");
    }
  } else {
    settings.try_emplace("rdzv-backend", Setting{settings.contains("node-rank") ? "static" : "c10d", master.origin});
  }
}

// As in Paddle, the ids are those of the visibility variable where there is one, and no positions in it.
void choose_devices(const Setting& devices, Settings& settings, Environment& environment) {
  const auto ids = split(devices.value, ',');
  const auto is_id = [](std::string_view id) {
    return parse_number(id) || id.starts_with("GPU-") || id.starts_with("MIG-");
  };
  if (ids.empty() || !std::ranges::all_of(ids, is_id) || std::set(ids.begin(), ids.end()).size() < ids.size()) {
    throw invalid_value(devices, "distinct GPU ids, such as 0,1");
  }
  const char* variable = environment.contains("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
  if (const auto shown = environment.find(variable); shown != environment.end()) {
    const auto visible = split(shown->second, ',');
    for (const auto id : ids) {
      if (std::ranges::find(visible, id) != visible.end()) continue;
      throw usage_error("{} names GPU {}, but {} is {}; choose among those", devices.origin, quote(id), variable,
                        quote(shown->second));
    }
  }
  environment[variable] = devices.value;
  if (settings.at("framework").value == "paddle") {
    settings.try_emplace("nproc-per-node", Setting{std::to_string(ids.size()), devices.origin});
  }
}

}  // namespace

std::span<const PaddleFlag> paddle_flag_table() { return kPaddleFlags; }

bool is_paddle_flag(std::string_view name) {
  return std::ranges::any_of(kPaddleFlags, [&](const PaddleFlag& flag) { return flag.name == name; });
}

void translate_paddle_flags(Settings& settings, Environment& environment) {
  Settings given;
  for (const PaddleFlag& flag : kPaddleFlags) given.insert(settings.extract(flag.name));
  if (given.empty()) return;
  Setting& framework = settings.at("framework");
  if (framework.value != "paddle" && framework.value != "paddle-ps") {
    throw usage_error("{} is a flag of Paddle's launcher, but the framework is {}; add --framework=paddle",
                      given.begin()->second.origin, quote(framework.value));
  }
  choose_mode(given, framework);
  if (const Setting* rank = find(given, "rank"); rank != nullptr && rank->value != "-1") {
    set(settings, "node-rank", *rank);
  }
  for (const auto& [theirs, ours] :
       {std::pair{"job-id", "rdzv-id"}, std::pair{"server-num", "servers"}, std::pair{"trainer-num", "trainers"}}) {
    if (const Setting* setting = find(given, theirs)) set(settings, ours, *setting);
  }
  if (const Setting* master = find(given, "master")) choose_meeting(*master, settings);
  if (const Setting* gpus = find(given, "gpus")) set(given, "devices", *gpus);
  if (const Setting* devices = find(given, "devices")) choose_devices(*devices, settings, environment);
}

}  // namespace dlrun
