# Each <name>_fuzz.cpp becomes the libFuzzer program <name>_fuzz. Other builds only compile it, so that it keeps up
# with the code it calls.
file(GLOB sources CONFIGURE_DEPENDS *_fuzz.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  if(WAYRA_FUZZ)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${source})
  endif()
  # Sanitized code is slow to compile, so each links only the layers that it includes.
  file(STRINGS ${source} layers REGEX "^#include \"[a-z]+/")
  list(TRANSFORM layers REPLACE "^#include \"([a-z]+)/.*" "wayra_\\1")
  target_link_libraries(${name} PRIVATE ${layers})
endforeach()

# It serves the engine tests' model.
target_include_directories(request_fuzz PRIVATE ..)
if(WAYRA_FUZZ)
  target_sources(request_fuzz PRIVATE ../engine/fakes.cpp)
endif()
