# Builds chat.c against an installed Wayra: cmake -S examples -B out -DCMAKE_PREFIX_PATH=/where/it/is
cmake_minimum_required(VERSION 3.22)
project(wayra_examples LANGUAGES C)

find_package(wayra 0.1 REQUIRED)
add_executable(chat chat.c)
target_link_libraries(chat PRIVATE wayra::wayra)
