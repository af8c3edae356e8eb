#include "dlrun/base/network.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

// The socket calls' view of an address and port.
union SocketAddress {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;

  socklen_t size() const { return any.sa_family == AF_INET6 ? sizeof v6 : sizeof v4; }
};

SocketAddress to_socket_address(const IpAddress& address, int port) {
  SocketAddress result{.v6 = {}};
  if (address.is_v6) {
    result.v6.sin6_family = AF_INET6;
    result.v6.sin6_port = htons(port);
    result.v6.sin6_scope_id = address.zone;
    std::memcpy(&result.v6.sin6_addr, address.bytes.data(), sizeof(in6_addr));
  } else {
    result.v4.sin_family = AF_INET;
    result.v4.sin_port = htons(port);
    std::memcpy(&result.v4.sin_addr, address.bytes.data(), sizeof(in_addr));
  }
  return result;
}

std::optional<IpAddress> from_socket_address(const sockaddr* any) {
  if (any == nullptr || (any->sa_family != AF_INET && any->sa_family != AF_INET6)) return std::nullopt;
  IpAddress address{.is_v6 = any->sa_family == AF_INET6};
  if (address.is_v6) {
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(any);
    std::memcpy(address.bytes.data(), &v6->sin6_addr, sizeof(in6_addr));
    address.zone = v6->sin6_scope_id;
    if (IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr)) {  // How a listener for both families sees an IPv4 peer.
      return IpAddress{.bytes = {address.bytes[12], address.bytes[13], address.bytes[14], address.bytes[15]}};
    }
  } else {
    std::memcpy(address.bytes.data(), &reinterpret_cast<const sockaddr_in*>(any)->sin_addr, sizeof(in_addr));
  }
  return address;
}

std::vector<IpAddress> look_up(const std::string& host, int flags) {
  addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (::getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, ::freeaddrinfo);
  std::vector<IpAddress> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (const auto address = from_socket_address(entry->ai_addr)) addresses.push_back(*address);
  }
  return addresses;
}

FileDescriptor open_socket(const IpAddress& address, int type) {
  return FileDescriptor(::socket(address.is_v6 ? AF_INET6 : AF_INET, type | SOCK_CLOEXEC, 0));
}

void set_option(const FileDescriptor& socket, int level, int name, int value) {
  ::setsockopt(socket.get(), level, name, &value, sizeof value);
}

FileDescriptor bind_to(int port, const std::optional<IpAddress>& address, int type) {
  IpAddress local = address.value_or(IpAddress{.is_v6 = true});
  FileDescriptor socket = open_socket(local, type);
  if (!socket && !address) {  // A kernel without IPv6.
    local.is_v6 = false;
    socket = open_socket(local, type);
  }
  if (!socket) return {};
  if (type == SOCK_STREAM) set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (local.is_v6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  const SocketAddress end = to_socket_address(local, port);
  if (::bind(socket.get(), &end.any, end.size()) != 0) return {};
  return socket;
}

}  // namespace

std::optional<IpAddress> IpAddress::parse(std::string_view literal) {
  const std::string text(literal);
  if (printable(text) != text) return std::nullopt;  // The C library would stop at a NUL.
  IpAddress v4;
  if (::inet_pton(AF_INET, text.c_str(), v4.bytes.data()) == 1) return v4;
  if (text.find(':') == std::string::npos) return std::nullopt;
  const auto addresses = look_up(text, AI_NUMERICHOST);  // Unlike inet_pton, it reads a zone.
  return addresses.empty() ? std::nullopt : std::optional(addresses.front());
}

std::string IpAddress::text() const {
  const SocketAddress address = to_socket_address(*this, 0);
  std::array<char, NI_MAXHOST> buffer{};
  ::getnameinfo(&address.any, address.size(), buffer.data(), buffer.size(), nullptr, 0, NI_NUMERICHOST);
  return buffer.data();
}

bool IpAddress::is_loopback() const {
  return is_v6 ? std::memcmp(bytes.data(), &in6addr_loopback, bytes.size()) == 0 : bytes[0] == 127;
}

