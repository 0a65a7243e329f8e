// scripts/check-layers has to be able to fail.
#include <filesystem>

#include "tests/support/fixture.h"

namespace outbox::test {
namespace {

// The verdict on a tree whose only file includes `header`.
Outcome check_layers(const std::string& folder, const std::string& header) {
  const TempDir tree;
  for (const auto& each : Strings{"base", "telemetry", "cdc", "relay", "publisher", "cli", folder})
    std::filesystem::create_directories(tree.path() + "/" + each);
  tree.write(folder + "/file.cpp", "#include <string>\n#include " + header + "\n");
  return Process({OUTBOX_SOURCE_DIR "/scripts/check-layers", tree.path()}).wait();
}

TEST(Layers, AllowIncludesFromBelow) {
  EXPECT_TRUE(exits(0, check_layers("cdc/store", R"("cdc/catalog/slots.h")")));
  EXPECT_TRUE(exits(0, check_layers("cdc/pg", "<libpq-fe.h>")));
  EXPECT_TRUE(exits(0, check_layers("cli/verbs", R"("publisher/destination.h")")));
}

TEST(Layers, RefuseIncludesFromAboveOrBeside) {
  for (const auto& [folder, header] :
       std::vector<std::pair<std::string, std::string>>{{"cdc/slot", R"("cdc/store/cleanup.h")"},
                                                        {"cdc/slot", R"("../store/cleanup.h")"},
                                                        {"cdc/admin", R"("relay/ledger.h")"},
                                                        {"relay", R"("publisher/amqp/confirms.h")"},
                                                        {"relay/mapping", R"("relay/ledger.h")"},
                                                        {"publisher/amqp", R"("cdc/pg/names.h")"},
                                                        {"cli/verbs", R"("publisher/amqp/check.h")"},
                                                        {"base", R"("telemetry/log.h")"},
                                                        {"telemetry", R"("cli/loop.h")"},
                                                        {"relay", "<libpq-fe.h>"},
                                                        {"cli", "<rabbitmq-c/amqp.h>"}}) {
    EXPECT_TRUE(exits(1, check_layers(folder, header), {folder + "/file.cpp:2", "may not include"})) << header;
  }
  EXPECT_TRUE(exits(1, check_layers("cdc/new", R"("base/lsn.h")"), {"no rule"}));
}

}  // namespace
}  // namespace outbox::test
