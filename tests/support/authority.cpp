#include "tests/support/authority.h"

#include "tests/support/process.h"

namespace outbox::test {
namespace {

Identity create(const TempDir& dir, const std::string& common_name, const Strings& options) {
  const std::string stem = dir.path() + "/" + unique_name();
  Identity identity{stem + ".crt", stem + ".key"};
  Process openssl(shell_words("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1") +
                  Strings{"-subj", "/CN=" + common_name, "-out", identity.certificate, "-keyout", identity.key} +
                  options);
  if (openssl.wait().status != 0) throw std::runtime_error(openssl.report());
  return identity;
}

}  // namespace

Authority::Authority() : own_(create(dir_, unique_name(), {})) {}

Identity Authority::issue(const std::string& common_name, const std::string& alternative_name) const {
  return create(dir_, common_name,
                {"-CA", own_.certificate, "-CAkey", own_.key, "-addext", "basicConstraints=critical,CA:FALSE",
                 "-addext", "subjectAltName=" + alternative_name});
}

}  // namespace outbox::test
