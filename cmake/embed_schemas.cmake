# Turns the files in schemas/ into constants of outbox::schemas, so that `init` runs the files people read. A migration
# is the files of one numbered folder, in order.
file(GLOB_RECURSE schema_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/schemas/*.sql)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema_files})

function(sql_literal variable)
  set(text "")
  foreach(path ${ARGN})
    file(READ ${path} sql)
    string(APPEND text "${sql}\n")
  endforeach()
  set(${variable} "R\"sql(${text})sql\"" PARENT_SCOPE)
endfunction()

set(migrations "")
file(GLOB migration_folders ${PROJECT_SOURCE_DIR}/schemas/[0-9]*)
foreach(folder ${migration_folders})
  string(REGEX MATCH "[1-9][0-9]*$" version ${folder})
  file(GLOB parts ${folder}/*.sql)
  sql_literal(literal ${parts})
  string(APPEND migrations "Migration{${version}, ${literal}},\n")
endforeach()
file(GLOB table_files ${PROJECT_SOURCE_DIR}/schemas/*/*_tables.sql)
sql_literal(subscriber ${table_files} ${PROJECT_SOURCE_DIR}/schemas/subscriber.sql)
sql_literal(outbox ${PROJECT_SOURCE_DIR}/schemas/outbox.sql)

file(CONFIGURE OUTPUT generated/schemas.h @ONLY CONTENT [[
#pragma once
#include <array>
#include <string_view>
namespace outbox::schemas {
struct Migration { int version; std::string_view sql; };
inline constexpr std::array migrations{@migrations@};
inline constexpr std::string_view subscriber_sql = @subscriber@;
inline constexpr std::string_view outbox_sql = @outbox@;
}
]])
target_include_directories(outbox_cdc SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
