#include "tests/helm/container.h"

#include <filesystem>
#include <regex>

#include "tests/support/sandbox.h"

namespace outbox::test {

Container::Container(const ApiServer& api, std::string objects, Json pod_spec)
    : api_(api),
      objects_(std::move(objects)),
      pod_(std::move(pod_spec)),
      spec_(pod_.at(pod_.contains("initContainers") ? "initContainers" : "containers").at(0)) {
  refresh_files();
  Strings command = {relay_binary()};
  const std::string address = spec_.contains("ports") ? ":" + spec_.at("ports").at(0).at("containerPort").dump() : "";
  for (const Json& word : spec_.at("args"))
    command.push_back(word == address ? monitor.address() : word.get<std::string>());
  process_.emplace(command, variables());
}

std::optional<std::string> Container::read_key(const std::string& kind, const Json& source,
                                               const std::string& key) const {
  const auto object = api_.find(objects_ + "/" + kind + "/" + source.at("name").get<std::string>());
  if (!object && source.value("optional", false)) return std::nullopt;
  std::string value = object.value().at("data").at(key);
  if (kind != "secrets") return value;
  const TempDir scratch;
  return Process({"base64", "--decode", scratch.write("value", value)}).wait().out;
}

void Container::refresh_files() const {
  const Json& mount = spec_.at("volumeMounts").at(0);
  const std::string folder = mount.at("mountPath").get<std::string>().substr(1) + "/";
  std::filesystem::create_directories(root_.path() + "/" + folder);
  const auto place = [&](const std::string& file, const std::optional<std::string>& content) {
    if (content) std::filesystem::rename(root_.write("next", *content), root_.path() + "/" + folder + file);
  };
  for (const Json& volume : pod_.at("volumes")) {
    if (volume.at("name") != mount.at("name")) continue;
    for (const Json& source : volume.at("projected").at("sources")) {
      if (source.contains("configMap")) {
        place("relay.toml", read_key("configmaps", source.at("configMap"), "relay.toml"));
        continue;
      }
      const Json& secret = source.at("secret");
      for (const Json& item : secret.at("items")) place(item.at("path"), read_key("secrets", secret, item.at("key")));
    }
  }
}

Strings Container::variables() const {
  const std::regex mounted{spec_.at("volumeMounts").at(0).at("mountPath").get<std::string>()};
  Strings all;
  for (const Json& variable : spec_.at("env")) {
    const std::string start = variable.at("name").get<std::string>() + "=";
    if (variable.contains("value")) {
      all.push_back(start + std::regex_replace(variable.at("value").get<std::string>(), mounted, root_.path() + "$&"));
      continue;
    }
    const Json& source = variable.at("valueFrom").at("secretKeyRef");
    if (const auto value = read_key("secrets", source, source.at("key"))) all.push_back(start + *value);
  }
  return all;
}

int Container::probe(const std::string& name) const {
  const Json& request = spec_.at(name).at("httpGet");
  const Json& port = spec_.at("ports").at(0);
  if (request.at("port") != port.at("name") && request.at("port") != port.at("containerPort"))
    throw std::runtime_error(name + " asks another port");
  return monitor.get(request.at("path")).status;
}

}  // namespace outbox::test