bool IpAddress::is_link_local() const { return is_v6 && bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }

std::optional<Subnet> Subnet::parse(std::string_view cidr) {
  const auto parts = split(cidr, '/');
  const auto base = parts.size() == 2 ? IpAddress::parse(parts[0]) : std::nullopt;
  const auto length = base ? parse_number(parts[1], 0, base->is_v6 ? 128 : 32) : std::nullopt;
  if (!length) return std::nullopt;
  return Subnet{*base, *length};
}

bool Subnet::contains(const IpAddress& address) const {
  if (address.is_v6 != base.is_v6) return false;
  for (int bit = 0; bit < prefix_length; ++bit) {
    if (((address.bytes.at(bit / 8) ^ base.bytes.at(bit / 8)) & (0x80 >> (bit % 8))) != 0) return false;
  }
  return true;
}

std::vector<Interface> local_interfaces() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw system_failure("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const auto address = from_socket_address(entry->ifa_addr);
    if (address && (entry->ifa_flags & IFF_UP) != 0) interfaces.push_back({entry->ifa_name, *address});
  }
  return interfaces;
}

std::optional<Interface> match_interface(const std::vector<Interface>& interfaces, std::string_view name_or_subnet) {
  const auto subnet = Subnet::parse(name_or_subnet);
  std::optional<Interface> best;
  for (const auto& interface : interfaces) {
    const bool matches = subnet ? subnet->contains(interface.address) : interface.name == name_or_subnet;
    if (!matches || interface.address.is_link_local()) continue;
    if (!best || (best->address.is_v6 && !interface.address.is_v6)) best = interface;
  }
  return best;
}

std::optional<Interface> interface_towards(const IpAddress& address) {
  // Connecting a datagram socket only looks the route up.
  const FileDescriptor socket = open_socket(address, SOCK_DGRAM);
  SocketAddress end = to_socket_address(address, 9);
  socklen_t size = end.size();
  if (!socket || ::connect(socket.get(), &end.any, size) != 0 || ::getsockname(socket.get(), &end.any, &size) != 0) {
    return std::nullopt;
  }
  const auto source = from_socket_address(&end.any);
  for (auto& interface : local_interfaces()) {
    if (interface.address == source) return std::move(interface);
  }
  return std::nullopt;
}

std::vector<IpAddress> resolve(const std::string& host) { return look_up(host, 0); }

bool names_loopback(std::string_view host) {
  const auto literal = IpAddress::parse(host);
  if (literal) return literal->is_loopback() || literal->bytes == IpAddress().bytes;
  return host == "localhost" || host.starts_with("localhost.") || host == "ip6-localhost";
}

bool is_host_name(std::string_view text) {
  if (text.find(':') != std::string_view::npos) return IpAddress::parse(text).has_value();
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_'; };
  return !text.empty() && text.size() <= 255 && text.front() != '-' && std::all_of(text.begin(), text.end(), allowed);
}

std::string local_host_name() {
  std::array<char, 256> name{};
  if (::gethostname(name.data(), name.size() - 1) != 0) throw system_failure("read the host name");
  return name.data();
}

bool is_this_machine(const std::string& host) {
  const auto interfaces = local_interfaces();
  for (const auto& address : resolve(host)) {
    const auto has_it = [&](const Interface& interface) { return interface.address == address; };
    if (address.is_loopback() || std::any_of(interfaces.begin(), interfaces.end(), has_it)) return true;
  }
  return names_loopback(host);
}

std::string name_or_address(const std::string& name, const std::string& address) {
  if (address.empty() || address == name) return name;
  const auto by_name = resolve(name);
  const auto wanted = resolve(address);
  const bool name_leads_there =
      !by_name.empty() && std::find(wanted.begin(), wanted.end(), by_name.front()) != wanted.end();
  return name_leads_there ? name : address;
}

