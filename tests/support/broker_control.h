#pragma once

#include <string>

#include "tests/support/process.h"
#include "tests/support/server.h"

namespace outbox::test {

// rabbitmqctl for a private broker, for what its management API cannot do. Each call takes a second or two, and throws
// if it fails.
class BrokerControl {
 public:
  explicit BrokerControl(const Broker& broker);

  // Returns what the command printed.
  std::string run(const Strings& arguments) const;

  // A suspended classic queue is routed to, but neither stores nor confirms until it resumes.
  void suspend_queue(const std::string& vhost, const std::string& queue) const { tell_queue("suspend", vhost, queue); }
  void resume_queue(const std::string& vhost, const std::string& queue) const { tell_queue("resume", vhost, queue); }

  // Opens a TLS listener on loopback and returns its port. With `client_ca`, clients need a certificate from that CA.
  int listen_with_tls(const std::string& certificate, const std::string& key, const std::string& client_ca = "") const;

  // The same for the stream protocol, whose connections it ends.
  int listen_for_streams_with_tls(const std::string& certificate, const std::string& key,
                                  const std::string& client_ca) const;
  // What the node tells stream clients, also after a restart.
  void advertise_for_streams(const std::string& host, int port) const;
  // Leaves a stream as a crash at the end of a segment can: a publisher's sequence counts messages that it lacks.
  void raise_sequence(const std::string& vhost, const std::string& stream, const std::string& publisher,
                      std::uint64_t sequence) const;

  void enable_plugin(const std::string& plugin) const;
  // `value` is an Erlang term.
  void set(const std::string& application, const std::string& key, const std::string& value) const;

  // A broker that is killed just after a declaration can forget it, unless this is called in between.
  void save_topology() const;

 private:
  void tell_queue(const std::string& verb, const std::string& vhost, const std::string& queue) const;

  std::string dir_;
  Strings environment_;
};

}  // namespace outbox::test
