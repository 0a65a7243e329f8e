// TLS to both servers, and secrets from files.
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/authority.h"
#include "tests/support/broker_control.h"
#include "tests/support/checker.h"
#include "tests/support/fixture.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.rfind(from), from.size(), to);
}

class Tls : public SandboxTest {
 protected:
  explicit Tls(const SandboxOptions& options) : SandboxTest(options) { init(); }

  void expect_delivery(const Strings& flags = {}, const Strings& env = {}) {
    insert();
    EXPECT_TRUE(exits(0, command(Strings{"run", "--drain"} + flags, env)));
    EXPECT_EQ(numbers(take_all()), Numbers{++delivered_});
  }

  void expect_refusal(const Strings& causes, const Strings& flags = {}) {
    EXPECT_TRUE(exits(2, command(Strings{"run"} + flags), causes));
  }

  const Authority authority_;
  const Authority stranger_;
  int delivered_ = 0;
};

class BrokerTls : public Tls {
 protected:
  BrokerTls() : Tls({.broker = Tenancy::kPrivate}) {}

  void connect_to(const std::string& host, int port) {
    amqp_url = replaced(replaced(broker.url(name, {.port = port}), "127.0.0.1", host), "amqp:", "amqps:");
  }

  const Strings trust_ = {"--amqp-ca", authority_.certificate()};
};

