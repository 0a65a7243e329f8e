// How the relay gets to an HTTP endpoint: its connections, and proxies.
#include "tests/support/monitor.h"
#include "tests/support/webhook_fixture.h"

namespace outbox::test {
namespace {

class HttpConnections : public WebhookTest {
 protected:
  void post_through_a_proxy(const std::string& scheme) {
    destination = {"--http-url", scheme + "://127.0.0.1:" + std::to_string(hook.port()) + "/hook"};
  }

  // These beat whatever the machine has set.
  static Strings proxy_variables(const std::string& variable, int port, const std::string& exempt = "none.invalid") {
    Strings all = {variable + "=http://relay:a-secret@127.0.0.1:" + std::to_string(port), "no_proxy=" + exempt};
    for (const std::string other : {"https_proxy", "HTTPS_PROXY", "http_proxy", "all_proxy", "ALL_PROXY"}) {
      if (other != variable) all.push_back(other + "=");
    }
    return all;
  }

  static std::string proxy_name(const std::string& variable, int port) {
    return "proxy 127.0.0.1:" + std::to_string(port) + " (from " + variable + ")";
  }
};

TEST_F(HttpConnections, OneThatKeepsFailingIsReplaced) {
  int first = 1;
  for (const auto& [status, flags] : std::map<int, Strings>{{421, {}}, {502, {"--http-batch", "10"}}, {503, {}}}) {
    const std::size_t bad = hook.connections() + 1;  // the one before only shows that the endpoint is there
    hook.answer_with([bad, failure = status](const WebRequest& request) {
      return WebReply{request.connection == bad ? failure : 200};
    });
    insert(20);

    EXPECT_EQ(numbers(posted(flags)), range(first, first + 19)) << status;
    EXPECT_EQ(std::ranges::count(hook.requests(), bad, &WebRequest::connection), 2) << status;
    first += 20;
  }
}

TEST_F(HttpConnections, AProxyThatOpensNoTunnelIsNamedAndTheRelayIsNotReady) {
  Webhook proxy;
  const Monitor monitor;
  post_through_a_proxy("https");
  const Strings variables = proxy_variables("https_proxy", proxy.port());
  const std::string named = proxy_name("https_proxy", proxy.port()) + ": ";
  proxy.answer_with({407});
  Process& relay = spawn(Strings{"run"} + monitor.flags(), variables);

  // The last tunnel leads to no server of TLS.
  const std::vector<std::pair<WebReply, std::string>> answers = {{{407}, "the proxy answered with status 407"},
                                                                 {{403}, "the proxy answered with status 403"},
                                                                 {{503}, "the proxy answered with status 503"},
                                                                 {{200, WebReply::Manner::kCut}, ""},
                                                                 {{200, WebReply::Manner::kEndlessBody}, "SSL"}};
  for (const auto& [reply, cause] : answers) {
    proxy.answer_with(reply);
    const Outcome check = command({"check"}, variables);
    EXPECT_EQ(check.status, 1);
    EXPECT_TRUE(mentions(check.out, {"cannot reach", named + cause}));
    EXPECT_FALSE(mentions(check.out, {"verified"}));
    monitor.wait_for_readiness(503, named + cause);
  }
  EXPECT_FALSE(mentions(relay.err(), {"a-secret"}));
}

TEST_F(HttpConnections, WithoutTlsAProxysOwnAnswerFailsTheCheck) {
  Webhook proxy;
  post_through_a_proxy("http");
  const Strings variables = proxy_variables("ALL_PROXY", proxy.port());
  const std::string named = proxy_name("ALL_PROXY", proxy.port());

  for (const int status : {407, 502}) {
    proxy.answer_with({status});
    const Outcome check = command({"check"}, variables);
    EXPECT_NE(check.status, 0);
    EXPECT_TRUE(
        mentions(check.out, {"connected to the " + named, named + " answered with status " + std::to_string(status)}));
  }
  proxy.recover();
  insert();
  EXPECT_TRUE(exits(0, command({"run", "--drain"}, variables), {named}));
  EXPECT_EQ(numbers(proxy.take_all()), Numbers{1});
}

TEST_F(HttpConnections, AProxyThatIsAwayIsNamedUnlessTheHostIsExempt) {
  const int away = free_port();
  const Outcome check = command({"check"}, proxy_variables("http_proxy", away));
  EXPECT_EQ(check.status, 1);
  EXPECT_TRUE(mentions(check.out, {"cannot reach", proxy_name("http_proxy", away)}));

  EXPECT_TRUE(exits_without(0, command({"check"}, proxy_variables("http_proxy", away, "127.0.0.1")), {"proxy"}));
}

class SlowHttpConnections : public WebhookTest {};

TEST_F(SlowHttpConnections, ABusyOneDoesNotLiveForEver) {
  start();
  const auto is_renewed = [&] {
    insert();
    hook.take(1);
    return hook.requests().back().connection != hook.requests().front().connection;
  };
  wait_until("a request comes over another connection", is_renewed, 2 * kPatience);
  EXPECT_EQ(hook.connections(), 3U);
}

}  // namespace
}  // namespace outbox::test
