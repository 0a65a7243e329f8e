#include "base/http_client.h"

#include <curl/curl.h>
#include <fmt/core.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <list>

#include "base/error.h"
#include "base/text.h"

namespace outbox {
namespace {

/// For the head of a response, and again for its body.
constexpr std::size_t kMostResponseBytes = 64 << 10;
/// The status is the answer. A body is read to its end only so that the connection can be used again.
constexpr Duration kLongestBody = 1s;
/// A connection that is always busy would otherwise never follow a change in DNS.
constexpr std::chrono::seconds kLongestConnection = 1min;

const char* or_null(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

/// Only OpenSSL's wording tells that the peer has refused our certificate. Other failures quote the host's name.
bool is_about_trust(CURLcode code, std::string_view detail) {
  const bool is_from_tls = code == CURLE_SSL_CONNECT_ERROR || code == CURLE_RECV_ERROR || code == CURLE_SEND_ERROR;
  return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CERTPROBLEM || code == CURLE_SSL_CACERT_BADFILE ||
         (is_from_tls && detail.find(" alert ") != std::string_view::npos) ||
         detail.find("private key") != std::string_view::npos;
}

/// The library chooses among the variables, and names its choice only in its trace. The login is left out.
std::string proxy_named_in(std::string_view trace) {
  constexpr std::string_view kStart = "Uses proxy env variable ";
  constexpr std::string_view kMiddle = " == '";
  const auto middle = trace.find(kMiddle);
  if (!trace.starts_with(kStart) || middle == std::string_view::npos || !trace.ends_with("'\n")) return {};
  const auto variable = trace.substr(kStart.size(), middle - kStart.size());
  auto address = trace.substr(middle + kMiddle.size());
  address = address.substr(address.rfind('@') + 1);
  address = address.substr(0, address.find('\''));
  return lowercase(variable) == "no_proxy" ? "" : fmt::format("{} (from {})", address, variable);
}

}  // namespace

struct HttpClient::Transfer {
  HttpRequest request;
  HttpResponse response;
  std::unique_ptr<CURL, void (*)(CURL*)> easy{curl_easy_init(), curl_easy_cleanup};
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> header_lines{nullptr, curl_slist_free_all};
  std::array<char, CURL_ERROR_SIZE> detail{};
  bool has_connection = false;
  std::size_t head_bytes = 0;
  Instant body_due = Instant::max();
  std::optional<CURLcode> result;

  template <typename Value>
  void set(CURLoption option, Value value) {
    invariant(curl_easy_setopt(easy.get(), option, value) == CURLE_OK);
  }

  template <typename Value>
  [[nodiscard]] Value get(CURLINFO info) const {
    Value value{};
    curl_easy_getinfo(easy.get(), info, &value);
    return value;
  }

  void set_connection(const Config& config) {
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
    set(CURLOPT_TIMEOUT_MS, static_cast<long>(config.timeout.count()));
    set(CURLOPT_TCP_KEEPALIVE, 1L);
    set(CURLOPT_MAXLIFETIME_CONN, static_cast<long>(kLongestConnection.count()));
    set(CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);  // or each new connection would go to the same server
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_QUICK_EXIT, 1L);  // or giving up would wait for a name lookup that hangs
    if (!config.uses_proxy) set(CURLOPT_PROXY, "");
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_SSLVERSION, CURL_SSLVERSION_TLSv1_2);
    // OpenSSL's own variables name the system's roots for the relay's other connections too.
    if (const char* roots = config.ca_file.empty() ? std::getenv("SSL_CERT_FILE") : config.ca_file.c_str())
      set(CURLOPT_CAINFO, roots);
    set(CURLOPT_CAPATH, config.ca_file.empty() ? std::getenv("SSL_CERT_DIR") : nullptr);
    set(CURLOPT_CA_CACHE_TIMEOUT, 5L);
    set(CURLOPT_SSLCERT, or_null(config.cert_file));
    set(CURLOPT_SSLKEY, or_null(config.key_file));
    set(CURLOPT_KEYPASSWD, "");  // never prompt
  }

