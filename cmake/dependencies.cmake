try_compile(compiler_is_recent SOURCES ${CMAKE_CURRENT_LIST_DIR}/compiler_check.cpp NO_CACHE)
if(NOT compiler_is_recent)
  message(FATAL_ERROR "Wayra needs GCC 12, Clang 16 or later, and ${CMAKE_CXX_COMPILER} is version "
                      "${CMAKE_CXX_COMPILER_VERSION}. Remove ${PROJECT_BINARY_DIR} and name another with CXX=...")
endif()

if(WAYRA_INSTALL_DEPS)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/scripts/install_deps.py env COMMAND_ERROR_IS_FATAL ANY)
  list(PREPEND CMAKE_PREFIX_PATH ${PROJECT_SOURCE_DIR}/.deps/env)
endif()

find_package(Threads REQUIRED)
find_package(fmt 11 CONFIG REQUIRED)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_package(CLI11 2.7 CONFIG REQUIRED)
find_package(hwy 1.4 CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(httplib CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

find_program(CCACHE ccache)
if(CCACHE)
  # Paths relative to the checkout let separate checkouts share results.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE} base_dir=${PROJECT_SOURCE_DIR})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# Prebuilt libraries may need a newer libstdc++ than the compiler's. They bring it with them, and it is the one loaded.
add_link_options(LINKER:--allow-shlib-undefined)
