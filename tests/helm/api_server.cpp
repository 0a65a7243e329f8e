#include "tests/helm/api_server.h"

namespace outbox::test {

ApiServer::ApiServer() {
  const std::string clients = "http://127.0.0.1:" + std::to_string(free_port());
  const std::string peers = "http://127.0.0.1:" + std::to_string(free_port());
  etcd_.emplace(Strings{"etcd", "--data-dir", dir_.path() + "/etcd", "--listen-client-urls", clients,
                        "--advertise-client-urls", clients, "--listen-peer-urls", peers,
                        "--initial-advertise-peer-urls", peers, "--initial-cluster", "default=" + peers});
  const std::string key = dir_.write("accounts.key", Process({"openssl", "genrsa"}).wait().out);
  server_.emplace(
      shell_words(
          "kube-apiserver --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none "
          "--authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24") +
      Strings{"--etcd-servers", clients, "--secure-port", std::to_string(port_), "--cert-dir", dir_.path(),
              "--token-auth-file", dir_.write("tokens.csv", token_ + ",admin,1,system:masters\n"),
              "--service-account-key-file", key, "--service-account-signing-key-file", key, "--service-account-issuer",
              url()});
  const Json cluster = {{"server", url()}, {"certificate-authority", dir_.path() + "/apiserver.crt"}};
  dir_.write("kubeconfig",
             Json{{"apiVersion", "v1"},
                  {"kind", "Config"},
                  {"clusters", {{{"name", "test"}, {"cluster", cluster}}}},
                  {"users", {{{"name", "test"}, {"user", {{"token", token_}}}}}},
                  {"contexts", {{{"name", "test"}, {"context", {{"cluster", "test"}, {"user", "test"}}}}}},
                  {"current-context", "test"}}
                 .dump());
  wait_until("the API server is ready", [&] {
    if (!server_->running()) throw std::runtime_error(server_->report());
    return curl("GET", "/readyz", {}).status == 0;
  });
}

Outcome ApiServer::curl(const std::string& method, const std::string& path, const Json& body) const {
  Strings command = shell_words("curl --silent --show-error --fail-with-body --noproxy 127.0.0.1 --request " + method) +
                    Strings{"--cacert", dir_.path() + "/apiserver.crt", "--oauth2-bearer", token_, url() + path};
  const std::string type = method == "PATCH" ? "application/merge-patch+json" : "application/json";
  if (!body.is_null()) command = command + Strings{"--header", "Content-Type: " + type, "--data-binary", body.dump()};
  return Process(command).wait();
}

Json ApiServer::request(const std::string& method, const std::string& path, const Json& body) const {
  const Outcome answer = curl(method, path, body);
  if (answer.status != 0) throw std::runtime_error(method + " " + path + ": " + answer.out + answer.err);
  return Json::parse(answer.out);
}

std::optional<Json> ApiServer::find(const std::string& path) const {
  const Outcome answer = curl("GET", path, {});
  if (answer.status == 0) return std::optional<Json>{std::in_place, Json::parse(answer.out)};
  if (Json::parse(answer.out).at("code") != 404) throw std::runtime_error(answer.out);
  return std::nullopt;
}

Strings ApiServer::helm(const Strings& arguments) const {
  return Strings{"env",  "HOME=" + dir_.path(), "no_proxy=127.0.0.1",
                 "helm", "--kubeconfig",        dir_.path() + "/kubeconfig"} +
         arguments;
}

}  // namespace outbox::test
