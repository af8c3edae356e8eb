#include "supervise/etcd/tls.hpp"

#include <dlfcn.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <functional>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "supervise/etcd/tcp_stream.hpp"

// One of OpenSSL's functions. Those that we call are the same in its releases 1.1.1 and 3.
#define DLRUN_OPENSSL(function) reinterpret_cast<decltype(&(function))>(find_in_openssl(#function))

namespace dlrun {
namespace {

void* find_in_openssl(const char* name) {
  static void* const library = [] {
    void* const current = ::dlopen("libssl.so.3", RTLD_NOW | RTLD_LOCAL);
    return current != nullptr ? current : ::dlopen("libssl.so.1.1", RTLD_NOW | RTLD_LOCAL);
  }();
  if (void* const function = library != nullptr ? ::dlsym(library, name) : nullptr) return function;
  throw failure(
      "TLS to etcd needs OpenSSL, but {} has no usable libssl.so.3 or libssl.so.1.1; install libssl3 or openssl-libs, "
      "or add its directory to LD_LIBRARY_PATH",
      local_host_name());
}

struct OpenSslError {
  int reason = 0;
  std::string text;
};

// This thread's first error. It forgets the others.
OpenSslError take_openssl_error() {
  const auto code = DLRUN_OPENSSL(ERR_get_error)();
  DLRUN_OPENSSL(ERR_clear_error)();
  const char* const text = DLRUN_OPENSSL(ERR_reason_error_string)(code);
  // ERR_GET_REASON would fit only the release whose header we were built with.
  return {static_cast<int>(code & 0xFFF), text != nullptr ? text : "an unknown error"};
}

std::shared_ptr<SSL_CTX> make_tls_context() {
  std::shared_ptr<SSL_CTX> context(DLRUN_OPENSSL(SSL_CTX_new)(DLRUN_OPENSSL(TLS_client_method)()),
                                   DLRUN_OPENSSL(SSL_CTX_free));
  if (!context) throw failure("OpenSSL could not start: {}; check OPENSSL_CONF", take_openssl_error().text);
  DLRUN_OPENSSL(SSL_CTX_ctrl)(context.get(), SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION, nullptr);
  DLRUN_OPENSSL(SSL_CTX_set_verify)(context.get(), SSL_VERIFY_PEER, nullptr);
  // OpenSSL would ask the terminal for a key's passphrase.
  DLRUN_OPENSSL(SSL_CTX_set_default_passwd_cb)(context.get(), [](char*, int, int, void*) { return -1; });
  return context;
}

void check_loaded(bool is_loaded, std::string_view what, const std::string& path, std::string_view advice) {
  if (is_loaded) return;
  const std::string why = take_openssl_error().text;
  const std::string file = fmt::format("the {} for etcd in {}", what, quote(path));
  if (!read_file(path, 1)) throw Error(kExitUsage, system_failure("read " + file).what());
  throw usage_error("cannot use {} ({}); give --rdzv-conf {}", file, why, advice);
}

std::shared_ptr<SSL_CTX> load_tls_context(const EtcdSettings& settings) {
  auto owner = make_tls_context();
  SSL_CTX* const context = owner.get();
  if (settings.ca_file.empty()) {
    DLRUN_OPENSSL(SSL_CTX_set_default_verify_paths)(context);
  } else {
    check_loaded(DLRUN_OPENSSL(SSL_CTX_load_verify_locations)(context, settings.ca_file.c_str(), nullptr) == 1,
                 "CA certificate", settings.ca_file, "ca_cert a certificate in PEM form");
  }
  if (settings.certificate_file.empty()) return owner;
  check_loaded(DLRUN_OPENSSL(SSL_CTX_use_certificate_chain_file)(context, settings.certificate_file.c_str()) == 1,
               "client certificate", settings.certificate_file, "ssl_cert a certificate in PEM form");
  const std::string& key_file = settings.key_file.empty() ? settings.certificate_file : settings.key_file;
  check_loaded(DLRUN_OPENSSL(SSL_CTX_use_PrivateKey_file)(context, key_file.c_str(), SSL_FILETYPE_PEM) == 1 &&
                   DLRUN_OPENSSL(SSL_CTX_check_private_key)(context) == 1,
               "private key", key_file, "ssl_cert_key the client certificate's key, in PEM form with no passphrase");
  return owner;
}

std::string describe_distrust(long result, const std::string& host, const EtcdSettings& settings) {
  if (result == X509_V_ERR_HOSTNAME_MISMATCH || result == X509_V_ERR_IP_ADDRESS_MISMATCH) {
    return fmt::format("its certificate is not for {}; give --rdzv-endpoint a name or address that it lists", host);
  }
  const std::string why = DLRUN_OPENSSL(X509_verify_cert_error_string)(result);
  if (result == X509_V_ERR_CERT_HAS_EXPIRED || result == X509_V_ERR_CERT_NOT_YET_VALID) {
    return fmt::format("its {}; check this host's clock, or have the certificate renewed", why);
  }
  return fmt::format("its certificate is not trusted by {}: {}; give --rdzv-conf ca_cert=FILE the CA that signed it",
                     settings.ca_file.empty() ? "this host's CAs" : "the CA in " + quote(settings.ca_file), why);
}

// Servers differ in the alert with which they turn a client's certificate down.
bool is_alert_about_certificate(int reason) {
  const int alert = reason - SSL_AD_REASON_OFFSET;
  return (alert >= SSL_AD_HANDSHAKE_FAILURE && alert <= SSL_AD_CERTIFICATE_UNKNOWN) || alert == SSL_AD_UNKNOWN_CA ||
         alert == SSL_AD_ACCESS_DENIED || alert == SSL_AD_CERTIFICATE_REQUIRED;
}

// OpenSSL's writes raise SIGPIPE, which dlrun blocks from its start.
class TlsStream final : public Stream {
 public:
  TlsStream(std::unique_ptr<TcpStream> tcp, SSL_CTX* context, std::string host, EtcdSettings settings)
      : tcp_(std::move(tcp)),
        session_(DLRUN_OPENSSL(SSL_new)(context), DLRUN_OPENSSL(SSL_free)),
        host_(std::move(host)),
        settings_(std::move(settings)) {}

