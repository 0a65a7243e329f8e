#include "tests/support/broker_control.h"

#include <fstream>

#include "tests/support/json.h"
#include "tests/support/monitor.h"

namespace outbox::test {

BrokerControl::BrokerControl(const Broker& broker)
    : dir_(broker.dir()),
      environment_{"HOME=" + broker.dir(), "ERL_EPMD_PORT=" + lines(read_file(broker.dir() + "/epmd_port")).at(0),
                   "RABBITMQ_NODENAME=" + lines(read_file(broker.dir() + "/node")).at(0),
                   "RABBITMQ_CONF_ENV_FILE=" + broker.dir() + "/env.conf",
                   "ERL_FLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none"} {}

std::string BrokerControl::run(const Strings& arguments) const {
  const std::string bin = env_or("OUTBOX_TEST_RABBITMQ_BIN", "/usr/lib/rabbitmq/bin");
  Process control(Strings{bin + "/rabbitmqctl"} + arguments,
                  environment_ + Strings{"PATH=" + bin + ":" + env_or("PATH", "")});
  if (control.wait().status != 0) throw std::runtime_error(control.report());
  return control.out();
}

int BrokerControl::listen_for_streams_with_tls(const std::string& certificate, const std::string& key,
                                               const std::string& client_ca) const {
  const int port = free_port();
  set("rabbit", "ssl_options",
      "[{certfile, " + json_string(certificate) + "}, {keyfile, " + json_string(key) +
          "}, {verify, verify_peer}, {fail_if_no_peer_cert, true}, {cacertfile, " + json_string(client_ca) + "}]");
  set("rabbitmq_stream", "ssl_listeners", R"([{"127.0.0.1", )" + std::to_string(port) + "}]");
  run({"eval", "ok = application:stop(rabbitmq_stream), ok = application:start(rabbitmq_stream)."});
  return port;
}

void BrokerControl::advertise_for_streams(const std::string& host, int port) const {
  const std::string settings = "[{rabbitmq_stream, [{advertised_host, " + json_string(host) + "}, {advertised_port, " +
                               std::to_string(port) + "}]}]";
  std::ofstream{dir_ + "/advanced.config"} << settings << ".\n";
  run({"eval", "ok = application:set_env(" + settings + ")."});
}

void BrokerControl::raise_sequence(const std::string& vhost, const std::string& stream, const std::string& publisher,
                                   std::uint64_t sequence) const {
  const std::string name = "<<" + json_string(publisher) + ">>";
  const std::string number = std::to_string(sequence);
  run({"eval", "{ok, Leader} = rabbit_stream_manager:lookup_leader(<<" + json_string(vhost) + ">>, <<" +
                   json_string(stream) + ">>), true = osiris:fetch_writer_seq(Leader, " + name +
                   ") =/= undefined, gen_batch_server:cast(Leader, {write_tracking, " + name + ", sequence, " + number +
                   "}), " + number + " = osiris:fetch_writer_seq(Leader, " + name + ")."});
}

void BrokerControl::enable_plugin(const std::string& plugin) const {
  run({"eval", R"(File = os:getenv("RABBITMQ_ENABLED_PLUGINS_FILE"), {ok, [Enabled]} = file:consult(File),
                  ok = file:write_file(File, io_lib:format("~p.", [[)" +
                   plugin + R"( | Enabled]])),
                  {ok, _, _} = rabbit_plugins:ensure(File).)"});
}

void BrokerControl::set(const std::string& application, const std::string& key, const std::string& value) const {
  run({"eval", "ok = application:set_env(" + application + ", " + key + ", " + value + ")."});
}

// Not every broker has Mnesia. The DETS tables list the node's Raft members, such as the coordinator of its streams.
void BrokerControl::save_topology() const {
  run({"eval", "catch mnesia:sync_log(), lists:foreach(fun dets:sync/1, dets:all())."});
}

void BrokerControl::tell_queue(const std::string& verb, const std::string& vhost, const std::string& queue) const {
  run({"eval", "{ok, Queue} = rabbit_amqqueue:lookup({resource, <<\"" + vhost + "\">>, queue, <<\"" + queue +
                   "\">>}), ok = sys:" + verb + "(amqqueue:get_pid(Queue))."});
}

int BrokerControl::listen_with_tls(const std::string& certificate, const std::string& key,
                                   const std::string& client_ca) const {
  std::string options = "{certfile, " + json_string(certificate) + "}, {keyfile, " + json_string(key) + "}";
  if (!client_ca.empty()) {
    options += ", {verify, verify_peer}, {fail_if_no_peer_cert, true}, {cacertfile, " + json_string(client_ca) + "}";
  }
  const int port = free_port();
  run({"eval",
       R"({ok, _} = application:ensure_all_started(ssl), ok = rabbit_networking:start_ssl_listener({"127.0.0.1", )" +
           std::to_string(port) + "}, [" + options + "], 1, 1)."});
  return port;
}

}  // namespace outbox::test
