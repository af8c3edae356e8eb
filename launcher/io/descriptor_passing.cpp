#include "io/descriptor_passing.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

namespace dlrun {

bool send_descriptors(int socket, std::string_view bytes, const std::vector<int>& descriptors) {
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  const std::size_t size = descriptors.size() * sizeof(int);
  std::vector<char> control(CMSG_SPACE(size));
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  if (!descriptors.empty()) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* const header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(size);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), descriptors.data(), size);
  }
  return ::sendmsg(socket, &message, 0) == std::ssize(bytes);
}

ReceivedDescriptors receive_descriptors(int socket, std::size_t most) {
  ReceivedDescriptors received{std::string(64, '\0')};
  iovec data{received.bytes.data(), received.bytes.size()};
  std::vector<char> control(CMSG_SPACE(most * sizeof(int)));
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  const ssize_t count = ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  received.bytes.resize(std::max<ssize_t>(count, 0));
  const cmsghdr* const header = count > 0 ? CMSG_FIRSTHDR(&message) : nullptr;
  if (header == nullptr || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) return received;
  for (std::size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(header) + at, sizeof descriptor);
    received.descriptors.emplace_back(descriptor);
  }
  return received;
}

}  // namespace dlrun
