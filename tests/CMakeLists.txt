find_package(GTest CONFIG REQUIRED)

# Test code is not timed, and compiles several times faster unoptimized.
add_compile_options($<$<CONFIG:Release>:-O0>)

# Each folder becomes the program test_<folder>.
function(wayra_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(test_${folder} ${sources})
  target_include_directories(test_${folder} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(test_${folder} PRIVATE ${ARGN} GTest::gmock_main)
  add_test(NAME ${folder} COMMAND test_${folder})
endfunction()

wayra_tests(base wayra_base)
wayra_tests(quant wayra_quant)
wayra_tests(formats wayra_formats)
wayra_tests(graph wayra_graph)
wayra_tests(plan wayra_plan)
wayra_tests(backends wayra_ops hwy::hwy)
wayra_tests(portable wayra_portable)
wayra_tests(library wayra::wayra)
wayra_tests(cache wayra_cache)
wayra_tests(text wayra_text)
wayra_tests(models wayra_models wayra_plan)
wayra_tests(engine wayra_engine)

# Only the code that the service's threads meet in is compiled again; these objects come before the libraries' own.
if(WAYRA_TSAN)
  set(watched cache/page_pool cache/prefix_cache engine/channel engine/engine engine/scheduler engine/service)
  list(TRANSFORM watched REPLACE .+ ${PROJECT_SOURCE_DIR}/src/\\0.cpp)
  add_executable(test_threads ${watched} engine/fakes.cpp engine/scheduler_test.cpp engine/service_test.cpp)
  target_include_directories(test_threads PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_options(test_threads PRIVATE -g1 -fsanitize=thread)
  target_link_options(test_threads PRIVATE -fsanitize=thread)
  target_link_libraries(test_threads PRIVATE wayra_engine GTest::gmock_main)
  add_test(NAME threads COMMAND test_threads)
endif()

# Programs through which pytest reaches what the command line does not expose.
add_executable(render_chat drivers/render_chat.cpp)
target_link_libraries(render_chat PRIVATE wayra_text)
add_executable(constrained_driver drivers/constrained.cpp)
target_link_libraries(constrained_driver PRIVATE wayra_text)
add_executable(reference_steps drivers/reference_steps.cpp)
target_link_libraries(reference_steps PRIVATE wayra_ops)
add_executable(logits_driver drivers/logits.cpp)
target_link_libraries(logits_driver PRIVATE wayra_cli)
add_executable(embed_driver drivers/embed.cpp)
target_link_libraries(embed_driver PRIVATE wayra_cli)
add_executable(c_api_driver drivers/c_api.cpp)
target_link_libraries(c_api_driver PRIVATE wayra::wayra GTest::gmock)

add_subdirectory(fuzz)
