# The host layer of the portable kernels, with their text for the drivers that compile at run time.
if(CMAKE_SCRIPT_MODE_FILE)
  set(entries "")
  foreach(path IN LISTS paths)
    file(READ ${path} text)
    cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${root})
    string(APPEND entries "{\"${path}\", R\"wayra_kernel(${text})wayra_kernel\"},\n")
  endforeach()
  file(WRITE ${output} "#include \"backends/portable/sources.h\"

std::span<const wayra::portable::SourceFile> wayra::portable::source_files() {
  static constexpr SourceFile kFiles[] = {${entries}};
  return kFiles;
}
")
  return()
endif()

set(portable_folder ${PROJECT_SOURCE_DIR}/src/backends/portable)
file(GLOB portable_kernels CONFIGURE_DEPENDS ${portable_folder}/kernels/*.kernel)
file(GLOB portable_headers CONFIGURE_DEPENDS ${portable_folder}/kernels/*.h)
file(GLOB portable_texts CONFIGURE_DEPENDS ${portable_folder}/kernels/*.inc ${portable_folder}/preludes/*.cl
                                           ${portable_folder}/preludes/*.glsl ${portable_folder}/kernels/cooperative/*)
list(APPEND portable_texts ${portable_kernels} ${portable_headers})

add_custom_command(OUTPUT kernel_sources.cpp DEPENDS ${portable_texts} ${CMAKE_CURRENT_LIST_FILE} VERBATIM
  COMMAND ${CMAKE_COMMAND} "-Dpaths=${portable_texts}" -Droot=${PROJECT_SOURCE_DIR}/src -Doutput=kernel_sources.cpp
          -P ${CMAKE_CURRENT_LIST_FILE})
wayra_layer(backends/portable wayra_device)
target_sources(wayra_portable PRIVATE ${PROJECT_BINARY_DIR}/kernel_sources.cpp)
