# Turns each schemas/NAME.sql into the constant outbox::schemas::NAME_sql, so that `init` runs the files people read.
file(GLOB schema_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/schemas/*.sql)
set(constants "")
foreach(schema_file ${schema_files})
  get_filename_component(name ${schema_file} NAME_WE)
  file(READ ${schema_file} sql)
  string(APPEND constants "inline constexpr std::string_view ${name}_sql = R\"sql(${sql})sql\";\n")
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema_files})
file(CONFIGURE OUTPUT generated/schemas.h @ONLY CONTENT
     "#pragma once\n#include <string_view>\nnamespace outbox::schemas {\n@constants@}\n")
target_include_directories(outbox_cdc SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
