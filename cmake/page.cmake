# Embeds the chat page: page_files() is generated from the files in src/server/page.
set(page_type_html "text/html; charset=utf-8")
set(page_type_css "text/css; charset=utf-8")
set(page_type_js "text/javascript; charset=utf-8")
set(page_type_svg "image/svg+xml")

file(GLOB page_paths CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/server/page/*)
list(FILTER page_paths INCLUDE REGEX "\\.(html|css|js|svg)$")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_paths})

set(page_entries "")
foreach(path IN LISTS page_paths)
  cmake_path(GET path FILENAME name)
  string(REGEX MATCH "[a-z]+$" extension ${name})
  string(REPLACE "index.html" "" name ${name})
  file(READ ${path} body)
  string(APPEND page_entries "{\"/${name}\", \"${page_type_${extension}}\", R\"wayra_page(${body})wayra_page\"},\n")
endforeach()

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/page_files.cpp @ONLY CONTENT [[
#include "server/page/page.h"

std::span<const wayra::PageFile> wayra::page_files() {
  static constexpr PageFile kFiles[] = {@page_entries@};
  return kFiles;
}
]])
add_library(wayra_page STATIC ${PROJECT_BINARY_DIR}/page_files.cpp)
target_include_directories(wayra_page PUBLIC ${PROJECT_SOURCE_DIR}/src)
