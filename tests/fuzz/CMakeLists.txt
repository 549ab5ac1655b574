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
  # The parsers of files need only their own layer; the others may call anything below the command line.
  if(name MATCHES "^(gguf|safetensors)_fuzz$")
    target_link_libraries(${name} PRIVATE wayra_formats)
  else()
    target_link_libraries(${name} PRIVATE wayra_engine)
  endif()
endforeach()