  void set_request() {
    set(CURLOPT_PRIVATE, this);
    set(CURLOPT_ERRORBUFFER, detail.data());
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_HEADERFUNCTION, on_head);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_WRITEFUNCTION, on_body);
    if (request.method == nullptr) {
      set(CURLOPT_DEBUGDATA, this);
      set(CURLOPT_DEBUGFUNCTION, on_trace);
      set(CURLOPT_VERBOSE, 1L);
      set(CURLOPT_CONNECT_ONLY, 1L);
      return;
    }
    set(CURLOPT_PREREQDATA, this);
    set(CURLOPT_PREREQFUNCTION, on_connection);
    set(CURLOPT_USERAGENT, "outbox-relay/" OUTBOX_RELAY_VERSION);
    if (std::string_view{request.method} == "POST") {
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
      set(CURLOPT_POSTFIELDS, request.body.data());
    } else {
      set(CURLOPT_CUSTOMREQUEST, request.method);
    }
    // An empty value keeps the library from sending its own, and this one would cost a round trip.
    header_lines.reset(curl_slist_append(nullptr, "Expect:"));
    for (const auto& [name, value] : request.headers)
      curl_slist_append(header_lines.get(), (value.empty() ? name + ";" : fmt::format("{}: {}", name, value)).c_str());
    set(CURLOPT_HTTPHEADER, header_lines.get());
  }

  static int on_trace(CURL* /*easy*/, curl_infotype kind, char* text, std::size_t size, Transfer* self) {
    if (kind == CURLINFO_TEXT && self->response.proxy.empty()) self->response.proxy = proxy_named_in({text, size});
    return 0;
  }

  // Any tunnel and TLS are up by now.
  static int on_connection(Transfer* self, char* /*peer*/, char* /*own*/, int /*peer_port*/, int /*own_port*/) {
    self->has_connection = true;
    return CURL_PREREQFUNC_OK;
  }

  // Both end the transfer by taking less than they are given.
  static std::size_t on_head(char* line, std::size_t /*one*/, std::size_t size, Transfer* self) {
    const auto status = static_cast<int>(self->get<long>(CURLINFO_RESPONSE_CODE));
    if (trim({line, size}).empty() && status >= 200 && self->response.status == 0) {
      self->response.status = status;
      self->body_due = Clock::now() + kLongestBody;
    }
    return (self->head_bytes += size) > kMostResponseBytes ? 0 : size;
  }

  static std::size_t on_body(char* bytes, std::size_t /*one*/, std::size_t size, Transfer* self) {
    return self->response.body.append(bytes, size).size() > kMostResponseBytes ? 0 : size;
  }

  HttpResponse finish() {
    using enum HttpResponse::Reach;
    response.retry_after =
        std::chrono::seconds{std::clamp<curl_off_t>(get<curl_off_t>(CURLINFO_RETRY_AFTER), 0, 1 << 30)};
    if (response.status != 0 || (request.method == nullptr && result == CURLE_OK)) return std::move(response);
    const auto code = result.value_or(CURLE_OK);
    if (!has_connection) response.reach = unreachable;
    if (const auto status = get<long>(CURLINFO_HTTP_CONNECTCODE); status / 100 != 2)
      response.tunnel_refusal = static_cast<int>(status);
    // The library's details have times and counts, with which each attempt would look like a new trouble.
    response.failure = code == CURLE_OK ? "the answer broke off" : curl_easy_strerror(code);
    if (head_bytes > kMostResponseBytes) response.failure = "the head of the answer is over 64 KiB";
    if (is_about_trust(code, detail.data())) {
      response.reach = untrusted;
      response.failure = detail.data();
    }
    return std::move(response);
  }
};

// The library's sockets are gathered in one epoll descriptor, so a turn of the loop costs the same with any number.
struct HttpClient::State {
  Config config;
  int sockets = epoll_create1(EPOLL_CLOEXEC);
  CURLM* multi = nullptr;
  Instant timer = Instant::max();
  std::list<Transfer> transfers;
  int running = 0;  ///< How many of them the library has not finished.
  std::string proxy;