// One test, because a broker is slow to start.
TEST_F(BrokerTls, VerifiesBothSidesAndCarriesTraffic) {
  const BrokerControl control(broker);
  const Identity by_name = authority_.issue("broker", "DNS:localhost");
  const int port = control.listen_with_tls(by_name.certificate, by_name.key);
  connect_to("localhost", port);
  expect_delivery(trust_);
  expect_delivery({}, {"SSL_CERT_FILE=" + authority_.certificate()});
  expect_refusal({"certificate", "issuer"});
  expect_refusal({"certificate", "issuer"}, {"--amqp-ca", stranger_.certificate()});
  expect_refusal({"--amqp-ca", "absent.pem"}, {"--amqp-ca", authority_.certificate() + ".absent.pem"});
  connect_to("127.0.0.1", port);
  expect_refusal({"mismatch"}, trust_);

  const Identity by_address = authority_.issue("broker", "IP:127.0.0.1");
  Proxy proxy(control.listen_with_tls(by_address.certificate, by_address.key, authority_.certificate()));
  const auto as = [this](const Identity& client) {
    return trust_ + Strings{"--amqp-cert", client.certificate, "--amqp-key", client.key};
  };
  const Identity known = authority_.issue("relay");
  const Identity unknown = stranger_.issue("relay");
  connect_to("localhost", proxy.port());
  expect_refusal({"mismatch"}, as(known));
  connect_to("127.0.0.1", proxy.port());
  expect_refusal({"handshake"}, trust_);
  expect_refusal({"handshake"}, as(unknown));
  expect_refusal({"--amqp-key"}, as({known.certificate, unknown.key}));

  Process& relay = start(as(known));
  Checker checker(*this, {.padding = 50'000});  // several TLS records each
  checker.wait_for_commits();
  proxy.cut();
  checker.witness_fault("it has reconnected", [&] { return relay.count_logged("connected to RabbitMQ") > 1; });
  checker.wait_for_commits();
  EXPECT_EQ(checker.finish().failures(), "");
}

TEST_F(BrokerTls, ACertificateLogsInWhereTheBrokerOffersThat) {
  const BrokerControl control(broker);
  const Identity server = authority_.issue("broker", "IP:127.0.0.1");
  const int port = control.listen_with_tls(server.certificate, server.key, authority_.certificate());
  control.enable_plugin("rabbitmq_auth_mechanism_ssl");
  control.set("rabbit", "ssl_options", "[{verify, verify_peer}]");  // or it trusts no name in a certificate
  control.set("rabbit", "ssl_cert_login_from", "common_name");
  control.set("rabbit", "auth_mechanisms", "['PLAIN', 'EXTERNAL']");
  create_write_only_user();
  const auto as = [this](const std::string& user) {
    const Identity client = authority_.issue(user);
    return trust_ + Strings{"--amqp-cert", client.certificate, "--amqp-key", client.key};
  };
  const std::string without_user = "amqps://127.0.0.1:" + std::to_string(port) + "/" + name;
  amqp_url = without_user;
  expect_delivery(as(name));
  expect_refusal({"the user in --amqp-cert"}, as("nobody"));
  connect_to("127.0.0.1", port);
  expect_delivery(as("nobody"));  // by the password

  control.set("rabbit", "auth_mechanisms", "['EXTERNAL']");
  insert();
  EXPECT_TRUE(exits(0, command(Strings{"run", "--drain"} + as(name)), {"1 confirmed"}));
  amqp_url = broker.url(name);
  expect_refusal({"no login mechanism", "EXTERNAL"});
}

class PostgresTls : public Tls {
 protected:
  PostgresTls() : Tls({.postgres = Tenancy::kPrivate}) {}

  // Lets the role called `name` in only over TLS, and only with a certificate.
  void require_tls() {
    const Identity server = authority_.issue("database", "DNS:localhost");
    struct stat owner{};
    checked(stat(sql.value("SHOW data_directory").c_str(), &owner), "stat");
    const auto hand_over = [&](const std::string& setting, const std::string& path) {
      checked(chown(path.c_str(), owner.st_uid, owner.st_gid), "chown");
      sql("ALTER SYSTEM SET " + setting + " = '" + path + "'");
    };
    hand_over("ssl_cert_file", server.certificate);
    hand_over("ssl_key_file", server.key);
    hand_over("ssl_ca_file", authority_.certificate());
    sql("ALTER SYSTEM SET ssl = on");
    sql("COPY (VALUES ('host all admin 127.0.0.1/32 scram-sha-256'), ('hostssl all all 127.0.0.1/32 cert')) TO '" +
        sql.value("SHOW hba_file") + "'");
    postgres.stop();
    postgres.start();
  }

  void connect_to(const std::string& host, const Authority& trusted, const Identity& client) {
    postgres_url = "host=" + host + " hostaddr=127.0.0.1 port=" + std::to_string(postgres.port()) + " dbname=" + name +
                   " user=" + name + " sslmode=verify-full sslrootcert=" + trusted.certificate() +
                   " sslcert=" + client.certificate + " sslkey=" + client.key;
  }
};

TEST_F(PostgresTls, VerifiesBothSidesAndCarriesTraffic) {
  create_role("LOGIN REPLICATION");
  const Identity known = authority_.issue(name);
  connect_to("localhost", authority_, known);
  expect_refusal({"does not support SSL"});

  require_tls();
  expect_delivery();
  Process& relay = start();
  EXPECT_TRUE(sql.holds("SELECT ssl FROM pg_stat_ssl WHERE pid = (" + slot_query("active_pid") + ")"));
  relay.stop();

  connect_to("elsewhere.invalid", authority_, known);
  expect_refusal({"does not match host name"});
  connect_to("localhost", stranger_, known);
  expect_refusal({"certificate verify failed"});
  connect_to("localhost", authority_, stranger_.issue(name));
  expect_refusal({"unknown ca"});
}

class SecretFile : public SandboxTest {
 protected:
  void SetUp() override { init(); }

  // The relay reaches a server through `proxy` without a password of its own, and `change` sets a new one there.
  void expect_rotation(const std::string& flag, const std::string& password, Proxy& proxy,
                       const std::function<void()>& change, const std::string& refused) {
    const std::string file = dir_.path() + "/password";
    EXPECT_TRUE(exits(2, command({"run", flag, file}), {"cannot read"}));
    dir_.write("password", "mistaken-secret\n");
    EXPECT_TRUE(exits(2, command({"run", flag, file}), {refused}));

    dir_.write("password", password + "\n");
    Process& relay = start({flag, file});
    Checker checker(*this);
    checker.wait_for_commits();
    change();
    proxy.cut();
    checker.witness_fault("the old password is refused", [&] { return relay.count_logged(refused) > 0; });
    dir_.write("password", new_password_);
    EXPECT_EQ(checker.finish().failures(), "");
    EXPECT_TRUE(exits_without(0, relay.stop(), {"-secret"}));
  }

  const std::string new_password_ = "new p@ss/%-secret";
  TempDir dir_;
};

TEST_F(SecretFile, ThePostgresPasswordIsReadOnEachConnect) {
  const std::string password = after_last(":", create_role("LOGIN REPLICATION"));
  Proxy proxy(postgres.port());
  postgres_url = postgres.url(name, {.login = name, .port = proxy.port()});
  const auto change = [this] { sql("ALTER ROLE " + name + " PASSWORD '" + new_password_ + "'"); };
  expect_rotation("--postgres-password-file", password, proxy, change, "password authentication failed");
}

TEST_F(SecretFile, TheBrokerPasswordIsReadOnEachConnect) {
  const std::string password = after_last(":", create_write_only_user());
  Proxy proxy(broker.port());
  amqp_url = broker.url(name, {.login = name, .port = proxy.port()});
  const auto change = [this] {
    broker.api("PUT", "users/" + name, R"({"tags": "", "password": ")" + new_password_ + R"("})");
  };
  expect_rotation("--amqp-password-file", password, proxy, change, "ACCESS_REFUSED");
}

}  // namespace
}  // namespace outbox::test