  void shake_hands(Clock::time_point deadline) {
    SSL* const session = session_.get();
    if (session == nullptr || DLRUN_OPENSSL(SSL_set_fd)(session, tcp_->socket()) != 1 || !expect_name()) {
      throw StreamError(StreamError::Kind::kAway, "OpenSSL failed: " + take_openssl_error().text);
    }
    if (complete([&] { return DLRUN_OPENSSL(SSL_connect)(session); }, deadline) == 0) {
      throw StreamError(StreamError::Kind::kClosed, "it closed the connection");
    }
  }

  void write(std::string_view bytes, Clock::time_point deadline) override {
    const auto size = static_cast<int>(bytes.size());
    complete([&] { return DLRUN_OPENSSL(SSL_write)(session_.get(), bytes.data(), size); }, deadline);
  }

  std::size_t read(std::span<char> buffer, Clock::time_point deadline) override {
    const auto size = static_cast<int>(buffer.size());
    return complete([&] { return DLRUN_OPENSSL(SSL_read)(session_.get(), buffer.data(), size); }, deadline);
  }

 private:
  bool expect_name() {
    X509_VERIFY_PARAM* const expected = DLRUN_OPENSSL(SSL_get0_param)(session_.get());
    std::string name = host_.substr(0, host_.find('%'));
    if (IpAddress::parse(name)) return DLRUN_OPENSSL(X509_VERIFY_PARAM_set1_ip_asc)(expected, name.c_str()) == 1;
    if (name.ends_with('.')) name.pop_back();
    DLRUN_OPENSSL(SSL_ctrl)(session_.get(), SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name, name.data());
    return !name.empty() && DLRUN_OPENSSL(X509_VERIFY_PARAM_set1_host)(expected, name.data(), name.size()) == 1;
  }

  // Repeats the operation until it no longer waits for the socket. Zero if the server has hung up.
  std::size_t complete(const std::function<int()>& operation, Clock::time_point deadline) {
    for (;;) {
      DLRUN_OPENSSL(ERR_clear_error)();
      const int result = operation();
      if (result > 0) return static_cast<std::size_t>(result);
      const int state = DLRUN_OPENSSL(SSL_get_error)(session_.get(), result);
      if (state == SSL_ERROR_SSL) throw explain(take_openssl_error());
      if (state != SSL_ERROR_WANT_READ && state != SSL_ERROR_WANT_WRITE) return 0;
      tcp_->wait_for(state == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, deadline);
    }
  }

  StreamError explain(const OpenSslError& error) const {
    constexpr int kUnexpectedEnd = 294;  // SSL_R_UNEXPECTED_EOF_WHILE_READING, which 1.1.1 does not define.
    using Kind = StreamError::Kind;
    if (const long result = DLRUN_OPENSSL(SSL_get_verify_result)(session_.get()); result != X509_V_OK) {
      return {Kind::kUntrusted, describe_distrust(result, host_, settings_)};
    }
    if (error.reason == kUnexpectedEnd) return {Kind::kClosed, "it closed the connection"};
    if (!is_alert_about_certificate(error.reason)) return {Kind::kGarbled, "TLS failed: " + error.text};
    if (settings_.certificate_file.empty()) {
      return {Kind::kUntrusted, "it asks for a client certificate; give --rdzv-conf ssl_cert=FILE,ssl_cert_key=FILE"};
    }
    return {Kind::kUntrusted, fmt::format("it does not accept the client certificate in {}: {}; give --rdzv-conf "
                                          "ssl_cert one that is valid, and signed by etcd's --trusted-ca-file",
                                          quote(settings_.certificate_file), error.text)};
  }

  std::unique_ptr<TcpStream> tcp_;
  std::unique_ptr<SSL, void (*)(SSL*)> session_;
  std::string host_;
  EtcdSettings settings_;
};

}  // namespace

TlsClient::TlsClient(EtcdSettings settings) : settings_(std::move(settings)), context_(load_tls_context(settings_)) {}

std::unique_ptr<Stream> TlsClient::connect(const Endpoint& server, Clock::time_point deadline) {
  auto tcp = std::make_unique<TcpStream>(server, deadline);
  auto stream = std::make_unique<TlsStream>(std::move(tcp), context().get(), server.host, settings_);
  stream->shake_hands(deadline);
  return stream;
}

std::shared_ptr<SSL_CTX> TlsClient::context() {
  const std::scoped_lock lock(mutex_);
  return context_;
}

bool TlsClient::reload() {
  try {
    auto renewed = load_tls_context(settings_);
    const std::scoped_lock lock(mutex_);
    context_ = std::move(renewed);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace dlrun

#undef DLRUN_OPENSSL
