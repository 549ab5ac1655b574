# `cmake --install` and `cpack`. The layout is fixed, since the program looks for its modules in ../lib.
include(CMakePackageConfigHelpers)

# install(TARGETS) would pad the build's RUNPATH with empty entries, which make the loader search the current folder.
# So the files are copied, and their RUNPATH, which is given room for it here, is then cut down to this.
set(private_libraries "$ORIGIN/../lib/wayra")
set(shipped_files "")
foreach(target wayra wayra_library wayra-cuda wayra-vulkan wayra-opencl wayra-sycl)
  if(NOT TARGET ${target})
    continue()
  endif()
  set(folder lib)
  if(target STREQUAL "wayra")
    set(folder bin)
  endif()
  set_property(TARGET ${target} APPEND PROPERTY BUILD_RPATH ${private_libraries})
  install(PROGRAMS $<TARGET_FILE:${target}> DESTINATION ${folder})
  install(CODE "file(RPATH_SET FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${folder}/$<TARGET_FILE_NAME:${target}>\"
                     NEW_RPATH [[${private_libraries}]])")
  string(APPEND shipped_files " [[$<TARGET_FILE:${target}>]]")
endforeach()

configure_file(cmake/wayra.pc.in wayra.pc @ONLY)
write_basic_package_version_file(wayraConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(DIRECTORY include/wayra DESTINATION include)
install(FILES cmake/wayraConfig.cmake ${PROJECT_BINARY_DIR}/wayraConfigVersion.cmake DESTINATION lib/cmake/wayra)
install(FILES ${PROJECT_BINARY_DIR}/wayra.pc DESTINATION lib/pkgconfig)
install(FILES CHANGELOG.md LICENSE README.md DESTINATION share/doc/wayra)
install(DIRECTORY docs examples DESTINATION share/doc/wayra)

# Libraries from a conda environment, as the pinned ones are, go along. Any others are the system's business.
cmake_path(SET environment NORMALIZE "${fmt_DIR}/../../..")
if(IS_DIRECTORY "${environment}/conda-meta")
  set(python python3)
  if(Python_EXECUTABLE)
    set(python ${Python_EXECUTABLE})
  endif()
  install(CODE "execute_process(COMMAND [[${python}]] [[${PROJECT_SOURCE_DIR}/scripts/bundle_libraries.py]]
                                        [[${environment}]] \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\" ${shipped_files}
                                COMMAND_ERROR_IS_FATAL ANY)")
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_FILE_NAME wayra-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
include(CPack)