Endpoint parse_endpoint(std::string_view text, int default_port) {
  std::string_view host = text;
  std::optional<int> port = default_port;
  if (const auto colon = text.rfind(':');
      colon != std::string_view::npos && !text.ends_with(']') && !IpAddress::parse(text)) {
    host = text.substr(0, colon);
    port = parse_number(text.substr(colon + 1), 0, 65535);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (!port || !is_host_name(host)) {
    throw usage_error("{} is not a valid endpoint; expected HOST:PORT or [IPV6]:PORT, with a port up to 65535",
                      quote(text));
  }
  if (const auto literal = IpAddress::parse(host); literal && literal->is_link_local() && literal->zone == 0) {
    throw usage_error("the link-local address {0} needs its interface, as in [{0}%eth0]:{1}", host, *port);
  }
  return {std::string(host), *port};
}

std::string format_endpoint(std::string_view host, int port) {
  return host.find(':') == std::string_view::npos ? fmt::format("{}:{}", host, port)
                                                  : fmt::format("[{}]:{}", host, port);
}

FileDescriptor listen_on(int port, const std::optional<IpAddress>& address) {
  FileDescriptor socket = bind_to(port, address, SOCK_STREAM);
  if (socket && ::listen(socket.get(), SOMAXCONN) != 0) return {};
  return socket;
}

bool listens_on_loopback(int socket) {
  SocketAddress address{.v6 = {}};
  socklen_t size = sizeof address;
  return ::getsockname(socket, &address.any, &size) == 0 &&
         from_socket_address(&address.any).value_or(IpAddress()).is_loopback();
}

int port_of(int socket) {
  sockaddr_in6 address{};  // Both families keep the port in the same place.
  socklen_t size = sizeof address;
  if (::getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size) != 0)
    throw system_failure("read a socket's port");
  return ntohs(address.sin6_port);
}

FileDescriptor connect_to(const std::string& host, int port, Clock::time_point deadline) {
  for (const auto& address : resolve(host)) {
    FileDescriptor socket = start_connecting(address, port);
    if (!socket) continue;
    const int error = wait_until_ready(socket.get(), POLLOUT, deadline) ? connection_error(socket.get()) : ETIMEDOUT;
    if (error == 0 && ::fcntl(socket.get(), F_SETFL, 0) == 0) return socket;
    errno = error;
  }
  return {};
}

FileDescriptor start_connecting(const IpAddress& address, int port) {
  FileDescriptor socket = open_socket(address, SOCK_STREAM | SOCK_NONBLOCK);
  const SocketAddress end = to_socket_address(address, port);
  if (socket && ::connect(socket.get(), &end.any, end.size()) != 0 && errno != EINPROGRESS) return {};
  return socket;
}

int connection_error(int socket) {
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

FileDescriptor open_datagram_socket(int port) { return bind_to(port, std::nullopt, SOCK_DGRAM | SOCK_NONBLOCK); }

// Linux lets a socket for both families send to an IPv4 address as it is.
void send_datagram(int socket, const Datagram& datagram) {
  const SocketAddress end = to_socket_address(datagram.address, datagram.port);
  ::sendto(socket, datagram.text.data(), datagram.text.size(), 0, &end.any, end.size());
}

std::optional<Datagram> receive_datagram(int socket) {
  std::string text(512, '\0');
  SocketAddress end{.v6 = {}};
  socklen_t size = sizeof end;
  const ssize_t count = ::recvfrom(socket, text.data(), text.size(), 0, &end.any, &size);
  const auto address = count < 0 ? std::nullopt : from_socket_address(&end.any);
  if (!address) return std::nullopt;
  text.resize(count);
  return Datagram{*address, ntohs(end.v6.sin6_port), std::move(text)};
}

std::optional<SocketEnds> socket_ends(int socket) {
  const auto end = [&](auto get_name) {
    SocketAddress address{.v6 = {}};
    socklen_t size = sizeof address;
    return get_name(socket, &address.any, &size) == 0 ? from_socket_address(&address.any) : std::nullopt;
  };
  const auto own = end(::getsockname);
  const auto peer = end(::getpeername);
  if (!own || !peer) return std::nullopt;
  return SocketEnds{*own, *peer};
}

}  // namespace dlrun
