# Designated initializers leave fields at their defaults on purpose.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")

# Makes the static library wayra_<last part of folder> from the sources under src/<folder>.
function(wayra_layer folder)
  cmake_path(GET folder FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(wayra_${name} STATIC ${sources})
  target_include_directories(wayra_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(wayra_${name} PUBLIC ${ARGN})
  # Layers with no hot loop compile several times faster this way.
  if(name MATCHES "^(cli|formats|hub|models|ops|server)$")
    target_compile_options(wayra_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
endfunction()
