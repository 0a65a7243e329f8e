#include "cdc/admin/major_upgrade.h"
#include "cli/verbs/verbs.h"

namespace outbox {

int prepare_upgrade(const Settings& settings) {
  PgConnection sql{settings.postgres};
  prepare_major_upgrade(sql, settings.capture(), settings.drop_slots, say);
  return 0;
}

}  // namespace outbox
