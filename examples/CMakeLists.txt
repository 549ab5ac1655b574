# Builds the examples against an installed Wayra: cmake -S examples -B out -DCMAKE_PREFIX_PATH=/where/it/is
cmake_minimum_required(VERSION 3.22)
project(wayra_examples LANGUAGES C CXX)

find_package(wayra 0.1 REQUIRED)
add_executable(chat chat.c)
target_link_libraries(chat PRIVATE wayra::wayra)
add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE wayra::wayra)
