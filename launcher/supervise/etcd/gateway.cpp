#include "supervise/etcd/gateway.hpp"

#include <algorithm>

#include "dlrun/base/text.hpp"
#include "supervise/etcd/etcd.hpp"
#include "supervise/etcd/password.hpp"
#include "supervise/etcd/tcp_stream.hpp"

namespace dlrun {

// What came of asking one member.
struct EtcdGateway::Reply {
  enum class Kind {
    kAnswer,
    kAway,      // Another member, or this one later, may answer.
    kUnusable,  // Another member may answer, but this one will not as it is set up.
    kRefusal,   // Every member would say the same.
  };

  Kind kind = Kind::kAnswer;
  std::string problem;
  Json answer;

  bool says(std::string_view words) const { return problem.find(words) != std::string::npos; }

  // etcd words it in these ways when a token has expired, when roles have changed, and when it has begun to ask for
  // one.
  bool needs_new_token() const {
    return says("invalid auth token") || says("revision of auth store is old") || says("user name is empty");
  }

  // Of a request with no token. Under --client-cert-auth, etcd takes its own gateway for the user.
  bool asks_for_user() const { return needs_new_token() || says("permission denied") || says("user name not found"); }

  static Reply from(const HttpAnswer& http);
};

namespace {

Json parse_or_null(std::string_view text) {
  try {
    return Json::parse(text);
  } catch (const Error&) {
    return {};
  }
}

// Whether gRPC's status code stands for trouble that may pass: cancelled, unknown, deadline exceeded, resource
// exhausted, aborted, internal or unavailable. So does "not found", said of a lease that ran out before its first use.
bool may_pass(std::int64_t code) {
  return code == 1 || code == 2 || code == 4 || code == 5 || code == 8 || code == 10 || code == 13 || code == 14;
}

std::string address_of(const EtcdEndpoint& endpoint) {
  return format_endpoint(endpoint.address.host, endpoint.address.port);
}

// A server that expects the other protocol just hangs up, as a dying one does, so this can only be a hint.
std::string suggest_other_scheme(const EtcdEndpoint& endpoint) {
  return fmt::format("if it speaks {}, give --rdzv-endpoint={}://{}", endpoint.uses_tls ? "plain HTTP" : "TLS",
                     endpoint.uses_tls ? "http" : "https", address_of(endpoint));
}

}  // namespace

EtcdGateway::Reply EtcdGateway::Reply::from(const HttpAnswer& http) {
  Json body = parse_or_null(http.body);
  if (body.is<std::nullptr_t>()) body = parse_or_null(http.body.substr(0, http.body.find('\n')));  // A stream's first.
  const Json& answer = body.contains("result") ? body["result"] : body;
  if (http.status == 200 && answer.contains("header")) return {.answer = answer};

  // A stream wraps its error. etcd 3.6 has the text in "message" alone, and older ones have it in "error" too.
  const Json& error = body["error"].is<Json::Object>() ? body["error"] : body;
  const Json& text = error[error.contains("message") ? "message" : "error"];
  const Json& code = error[error.contains("grpc_code") ? "grpc_code" : "code"];
  const bool is_busy = http.status == 408 || http.status == 429 || http.status >= 500;
  if (text.is<std::string>()) {
    Reply reply{.problem = printable(text.as<std::string>())};
    const bool is_away = code.is<std::int64_t>() ? may_pass(code.as<std::int64_t>()) : is_busy;
    reply.kind = is_away && !reply.needs_new_token() ? Kind::kAway : Kind::kRefusal;
    if (reply.says("tls: ") || reply.says("x509: ")) {
      reply.problem += "; etcd's gateway cannot call etcd, whose own certificate must be valid for clientAuth too";
    }
    return reply;
  }
  const std::string_view content = trim(http.body);
  if (is_busy) return {Kind::kAway, fmt::format("it answers with HTTP status {}", http.status)};
  if (http.status == 200 && (content.empty() || content.starts_with('{'))) {
    return {Kind::kAway, "its answer is incomplete"};
  }
  if (content.starts_with("CommonName of client")) {
    return {Kind::kUnusable,
            "its JSON gateway takes no client certificate with a Common Name while etcd has users; give --rdzv-conf "
            "ssl_cert one with no CN, and user=NAME,password_file=FILE"};
  }
  return {Kind::kUnusable, fmt::format("it answers with HTTP status {}; give --rdzv-endpoint the client port of etcd "
                                       "3.4 or later, which must have enable-grpc-gateway on",
                                       http.status)};
}

EtcdGateway::EtcdGateway(std::vector<EtcdEndpoint> endpoints, EtcdSettings settings, std::string prefix)
    : endpoints_(std::move(endpoints)), settings_(std::move(settings)), prefix_(std::move(prefix)) {
  if (std::ranges::any_of(endpoints_, &EtcdEndpoint::uses_tls)) tls_.emplace(settings_);
}

Json EtcdGateway::call(const std::string& method, const Json& request) {
  Session session = take_session();
  Reply reply = ask_any_member(session, method, request);
  leave_session(std::move(session));
  if (reply.kind == Reply::Kind::kAway) throw EtcdUnavailable("etcd at " + reply.problem);
  if (reply.kind == Reply::Kind::kUnusable) throw usage_error("cannot use etcd at {}", reply.problem);
  if (reply.kind == Reply::Kind::kRefusal) throw failure("{} {}", name(), describe_refusal(reply));
  return std::move(reply.answer);
}

EtcdGateway::Session EtcdGateway::take_session() {
  const std::scoped_lock lock(mutex_);
  return {session_.member, std::move(session_.connection), session_.token, session_.nobody_answered};
}

void EtcdGateway::leave_session(Session session) {
  const std::scoped_lock lock(mutex_);
  session_ = std::move(session);
}

// Starts with the member that answered last. If none answers, the problem names each that was tried.
EtcdGateway::Reply EtcdGateway::ask_any_member(Session& session, const std::string& method, const Json& request) {
  const auto deadline = Clock::now() + Etcd::kTimeout;
  // A silent member must leave time for the next. But if that did not help last time, they may all just be slow.
  const bool hurries = endpoints_.size() > 1 && !std::exchange(session.nobody_answered, false);
  const Duration turn = Duration(Etcd::kTimeout) / (hurries ? 2 : 1);
  std::vector<std::string> problems;
  std::size_t unusable = 0;
  while (problems.size() < endpoints_.size() && Clock::now() < deadline) {
    Reply reply = ask_as_user(session, method, request, std::min(deadline, Clock::now() + turn));
    if (reply.kind == Reply::Kind::kAnswer || reply.kind == Reply::Kind::kRefusal) return reply;
    const std::string address = address_of(endpoints_[session.member]);
    const bool is_unusable = reply.kind == Reply::Kind::kUnusable;
    problems.push_back(fmt::format("{} ({})", address, reply.problem));
    session.connection.reset();
    session.member = (session.member + 1) % endpoints_.size();
    if (is_unusable && ++unusable == endpoints_.size()) return {reply.kind, address + ": " + reply.problem};
  }
  session.nobody_answered = true;
  return {Reply::Kind::kAway, join(problems, ", ")};
}

EtcdGateway::Reply EtcdGateway::ask_as_user(Session& session, const std::string& method, const Json& request,
                                            Clock::time_point deadline) {
  if (session.token || settings_.user.empty()) {
    Reply reply = ask(session, method, request, deadline);
    if (settings_.user.empty()) return reply;
    if (!(session.token->empty() ? reply.asks_for_user() : reply.needs_new_token())) return reply;
    session.token.reset();
  }
  Reply login = ask(session, "auth/authenticate",
                    Json::Object{{"name", settings_.user}, {"password", settings_.password}}, deadline);
  if (login.says("authentication is not enabled")) {
    say(fmt::format("{} asks for no password, so the user {} has no effect", name(), quote(settings_.user)));
    session.token = "";
  } else if (login.kind != Reply::Kind::kAnswer) {
    return login;
  } else if (const Json& token = login.answer["token"];
             token.is<std::string>() && token.as<std::string>().size() < 8192) {
    session.token = printable(token.as<std::string>());  // It goes into a header.
  } else {
    return {Reply::Kind::kAway, "its answer is incomplete"};
  }
  Reply reply = ask(session, method, request, deadline);
  if (reply.needs_new_token()) reply.kind = Reply::Kind::kAway;  // Even the new one is out of date already.
  return reply;
}

EtcdGateway::Reply EtcdGateway::ask(Session& session, const std::string& method, const Json& request,
                                    Clock::time_point deadline) {
  using Kind = StreamError::Kind;
  const EtcdEndpoint& endpoint = endpoints_[session.member];
  try {
    const HttpPost http{address_of(endpoint), "/v3/" + method, session.token.value_or(""), request.dump()};
    return Reply::from(post(session, http, deadline));
  } catch (const StreamError& error) {
    if (error.kind() == Kind::kAway) return {Reply::Kind::kAway, error.what()};
    if (error.kind() == Kind::kUntrusted) return {Reply::Kind::kUnusable, error.what()};
    const std::string problem = fmt::format("{}; {}", error.what(), suggest_other_scheme(endpoint));
    if (error.kind() == Kind::kClosed) return {Reply::Kind::kAway, problem};
    return {Reply::Kind::kUnusable, problem + ", or else the client port of etcd 3.4 or later"};
  }
}

HttpAnswer EtcdGateway::post(Session& session, const HttpPost& request, Clock::time_point deadline) {
  const auto post_on = [&](std::unique_ptr<Stream> connection) {
    HttpAnswer answer = http_post(*connection, request, deadline);
    if (answer.keeps_connection) session.connection = std::move(connection);
    return answer;
  };
  if (session.connection) {
    try {
      return post_on(std::move(session.connection));
    } catch (const StreamError& error) {
      // Otherwise the server has closed the connection since its last use, which says nothing of a new one.
      if (error.kind() == StreamError::Kind::kAway) throw;
    }
  }
  const EtcdEndpoint& endpoint = endpoints_[session.member];
  if (!endpoint.uses_tls) return post_on(std::make_unique<TcpStream>(endpoint.address, deadline));
  try {
    return post_on(tls_->connect(endpoint.address, deadline));
  } catch (const StreamError& error) {
    // Only now are the files read again: a stalled home directory must not cost the lease.
    if (error.kind() != StreamError::Kind::kUntrusted || !tls_->reload()) throw;
  }
  return post_on(tls_->connect(endpoint.address, deadline));
}

std::string EtcdGateway::describe_refusal(const Reply& reply) const {
  if (settings_.user.empty() && reply.asks_for_user()) {
    return fmt::format("asks for a user and a password; give --rdzv-conf user=NAME, and password_file=FILE or {}",
                       kEtcdPasswordVariable);
  }
  if (reply.says("authentication failed")) {
    return fmt::format(
        "does not accept the user {} with this password; check --rdzv-conf user, and password_file or {}",
        quote(settings_.user), kEtcdPasswordVariable);
  }
  if (reply.says("permission denied")) {
    return fmt::format(
        "does not let the user {0} read and write below {1}/; give --rdzv-conf etcd_prefix one that it may use, or "
        "have an admin run: etcdctl role grant-permission ROLE --prefix=true readwrite {1}/",
        quote(settings_.user), printable(prefix_));
  }
  return "refused a request: " + reply.problem;
}

}  // namespace dlrun
