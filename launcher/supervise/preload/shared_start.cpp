#include "supervise/preload/shared_start.hpp"

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {

std::set<std::string> find_own_variables(const std::vector<RankProcess>& ranks) {
  std::set<std::string> names;
  const auto add_differences = [&](const Environment& one, const Environment& other) {
    for (const auto& [name, value] : one) {
      if (!other.contains(name) || other.at(name) != value) names.insert(name);
    }
  };
  for (const RankProcess& rank : ranks) {
    add_differences(rank.spec.environment, ranks[0].spec.environment);
    add_differences(ranks[0].spec.environment, rank.spec.environment);
  }
  return names;
}

Import import_for(const RankProcess& rank, std::set<std::string> own_variables) {
  Import request{.process = {.spec = {.argv = rank.spec.argv,
                                      .environment = rank.spec.environment,
                                      .default_signals = rank.spec.default_signals},
                             .placement = rank.placement},
                 .own_variables = std::move(own_variables)};
  std::erase_if(request.process.spec.environment, [&](const auto& entry) {
    return request.own_variables.contains(entry.first) || entry.first == "DL_PROBE";
  });
  return request;
}

std::optional<std::string> find_thread_binding(const Environment& environment) {
  for (const char* name : {"OMP_PLACES", "OMP_PROC_BIND", "KMP_AFFINITY"}) {
    const auto value = lookup(environment, name);
    if (value && !is_among_words(*value, "false FALSE none disabled")) {
      return fmt::format("with {}, OpenMP chooses its CPUs at import", name);
    }
  }
  return std::nullopt;
}

void check_interpreter(const std::vector<std::string>& argv, const Options& options) {
  for (std::size_t i = 1; i < argv.size() && argv[i].starts_with('-') && !argv[i].starts_with("--"); ++i) {
    const std::string& flags = argv[i];
    const std::size_t end = flags.find_first_of("cmWX");  // These take a value.
    if (const std::size_t at = flags.find_first_of("EIS"); at < end) {
      throw usage_error("{} works through sitecustomize, which python -{} does not load; leave one of them out",
                        options.flag("preload"), flags[at]);
    }
    if (end != std::string::npos && std::islower(flags[end]) != 0) return;
    if (end == flags.size() - 1) ++i;
  }
}

}  // namespace dlrun
