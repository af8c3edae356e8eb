#include "supervise/protocol/secret.hpp"

#include <fcntl.h>
#include <sodium/crypto_auth_hmacsha256.h>
#include <sodium/utils.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

const unsigned char* raw(std::string_view bytes) { return reinterpret_cast<const unsigned char*>(bytes.data()); }
unsigned char* raw(std::string& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }

std::string read_secret_file(const std::string& path) {
  struct stat status {};
  const auto text = read_file(path, 4096);
  if (!text || ::stat(path.c_str(), &status) != 0) {
    throw Error(kExitUsage, system_failure("read the secret in " + quote(path)).what());
  }
  if ((status.st_mode & S_IROTH) != 0) {
    throw usage_error("other users can read the secret in {0}; run: chmod 600 {0}", quote(path));
  }
  if ((status.st_mode & S_IRGRP) != 0) {
    say(fmt::format("members of its group can read the secret in {0}; unless they are trusted, run: chmod 600 {0}",
                    quote(path)));
  }
  if (trim(*text).empty())
    throw usage_error("the secret file {} is empty; write a long random text into it", quote(path));
  return std::string(trim(*text));
}

// All of a step's tasks try at once, and the link of one of them wins. None leaves a file where the home is read-only.
void create_secret_file(const std::string& path) {
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  const std::string draft = path + "." + random_hex(8);
  const FileDescriptor file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file && write_all(file.get(), random_hex(32) + "\n") && ::fsync(file.get()) == 0) {
    std::filesystem::create_hard_link(draft, path, ignored);
  }
  ::unlink(draft.c_str());
}

// The kinds of file system that clusters keep homes on. A tmpfs on /home is one where the nodes are namespaces of one
// machine.
bool is_shared_by_nodes(const std::string& directory, const Environment& environment) {
  constexpr std::array<std::uint32_t, 8> kNetworkTypes{
      0x6969 /* NFS */,      0x0bd00bd0 /* Lustre */, 0x47504653 /* GPFS */, 0x19830326 /* BeeGFS */,
      0x00c36400 /* Ceph */, 0xaad7aaea /* PanFS */,  0x18031977 /* Weka */, 0xfe534d42 /* SMB */};
  constexpr std::uint32_t kTmpfs = 0x01021994;
  struct statfs system {};
  struct stat own {};
  struct stat root {};
  if (::statfs(directory.c_str(), &system) != 0 || ::stat(directory.c_str(), &own) != 0 || ::stat("/", &root) != 0 ||
      own.st_dev == root.st_dev) {
    return false;
  }
  const auto type = static_cast<std::uint32_t>(system.f_type);
  const bool is_in_container = is_in_rootless_container() || environment.contains("SINGULARITY_NAME");
  return std::ranges::count(kNetworkTypes, type) > 0 ||
         (type == kTmpfs && directory.starts_with("/home/") && !is_in_container);
}

}  // namespace

std::string find_secret(const Environment& environment) {
  if (const auto secret = lookup(environment, kSecretVariable)) return *secret;
  if (const auto path = lookup(environment, kSecretFileVariable)) return read_secret_file(*path);
  const std::string usual = lookup(environment, "HOME").value_or("") + "/.config/dlrun/secret";
  struct stat status {};
  return ::stat(usual.c_str(), &status) == 0 ? read_secret_file(usual) : "";
}

std::string find_step_secret(const Environment& environment) {
  const auto home = lookup(environment, "HOME");
  if (!home) return "";
  const std::string path = *home + "/.config/dlrun/slurm-secret";
  if (::access(path.c_str(), F_OK) != 0) {
    // A node that serves the homes to the others has them on a disk of its own.
    const bool serves_homes = ::access("/proc/fs/nfsd/exports", F_OK) == 0;
    for (int tries = serves_homes ? 20 : 0; tries > 0 && ::access(path.c_str(), F_OK) != 0; --tries) ::usleep(100'000);
    if (is_shared_by_nodes(*home, environment)) create_secret_file(path);
  }
  return ::access(path.c_str(), F_OK) == 0 ? read_secret_file(path) : "";
}

std::string random_hex(std::size_t bytes) {
  std::string random(bytes, '\0');
  if (::getentropy(random.data(), random.size()) != 0) throw system_failure("get random bytes");
  return to_hex(random);
}

std::string make_proof(std::string_view secret, Prover prover, std::string_view both_nonces) {
  if (secret.empty()) return "";
  std::string text = static_cast<char>(prover) + std::string(both_nonces);
  std::string mac(crypto_auth_hmacsha256_BYTES, '\0');
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, raw(secret), secret.size());
  crypto_auth_hmacsha256_update(&state, raw(text), text.size());
  crypto_auth_hmacsha256_final(&state, raw(mac));
  return mac;
}

bool is_proof(std::string_view offered, std::string_view secret, Prover prover, std::string_view both_nonces) {
  return equals_in_constant_time(offered, make_proof(secret, prover, both_nonces));
}

bool equals_in_constant_time(std::string_view a, std::string_view b) {
  return a.size() == b.size() && sodium_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string to_hex(std::string_view bytes) {
  std::string text(2 * bytes.size() + 1, '\0');
  sodium_bin2hex(text.data(), text.size(), raw(bytes), bytes.size());
  text.pop_back();
  return text;
}

std::string from_hex(std::string_view text) {
  std::string bytes(text.size() / 2, '\0');
  std::size_t size = 0;
  const char* end = nullptr;
  sodium_hex2bin(raw(bytes), bytes.size(), text.data(), text.size(), nullptr, &size, &end);
  bytes.resize(size);
  return bytes;
}

}  // namespace dlrun
