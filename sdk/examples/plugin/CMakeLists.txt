# A project of its own, built against an installed Tensorhold:
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
#   psd --plugin build/libstatistics.so
cmake_minimum_required(VERSION 3.25)
project(statistics LANGUAGES CXX)

find_package(tensorhold REQUIRED)

add_library(statistics MODULE statistics.cpp)
target_link_libraries(statistics PRIVATE tensorhold::owner)
