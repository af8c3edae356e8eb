#include "supervise/etcd/password.hpp"

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {

EtcdSettings with_password(EtcdSettings settings, const Environment& environment) {
  if (settings.user.empty() || !settings.password.empty()) return settings;
  if (settings.password_file.empty()) {
    settings.password = lookup(environment, kEtcdPasswordVariable).value_or("");
  } else if (const auto text = read_file(settings.password_file, 4096)) {
    settings.password = skip_byte_order_marks(std::string_view(*text).substr(0, text->find_first_of("\r\n")));
  } else {
    throw Error(kExitUsage, system_failure("read etcd's password in " + quote(settings.password_file)).what());
  }
  if (!settings.password.empty()) return settings;
  throw usage_error(
      "etcd's user {} has no password; put it in the first line of --rdzv-conf password_file=FILE, or in {}",
      quote(settings.user), kEtcdPasswordVariable);
}

}  // namespace dlrun
