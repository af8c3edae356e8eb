// Addresses, interfaces and listening sockets, for IPv4 and IPv6 alike.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun {

struct IpAddress {
  bool is_v6 = false;
  std::array<std::uint8_t, 16> bytes{};  // IPv4 uses the first four.
  std::uint32_t zone = 0;                // The interface of a link-local IPv6 address.

  static std::optional<IpAddress> parse(std::string_view literal);
  std::string text() const;
  bool is_loopback() const;
  bool is_link_local() const;
  bool operator==(const IpAddress&) const = default;
};

struct Subnet {
  IpAddress base;
  int prefix_length = 0;

  static std::optional<Subnet> parse(std::string_view cidr);
  bool contains(const IpAddress& address) const;
};

// One address of one interface.
struct Interface {
  std::string name;
  IpAddress address;
};

// The addresses of the interfaces that are up.
std::vector<Interface> local_interfaces();

// The interface with this name or with an address in this subnet. Prefers IPv4; never picks a link-local address.
std::optional<Interface> match_interface(const std::vector<Interface>& interfaces, std::string_view name_or_subnet);

// The interface through which this machine would send to `address`. Sends nothing.
std::optional<Interface> interface_towards(const IpAddress& address);

// The addresses of a name or a literal; none if it does not resolve.
std::vector<IpAddress> resolve(const std::string& host);

// Whether the text itself means "this machine", wherever it is read.
bool names_loopback(std::string_view host);

// Whether the text is fit to be a host's name or address.
bool is_host_name(std::string_view text);

std::string local_host_name();

// Whether the name or literal leads to one of this machine's own addresses.
bool is_this_machine(const std::string& host);

// How others reach a host: by its name where that leads to `address`, or else by `address`.
std::string name_or_address(const std::string& name, const std::string& address);

struct Endpoint {
  std::string host;
  int port = 0;
};

// "host", "host:port", "[v6]:port" or a bare IPv6 literal. Throws a usage error.
Endpoint parse_endpoint(std::string_view text, int default_port);

// "host:port", with brackets around an IPv6 literal.
std::string format_endpoint(std::string_view host, int port);

// Listens on one address or, given none, on all of both families. Port 0 finds a free one. On failure the descriptor
// is empty and errno says why.
FileDescriptor listen_on(int port, const std::optional<IpAddress>& address = std::nullopt);

bool listens_on_loopback(int socket);

// The port of a bound socket.
int port_of(int socket);

// Tries each of the host's addresses once. The descriptor is empty if none accepted before the deadline.
FileDescriptor connect_to(const std::string& host, int port, Clock::time_point deadline);

// Begins to connect. Once the socket is writable, connection_error() tells how that went. On failure the descriptor is
// empty and errno says why.
FileDescriptor start_connecting(const IpAddress& address, int port);
int connection_error(int socket);

// A non-blocking UDP socket on all addresses of both families. The descriptor is empty if the port is taken.
FileDescriptor open_datagram_socket(int port);

struct Datagram {
  IpAddress address;  // The other end's, as is the port.
  int port = 0;
  std::string text;
};

// A datagram may be lost on its way, so a failure to send one is not reported either.
void send_datagram(int socket, const Datagram& datagram);

// Nothing if none is waiting. Cuts a text beyond 512 bytes.
std::optional<Datagram> receive_datagram(int socket);

struct SocketEnds {
  IpAddress own;
  IpAddress peer;
};

// Nothing unless it is a connected IP socket.
std::optional<SocketEnds> socket_ends(int socket);

}  // namespace dlrun
