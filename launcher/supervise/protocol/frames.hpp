// Turns messages into bytes and back, in every process that has a connection.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "supervise/protocol/messages.hpp"

namespace dlrun {

inline constexpr std::size_t kMaxHandshakeSize = 1024;
inline constexpr std::size_t kMaxMessageSize = std::size_t{64} << 20;

// A frame is "dlrun\n", the byte 2, "\n", the payload's size in four bytes, and the payload: a MessagePack map of
// "type", "attempt", "received" and "body". The line ends make a web server answer at once, which tells us that it is
// not a coordinator.
std::string encode_message(const Message& message);

// Takes the first frame off `bytes`. Nothing if it is not whole yet. Throws as soon as the bytes cannot become a
// frame of at most `limit` bytes, with a text that goes on from "the peer ". A frame with another byte than 2 cannot be
// read, so all of `bytes` is then taken for the Greeting of a release that we cannot work with.
std::optional<Message> decode_message(std::string_view& bytes, std::size_t limit);

}  // namespace dlrun