  // It holds the connections and the names that were looked up.
  void open_pool() {
    multi = curl_multi_init();
    invariant(multi != nullptr);
    curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, this);
    curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(multi, CURLMOPT_TIMERDATA, this);
    curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, on_timer);
    curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, static_cast<long>(config.connections));
  }

  static int on_socket(CURL* /*easy*/, curl_socket_t socket, int wanted, State* self, void* /*unused*/) {
    epoll_event event{.data = {.fd = socket}};
    if ((wanted & CURL_POLL_IN) != 0) event.events |= EPOLLIN;
    if ((wanted & CURL_POLL_OUT) != 0) event.events |= EPOLLOUT;
    if (wanted == CURL_POLL_REMOVE) {
      epoll_ctl(self->sockets, EPOLL_CTL_DEL, socket, nullptr);
    } else if (epoll_ctl(self->sockets, EPOLL_CTL_ADD, socket, &event) != 0) {
      epoll_ctl(self->sockets, EPOLL_CTL_MOD, socket, &event);
    }
    return 0;
  }

  static int on_timer(CURLM* /*multi*/, long milliseconds, State* self) {
    self->timer = milliseconds < 0 ? Instant::max() : Clock::now() + Duration{milliseconds};
    return 0;
  }

  void act(curl_socket_t socket) { curl_multi_socket_action(multi, socket, 0, &running); }

  // The library keeps quiet about a timeout that it believes we know, so it is asked.
  void act_on_timer() {
    act(CURL_SOCKET_TIMEOUT);
    long milliseconds = -1;
    curl_multi_timeout(multi, &milliseconds);
    on_timer(multi, milliseconds, this);
  }
};

HttpClient::HttpClient(Config config) : state_(std::make_unique<State>(std::move(config))) {
  static const auto initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
  invariant(initialised == CURLE_OK && state_->sockets >= 0);
  state_->open_pool();
}

HttpClient::~HttpClient() {
  for (const auto& transfer : state_->transfers) curl_multi_remove_handle(state_->multi, transfer.easy.get());
  state_->transfers.clear();
  curl_multi_cleanup(state_->multi);
  close(state_->sockets);
}

void HttpClient::start(std::uint64_t id, HttpRequest request) {
  auto& transfer = state_->transfers.emplace_back(std::move(request), HttpResponse{id});
  transfer.set_connection(state_->config);
  transfer.set_request();
  curl_multi_add_handle(state_->multi, transfer.easy.get());
  state_->act_on_timer();
}

std::vector<HttpResponse> HttpClient::tend(Instant now) {
  auto& state = *state_;
  std::vector<HttpResponse> responses;
  if (state.transfers.empty()) return responses;
  std::array<epoll_event, 64> events{};
  const int count = epoll_wait(state.sockets, events.data(), events.size(), 0);
  for (const auto& event : std::span{events}.first(static_cast<std::size_t>(std::max(count, 0))))
    state.act(event.data.fd);
  if (now >= state.timer) state.act_on_timer();

  int left = 0;
  while (const auto* message = curl_multi_info_read(state.multi, &left)) {
    Transfer* transfer = nullptr;
    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
    transfer->result = message->data.result;
  }
  state.transfers.remove_if([&](Transfer& transfer) {
    if (!transfer.result && now < transfer.body_due) return false;
    if (transfer.request.method == nullptr) state.proxy = transfer.response.proxy;
    transfer.response.proxy = state.proxy;
    responses.push_back(transfer.finish());
    curl_multi_remove_handle(state.multi, transfer.easy.get());
    return true;
  });
  return responses;
}

void HttpClient::watch(Wait& wait) const {
  if (state_->transfers.empty()) return;
  wait.readable(state_->sockets);
  wait.until(state_->timer);
  for (const auto& transfer : state_->transfers) wait.until(transfer.body_due);
  // A request can end within start(), and then no socket or timer is left to tell of it.
  if (state_->running < std::ssize(state_->transfers)) wait.not_at_all();
}

bool HttpClient::is_idle() const { return state_->transfers.empty(); }

void HttpClient::forget_connections() {
  invariant(is_idle());
  curl_multi_cleanup(state_->multi);
  state_->open_pool();
}

HttpResponse HttpClient::perform(HttpRequest request) {
  start(0, std::move(request));
  while (true) {
    if (auto responses = tend(Clock::now()); !responses.empty()) return std::move(responses.front());
    Wait wait;
    watch(wait);
    std::ignore = await_socket(state_->sockets, POLLIN, std::min(wait.deadline(), Clock::now() + 1s));
  }
}

std::optional<HttpOrigin> HttpOrigin::of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed{curl_url(), curl_url_cleanup};
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return std::nullopt;
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owned{text, curl_free};
    return std::string{text == nullptr ? "" : text};
  };
  const auto scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return std::nullopt;
  return HttpOrigin{scheme == "https", part(CURLUPART_HOST), part(CURLUPART_PORT)};
}

}  // namespace outbox
