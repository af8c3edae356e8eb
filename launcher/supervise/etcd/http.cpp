// The only file that includes Boost.Beast. Beast is all headers, so dlrun needs no further library to speak HTTP, and
// it reads no proxy variable.
#include "supervise/etcd/http.hpp"

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <sstream>

namespace dlrun {
namespace {

namespace beast = boost::beast;

constexpr std::uint64_t kMaxAnswerSize = 8 << 20;

// What Beast calls a SyncReadStream.
struct BeastReader {
  Stream& stream;
  Clock::time_point deadline;

  template <typename Buffers>
  std::size_t read_some(const Buffers& buffers, beast::error_code& error) const {
    const boost::asio::mutable_buffer buffer = *boost::asio::buffer_sequence_begin(buffers);
    const std::size_t count = stream.read({static_cast<char*>(buffer.data()), buffer.size()}, deadline);
    error = count == 0 ? beast::error_code(boost::asio::error::eof) : beast::error_code();
    return count;
  }
  template <typename Buffers>
  std::size_t read_some(const Buffers& buffers) const;  // Beast asks for it, but does not call it.
};

}  // namespace

HttpAnswer http_post(Stream& stream, const HttpPost& post, Clock::time_point deadline) {
  using beast::http::field;
  beast::http::request<beast::http::string_body> request(beast::http::verb::post, post.path, 11, post.body);
  request.set(field::host, post.host);
  request.set(field::content_type, "application/json");
  if (!post.authorization.empty()) request.set(field::authorization, post.authorization);
  request.prepare_payload();
  std::ostringstream bytes;
  bytes << request;
  stream.write(bytes.str(), deadline);

  BeastReader reader{stream, deadline};
  beast::flat_buffer buffer(kMaxAnswerSize);
  beast::http::response_parser<beast::http::string_body> parser;
  parser.body_limit(kMaxAnswerSize);
  beast::error_code error;
  beast::http::read(reader, buffer, parser, error);
  if (error == beast::http::error::end_of_stream || error == beast::http::error::partial_message) {
    throw StreamError(StreamError::Kind::kClosed, "it closed the connection");
  }
  if (error) throw StreamError(StreamError::Kind::kGarbled, "its answer is no HTTP");
  return {static_cast<int>(parser.get().result_int()), std::move(parser.get().body()), parser.keep_alive()};
}

}  // namespace dlrun
